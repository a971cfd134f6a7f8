#include "policy/policy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/text.h"

/* Three lines. What follows is on line 4: a mount's option if it is indented, else a section. */
#define MOUNT "mounts:\n  /data:\n    source: s3://bucket/prefix\n"
#define OPTION(line) MOUNT "    " line "\n"
#define SOURCE(url) "mounts:\n  /data:\n    source: " url "\n"
#define RULE(fields) MOUNT "rules:\n  - {" fields "}\n"

static struct policy *parse(const char *text)
{
    struct error_text why;
    struct policy *policy = NULL;
    if (policy_parse("p.yaml", text, strlen(text), &policy, &why) < 0) {
        fail_msg("%s, in:\n%s", why.text, text);
        abort();
    }
    return policy;
}

static void expect_error(const char *text, const char *part)
{
    struct error_text why;
    struct policy *policy = NULL;
    if (policy_parse("p.yaml", text, strlen(text), &policy, &why) == 0)
        fail_msg("accepted:\n%.300s", text);
    if (!strstr(why.text, part))
        fail_msg("\"%s\" is not in \"%s\", for:\n%.300s", part, why.text, text);
}

static void test_defaults(void **state UNUSED)
{
    struct policy *policy = parse(MOUNT);
    const struct policy_mount *mount = &policy->mounts[0];
    assert_int_equal(policy->memory, SIZE_AUTO);
    assert_int_equal(policy->eviction, EVICTION_AUTO);
    assert_int_equal(policy->disk_count + policy->rule_count, 0);
    assert_null(policy->metrics_host);
    assert_null(mount->endpoint);
    assert_int_equal(mount->metadata_ttl_ms, 300000);
    assert_int_equal(mount->timeout_ms, 60000);
    assert_true(mount->prefetch);
    assert_int_equal(mount->file_mode, 0555);
    assert_int_equal(mount->access.owner, geteuid());
    assert_int_equal(mount->access.mode, 0700);
    policy_free(policy);
}

static void test_every_key(void **state UNUSED)
{
    struct policy *policy = parse("version: 1\n"
                                  "cache:\n"
                                  "  memory: 8GiB\n"
                                  "  disks: [{path: /a/, size: 1TB}, {path: /b, size: 2TB}]\n"
                                  "  eviction: LFU\n" MOUNT "    endpoint: HTTP://[::1]:9000/\n"
                                  "    region: eu-west-1\n"
                                  "    metadata_ttl: never\n"
                                  "    timeout: 1h30m\n"
                                  "    write: no\n"
                                  "    prefetch: false\n"
                                  "    file_mode: 0o444\n"
                                  "    access: {owner: root, group: 77}\n"
                                  "rules:\n"
                                  "  - {path: /data/val/, pin: yes, warm: Off}\n"
                                  "  - {path: /data/**/*.tmp, ttl: 90s, quota: 10Gi}\n"
                                  "metrics: {listen: \"[::1]:9477\"}\n");
    const struct policy_mount *mount = &policy->mounts[0];
    assert_int_equal(policy->memory, 8 * GiB);
    assert_string_equal(policy->disks[0].path, "/a");
    assert_int_equal(policy->disks[1].size, 2000000000000);
    assert_int_equal(policy->eviction, EVICTION_LFU);
    assert_string_equal(mount->endpoint, "http://[::1]:9000");
    assert_string_equal(mount->region, "eu-west-1");
    assert_int_equal(mount->metadata_ttl_ms, DURATION_NEVER);
    assert_int_equal(mount->timeout_ms, 5400000);
    assert_false(mount->prefetch);
    assert_int_equal(mount->file_mode, 0444);
    assert_int_equal(mount->access.owner, 0);
    assert_int_equal(mount->access.group, 77);
    assert_int_equal(mount->access.mode, 0750);
    assert_string_equal(policy->rules[0].path, "/data/val");
    assert_int_equal(policy->rules[0].pin, SETTING_ON);
    assert_int_equal(policy->rules[0].warm, SETTING_OFF);
    assert_int_equal(policy->rules[1].pin, SETTING_UNSET);
    assert_int_equal(policy->rules[1].ttl_ms, 90000);
    assert_int_equal(policy->rules[1].quota, 10 * GiB);
    assert_string_equal(policy->metrics_host, "::1");
    assert_int_equal(policy->metrics_port, 9477);
    policy_free(policy);
}

static void test_sizes(void **state UNUSED)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        { "0", 0 },           { "10G", 10000000000 },     { "10 GiB", 10 * GiB },
        { "10Gi", 10 * GiB }, { "1.5TB", 1500000000000 }, { "512mib", 512 * MiB },
        { "1048576", MiB },   { "\" 1 MiB \"", MiB },     { "auto", SIZE_AUTO },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char *text = xformat(MOUNT "cache: {memory: %s}", cases[i].text);
        struct policy *policy = parse(text);
        if (policy->memory != cases[i].bytes)
            fail_msg("%s", cases[i].text);
        policy_free(policy);
        free(text);
    }
}

static void test_sources(void **state UNUSED)
{
    static const struct {
        const char *text, *source;
    } cases[] = {
        { SOURCE("S3://bucket/Prefix//"), "s3://bucket/Prefix" },
        { SOURCE("s3://bucket/"), "s3://bucket" },
        { SOURCE("s3://bucket/a b+c%20"), "s3://bucket/a b+c%20" },
        { SOURCE(">\n      s3://bucket/folded"), "s3://bucket/folded" },
        { SOURCE("s3://${BUCKET}/${UNSET:-v1}"), "s3://corpus/v1" },
        { SOURCE("s3://${WITH_LINE_END}/a"), "s3://corpus/a" },
        { SOURCE("s3://bucket/$$HOME/5$"), "s3://bucket/$HOME/5$" },
        { SOURCE("FILE:///mnt//nfs/./a/"), "file:///mnt/nfs/a" },
        { SOURCE("file://localhost/mnt"), "file:///mnt" },
        { "\xef\xbb\xbfmounts:\r\n  /data:\r\n    source: s3://b/p\r\n", "s3://b/p" },
        { "---\n" MOUNT "...\n", "s3://bucket/prefix" },
        { "x-a: &a {source: s3://b/merged}\nmounts: {/data: {<<: *a}}", "s3://b/merged" },
        { "x-a: &a {source: s3://b/a}\nmounts: {/data: {<<: *a, source: s3://b/own}}",
          "s3://b/own" },
        { "x-a: &a {source: s3://b/a}\nx-b: &b {source: s3://b/b}\nmounts: {/data: {<<: [*b, *a]}}",
          "s3://b/b" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct policy *policy = parse(cases[i].text);
        if (strcmp(policy->mounts[0].source, cases[i].source) != 0)
            fail_msg("%s, from:\n%s", policy->mounts[0].source, cases[i].text);
        policy_free(policy);
    }
}

static void test_home(void **state UNUSED)
{
    struct policy *policy = parse("mounts: {~/data/: {source: s3://b}}\n"
                                  "rules: [{path: ~/data/a~, pin: true}]");
    assert_string_equal(policy->mounts[0].path, "/home/me/data");
    assert_string_equal(policy->rules[0].path, "/home/me/data/a~");
    policy_free(policy);
}

static void test_errors_give_the_line_and_the_cause(void **state UNUSED)
{
    static const struct {
        const char *text, *part;
    } cases[] = {
        { "", "p.yaml:1: there are no mounts" },
        { OPTION("bucket: My_Data"), "\"My_Data\" is not a bucket's name" },
        { "mounts: {/a: {source: 's3://a', bucket: one}, /b: {source: 's3://b', bucket: one}}",
          "mount /a is also named \"one\"" },
        { "mounts: {/a: {source: 'file:///a', fuse: true}}", "/a overlaps the source file:///a;" },
        { "mounts: {/a: {source: 's3://a', fuse: true}, /b: {source: 'file:///a/x'}}",
          "/a overlaps the source file:///a/x;" },
        { MOUNT "gateway: {listen: ':9479'}", "gateway: nobody could sign in" },
        { MOUNT "gateway: {local_users: true}", "gateway: \"listen\" needs a value" },
        { MOUNT "gateway: {listen: ':1', tls: {cert_file: /c}}", "\"key_file\" needs a value" },
        { MOUNT "gateway: {listen: ':1', keys: [{id: a/b}]}", "id: give a name of up to 128" },
        { MOUNT "gateway: {listen: ':1', keys: [&k {id: a, secret_file: /a}, *k]}",
          "two keys have the id" },
        { "```yaml\n" MOUNT "```", "remove the ``` lines" },
        { "cache:\n  memory:\u00a01G\n  eviction: lru\n" MOUNT, "no-break space" },
        { "just words", "p.yaml:1: the policy must be made of" },
        { "version: 2\n" MOUNT, "p.yaml:1: version: unknown value \"2\"" },
        { OPTION("prefech: off"),
          "p.yaml:4: mount /data: unknown key \"prefech\"; did you mean \"prefetch\"?" },
        { OPTION("source: s3://b"), ":4: mount /data: duplicate key \"source\", also on line 3" },
        { MOUNT "mounts: {}", ":4: duplicate key \"mounts\", also on line 1" },
        { MOUNT "  /data/: {source: s3://b}", ":4: mount /data: overlaps mount /data;" },
        { MOUNT "  /data/x: {source: s3://b}", ":4: mount /data/x: overlaps mount /data;" },
        { MOUNT "  timeout: 5s", ":4: \"timeout\" stands where a mount's path should" },
        { MOUNT "/more: {source: s3://b}", ":4: unknown key \"/more\"; a mount's path goes" },
        { "mounts:\n  - /data", ":1: mounts must map each path" },
        { "mounts:\n  data: {source: s3://b}", ":2: mount: \"data\" is not an absolute path" },
        { "mounts:\n  /: {source: s3://b}", ":2: mount /: it would hide the system's" },
        { "mounts:\n  /data:\n    source:\u00a0s3://b", "no-break space" },
        { "mounts:\n  /data: s3://b", ":2: mount /data: give the URL as \"source: URL\"" },
        { "mounts:\n  /data:", ":2: mount /data: \"source\" needs a value" },
        { SOURCE("bucket/a"), ":3: mount /data: source: \"bucket/a\" is not a URL" },
        { SOURCE("/mnt/a"), "did you mean file:///mnt/a?" },
        { SOURCE("s3a://b"), "did you mean \"s3\"?" },
        { SOURCE("gopher://b"), "cannot read \"gopher://\" URLs; use s3, gs, az," },
        { SOURCE("s3:///a"), "is not a bucket's name" },
        { SOURCE("s3://b/a//c"), "has an empty" },
        { SOURCE("s3://b/a/*.jpg"), "ends in a pattern" },
        { SOURCE("file://mnt/a"), "three slashes" },
        { SOURCE("s3://${UNSET}"), ":3: mount /data: ${UNSET} is not set" },
        { SOURCE("s3://b/$BUCKET"), "write ${BUCKET}" },
        { SOURCE("s3://${BUCKET"), "has no \"}\"" },
        { SOURCE("s3://${BUCKET:?x}"), "is neither ${NAME} nor" },
        { SOURCE("s3://b/a\u200b"), "zero-width space" },
        { SOURCE("\"s3://b/a\\nb\""), "line break" },
        { SOURCE("\"s3://b\n    timeout: 5s\n"), ":3: not valid YAML" },
        { SOURCE("s3://b/\xff"), ":3: invalid leading UTF-8 octet; save the file as UTF-8" },
        { OPTION("endpoint: localhost:9000"), ":4: mount /data: endpoint: \"localhost:9000\" is" },
        { OPTION("endpoint: http://host:99999"), "is not an http or https URL" },
        { OPTION("timeout: soon"), "timeout: \"soon\" is not a duration" },
        { OPTION("timeout: never"), "between 100ms and 24h" },
        { OPTION("timeout: [1, 2]"), "takes one plain value" },
        { OPTION("write: back"), "keeps its journal on a disk tier" },
        { OPTION("bandwidth: 500Mb/s"), "is not a rate in bytes or in bits" },
        { OPTION("bandwidth: 500"), "is under 1 kB/s" },
        { "bandwidth: fast\n" MOUNT, "p.yaml:1: bandwidth: \"fast\" is not a rate" },
        { OPTION("manifest: train.txt"), "is not an absolute path" },
        { OPTION("manifest: s3://bucket"), "manifest: name a file" },
        { OPTION("manifest: /data/train.txt"), "cannot read its own mounts" },
        { "mounts: {/a: {source: file:///b, manifest: s3://c/d}}", "it must be a local file" },
        { "mounts: {/a: {source: https://b/c, manifest: https://b.example/d}}",
          "source's own host" },
        { OPTION("file_mode: 0999"), "is not a mode" },
        { OPTION("access: {mode: 504}"), "looks like a mode in decimal" },
        { OPTION("access: {owner: no-such-user}"), "is no user here" },
        { OPTION("access: {group: no-such-group}"), "is no group here" },
        { MOUNT "cache: {memory: 10 gigs}", ":4: cache: memory: \"10 gigs\" is not a size" },
        { MOUNT "cache: {memory: -1G}", "is not a size" },
        { MOUNT "cache: {memory: 99999999PB}", "is not a size" },
        { MOUNT "cache:\n  memory: 1,5GB", "is not a size" },
        { MOUNT "cache: {memory: 8}", "would be bytes" },
        { MOUNT "cache: {eviction: lur}", "did you mean \"lru\"?" },
        { MOUNT "cache: {disks: [/a]}", "write a disk as" },
        { MOUNT "cache: {disks: [{path: /a}]}", "needs a size" },
        { MOUNT "cache: {disks: [{path: /a, size: 1G}, {path: /a/b, size: 1G}]}", "overlaps /a" },
        { MOUNT "cache: {disks: [{path: /data/c, size: 1G}]}", "would hide the disk tier" },
        { MOUNT "cache: {disks: [{path: ${HOME}, size: 1G}]}", "${VAR} needs quotes" },
        { MOUNT "cache:\n\tmemory: 1G", ":5: not valid YAML: found character that cannot start any "
                                        "token; indent with spaces" },
        { RULE("path: /database, pin: true"), ":5: rule /database: the path is outside every" },
        { RULE("path: /data, pin: maybe"), "is neither true nor false" },
        { RULE("path: /data, ttl: 0"), "give a time above 0" },
        { RULE("path: '/data/{a,b}', pin: true"), "is not expanded" },
        { RULE("pin: true"), "\"path\" needs a value" },
        { MOUNT "rules: {path: /data}", "rules must be a list" },
        { MOUNT "metrics: {listen: 9477}", "is not HOST:PORT" },
        { MOUNT "---\n" MOUNT, ":5: a second document starts here" },
        { OPTION("<<: *missing"), "define the anchor above" },
        { "common: &a {timeout: 5s}\n" OPTION("<<: *a"), "must start with \"x-\"" },
        { "mounts: {/data: &a {<<: *a}}", "or in a circle" },
        { "x-a: [[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]", "nested deeper than 16 levels" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect_error(cases[i].text, cases[i].part);
}

static void test_errors_do_not_repeat_a_secret(void **state UNUSED)
{
    static const char *const cases[] = {
        SOURCE("s3://key:hunter2@bucket/a"),  SOURCE("s3://key:hunter2/x@bucket/a"),
        SOURCE("key:hunter2@bucket"),         OPTION("endpoint: http://me:hunter2@host"),
        OPTION("secret_access_key: hunter2"), OPTION("endpoint: http://host/?token=hunter2"),
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error_text why = { "" };
        struct policy *policy = NULL;
        if (policy_parse("p.yaml", cases[i], strlen(cases[i]), &policy, &why) == 0 ||
            strstr(why.text, "hunter2"))
            fail_msg("%s, for:\n%s", why.text, cases[i]);
    }
}

/* `head`, then `count` lines of `before`, a number and `after`. */
static char *repeat(const char *head, const char *before, const char *after, int count)
{
    struct text text = text_over(xmalloc(POLICY_SIZE_MAX), POLICY_SIZE_MAX);
    text_add(&text, head);
    for (int i = 0; i < count; i++) {
        text_add(&text, before);
        text_add_number(&text, i);
        text_add(&text, after);
    }
    assert_false(text.overflow);
    return text.data;
}

static void test_limits_are_exact(void **state UNUSED)
{
    static const struct {
        const char *head, *before, *after;
        int limit;
        const char *part;
    } cases[] = {
        { "mounts:\n", "  /m", ": {source: s3://b}\n", 256, "more than 256 mounts" },
        { MOUNT "rules:\n", "- {path: /data/", ", pin: true}\n", 4096, "more than 4096 rules" },
        { MOUNT "cache:\n disks:\n", " - {path: /d", ", size: 1G}\n", 14, "more than 14 disks" },
        { MOUNT "x-list:\n", "- &a", " 1\n", 1024, "more than 1024 anchors" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char *most = repeat(cases[i].head, cases[i].before, cases[i].after, cases[i].limit);
        char *more = repeat(cases[i].head, cases[i].before, cases[i].after, cases[i].limit + 1);
        policy_free(parse(most));
        expect_error(more, cases[i].part);
        free(most);
        free(more);
    }
}

static void test_aliases_cannot_multiply_without_bound(void **state UNUSED)
{
    char text[4096];
    int length = snprintf(text, sizeof text, "x-0: &a0 {timeout: 5s}\n");
    for (int i = 0; i < 12; i++)
        length += snprintf(text + length, sizeof text - (size_t)length,
                           "x-%d: &a%d {<<: [*a%d, *a%d, *a%d, *a%d, *a%d, *a%d]}\n", i + 1, i + 1,
                           i, i, i, i, i, i);
    snprintf(text + length, sizeof text - (size_t)length, OPTION("<<: *a12"));
    expect_error(text, "aliases expand to more than 100000 values");
}

static void test_mounts_from_flags(void **state UNUSED)
{
    struct error_text why;
    struct policy *policy = NULL;
    char *flags[] = { "/a=b/=S3://bucket/day=1/", "/a=b/c=s3://bucket", "s3://bucket/day=1" };
    assert_int_equal(policy_load(NULL, flags, 1, &policy, &why), 0);
    assert_string_equal(policy->mounts[0].path, "/a=b");
    assert_string_equal(policy->mounts[0].source, "s3://bucket/day=1");
    policy_free(policy);
    assert_true(policy_load(NULL, flags, 2, &policy, &why) < 0);
    assert_non_null(strstr(why.text, "overlaps mount /a=b"));
    assert_true(policy_load(NULL, flags + 2, 1, &policy, &why) < 0);
    assert_non_null(strstr(why.text, "expected PATH=URL"));
}

static void test_options_of_a_flag(void **state UNUSED)
{
    struct error_text why;
    struct policy *policy = NULL;
    char *flag = "/a=s3://b/x,y=1,z,write=back,fuse=true,endpoint=http://h:9000,timeout=90s";
    assert_int_equal(policy_load(NULL, &flag, 1, &policy, &why), 0);
    const struct policy_mount *mount = &policy->mounts[0];
    assert_string_equal(mount->source, "s3://b/x,y=1,z");
    assert_string_equal(mount->endpoint, "http://h:9000");
    assert_true(mount->write == WRITE_BACK && mount->fuse && mount->timeout_ms == 90000);
    policy_free(policy);

    static const struct {
        char *flag;
        const char *part;
    } cases[] = {
        { "/a=s3://b,write=bak", "--mount: mount /a: write: unknown value \"bak\"; did you mean" },
        { "/a=s3://b,write=", "\"write\" needs a value" },
        { "/a=s3://b,write=back,write=off", "\"write\" is given twice" },
        { "/a=s3://b,credentials=x", "\"credentials\" cannot follow the URL" },
        { "/a=s3://b,kms_key=\xff", "kms_key: the value is not UTF-8" },
        { "/a=gs://b,region=eu", "\"region\" is not for gs://" },
        { "/a=hf://o/m,write=through", "sources are read-only" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (policy_load(NULL, &cases[i].flag, 1, &policy, &why) == 0 ||
            !strstr(why.text, cases[i].part))
            fail_msg("%s: %s", cases[i].flag, why.text);
}

static void test_attributes_follow_sharing_and_writes(void **state UNUSED)
{
    static const struct {
        const char *keys;
        enum attributes_mode mode;
    } cases[] = {
        { "write: through", ATTRIBUTES_OFF },
        { "attributes: true", ATTRIBUTES_ALL },
        { "access: {mode: '0755'}", ATTRIBUTES_READ },
        { "access: {mode: '0770'}, write: through", ATTRIBUTES_KEEP },
        { "access: {mode: '0770'}, write: through, attributes: false", ATTRIBUTES_READ },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char *text = xformat("mounts: {/a: {source: 's3://b', %s}}", cases[i].keys);
        struct policy *policy = parse(text);
        if (policy->mounts[0].attributes != cases[i].mode)
            fail_msg("%s", cases[i].keys);
        policy_free(policy);
        free(text);
    }
}

static void test_gateway(void **state UNUSED)
{
    struct policy *policy =
        parse("mounts: {}\ngateway: {listen: '[::1]:9479', tls: {cert_file: /c, key_file: /k},\n"
              "  keys: [{id: a, secret_file: /a}, {id: b, secret_file: /b, user: 7}]}");
    const struct policy_gateway *gateway = policy->gateway;
    assert_string_equal(gateway->host, "::1");
    assert_string_equal(gateway->key_file, "/k");
    assert_true(gateway->port == 9479 && gateway->key_count == 2 && !gateway->local_users);
    assert_true(!gateway->keys[0].has_user && gateway->keys[0].uid == geteuid());
    assert_true(gateway->keys[1].has_user && gateway->keys[1].uid == 7);
    policy_free(policy);
}

int main(void)
{
    setenv("HOME", "/home/me", 1);
    setenv("BUCKET", "corpus", 1);
    setenv("WITH_LINE_END", "corpus\r\n", 1);
    unsetenv("UNSET");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_every_key),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_sources),
        cmocka_unit_test(test_home),
        cmocka_unit_test(test_errors_give_the_line_and_the_cause),
        cmocka_unit_test(test_errors_do_not_repeat_a_secret),
        cmocka_unit_test(test_limits_are_exact),
        cmocka_unit_test(test_aliases_cannot_multiply_without_bound),
        cmocka_unit_test(test_mounts_from_flags),
        cmocka_unit_test(test_options_of_a_flag),
        cmocka_unit_test(test_attributes_follow_sharing_and_writes),
        cmocka_unit_test(test_gateway),
    };
    return cmocka_run_group_tests_name("policy/policy", tests, NULL, NULL);
}
