#include "policy/mount_keys.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/sources.h"
#include "policy/values.h"

static bool read_access(struct document *doc, const struct field *field, struct access_scope *out)
{
    enum { OWNER, GROUP, MODE, N };
    static const char *const keys[N + 1] = { "owner", "group", "mode" };
    struct field f[N];
    if (!document_fields(doc, field, keys, f))
        return false;
    if (f[GROUP].node)
        out->mode = 0750; /* a group that is named is meant to read */
    return read_id(doc, &f[OWNER], false, &out->owner) &&
           read_id(doc, &f[GROUP], true, &out->group) && read_mode(doc, &f[MODE], &out->mode);
}

/* Adds a mount with the default settings, and makes it the context of further errors. */
static struct policy_mount *add_mount(struct document *doc, unsigned line, const char *path,
                                      struct policy *policy)
{
    doc->context[0] = '\0';
    if (policy->mount_count == POLICY_MOUNTS_MAX) {
        document_fail(doc, line, "more than %d mounts; mount a common prefix", POLICY_MOUNTS_MAX);
        return NULL;
    }
    APPEND(policy->mounts, policy->mount_count) = (struct policy_mount){
        .metadata_ttl_ms = 300000,
        .listing_ttl_ms = 300000,
        .timeout_ms = 60000,
        .prefetch = true,
        .file_mode = 0555,
        .access = { geteuid(), getegid(), 0700 },
    };
    struct policy_mount *mount = &policy->mounts[policy->mount_count - 1];
    strcpy(doc->context, "mount: ");
    if (!make_path(doc, line, path, &mount->path))
        return NULL;
    snprintf(doc->context, sizeof doc->context, "mount %.200s: ", mount->path);

    bool ok = true;
    if (strlen(mount->path) >= POLICY_MOUNT_PATH_MAX)
        ok = document_fail(doc, line, "the path is over %d bytes", POLICY_MOUNT_PATH_MAX - 1);
    else if (paths_overlap(mount->path, "/proc") || path_below("/dev/shm", mount->path))
        ok =
            document_fail(doc, line, "it would hide the system's own files; use a path like /data");
    for (const struct policy_mount *other = policy->mounts; ok && other < mount; other++)
        if (paths_overlap(other->path, mount->path))
            ok = document_fail(doc, line, "overlaps mount %s; move one of them", other->path);
    for (size_t i = 0; ok && i < policy->disk_count; i++)
        if (path_below(policy->disks[i].path, mount->path))
            ok = document_fail(doc, line, "it would hide the disk tier %s; move one of them",
                               policy->disks[i].path);
    return ok ? mount : NULL;
}

static bool read_manifest(struct document *doc, const struct field *field,
                          struct policy_mount *mount)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    char *path = NULL;
    bool is_url = strstr(value.text, "://");
    bool ok = is_url ? make_source(doc, field->line, value.text, &mount->manifest)
                     : make_path(doc, field->line, value.text, &path);
    if (ok && !is_url)
        mount->manifest = xformat("file://%s", path);
    free(path);
    if (!ok)
        return false;
    const char *rest = strstr(mount->manifest, "://") + strlen("://"), *slash = strrchr(rest, '/');
    if (!slash || !slash[1])
        return document_fail(doc, field->line,
                             "manifest: name a file, such as /etc/accel/train.manifest or "
                             "s3://bucket/train.manifest");
    const char *local = text_after(mount->manifest, "file://");
    if (local && path_below(local, mount->path) && !text_after(mount->source, "file://"))
        return document_fail(
            doc, field->line,
            "manifest: the daemon cannot read its own mounts; give the object's URL");
    bool names_host = text_after(mount->source, "http") || strstr(mount->source, "webhdfs://");
    size_t host_end = (size_t)(rest - mount->manifest) + strcspn(rest, "/");
    if (!local && names_host &&
        (strncmp(mount->manifest, mount->source, host_end) != 0 ||
         !strchr("/", mount->source[host_end])))
        return document_fail(doc, field->line,
                             "manifest: it would be sent the mount's credentials, so it must be on "
                             "the source's own host, or a local file; copy it there");
    return local ||
           strncmp(mount->manifest, mount->source, (size_t)(rest - mount->manifest)) == 0 ||
           document_fail(doc, field->line,
                         "manifest: it must be a local file, or in the same kind of store as the "
                         "source; copy it there");
}

/* Other nodes may add names where this one writes. Only a cluster announces those, so without one
 * a writable mount trusts its listings briefly or not at all. */
static uint64_t listing_ttl_of(const struct policy *policy, const struct policy_mount *mount,
                               bool has_own_ttl)
{
    enum { BACK_LISTING_TTL_MS = 5000 };
    if (has_own_ttl || policy->cluster || !policy_changes_source(mount))
        return mount->metadata_ttl_ms;
    return mount->write == WRITE_BACK ? BACK_LISTING_TTL_MS : 0;
}

/* S3 clients refuse other names before they send a request. */
static bool read_bucket(struct document *doc, const struct field *field,
                        const struct policy *policy, struct policy_mount *mount)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    size_t length = strlen(value.text);
    if (!made_of(value.text, "abcdefghijklmnopqrstuvwxyz" DIGITS ".-") || length < 3 ||
        length > 63 || strchr(".-", value.text[0]) || strchr(".-", value.text[length - 1]))
        return document_fail(doc, field->line,
                             "bucket: \"%.100s\" is not a bucket's name; use 3 to 63 lower-case "
                             "letters and digits, with \".\" or \"-\" between them",
                             value.text);
    for (const struct policy_mount *other = policy->mounts; other < mount; other++)
        if (text_same(other->bucket, value.text))
            return document_fail(doc, field->line,
                                 "bucket: mount %s is also named \"%s\"; rename one", other->path,
                                 value.text);
    mount->bucket = xstrdup(value.text);
    return true;
}

/* The daemon would wait for itself if it read a source through one of its own kernel mounts. */
static bool check_apart(struct document *doc, unsigned line, const struct policy_mount *mount,
                        const struct policy_mount *reader)
{
    const char *directory = text_after(reader->source, "file://");
    return !mount->fuse || !directory ||
           !paths_overlap(*directory ? directory : "/", mount->path) ||
           document_fail(doc, line,
                         "fuse: the kernel mount %.200s overlaps the source %.200s; mount it at a "
                         "path outside that",
                         mount->path, reader->source);
}

/* A private file must stay private on the next node, so a shared mount never ignores the modes that
 * accel has stored. */
static enum attributes_mode attributes_of(const struct policy_mount *mount, enum setting written)
{
    if (written == SETTING_ON)
        return ATTRIBUTES_ALL;
    if (!policy_is_shared(mount))
        return ATTRIBUTES_OFF;
    return mount->write && written == SETTING_UNSET ? ATTRIBUTES_KEEP : ATTRIBUTES_READ;
}

enum {
    SOURCE,
    TTL,
    TIMEOUT,
    WRITE,
    PREFETCH,
    FILE_MODE,
    ACCESS,
    BANDWIDTH,
    MANIFEST,
    FUSE,
    ATTRIBUTES,
    BUCKET,
    N_KEYS
};

struct key_names {
    const char *names[N_KEYS + SOURCE_KEYS_MAX + 1]; /* ends in NULL */
};

static struct key_names key_names(void)
{
    struct key_names keys = { { "source", "metadata_ttl", "timeout", "write", "prefetch",
                                "file_mode", "access", "bandwidth", "manifest", "fuse",
                                "attributes", "bucket" } };
    source_key_names(keys.names + N_KEYS);
    return keys;
}

static bool is_mount_key(const char *name, size_t length)
{
    struct key_names keys = key_names();
    for (const char **key = keys.names; *key; key++)
        if (strlen(*key) == length && memcmp(*key, name, length) == 0)
            return true;
    return false;
}

/* The mount has its source already. */
static bool read_settings(struct document *doc, const struct field f[], const struct policy *policy,
                          struct policy_mount *mount)
{
    static const char *const prefetch_modes[] = { "off", "auto", NULL };
    unsigned prefetch = 1;
    enum setting fuse = SETTING_UNSET, attributes = SETTING_UNSET;
    if (!read_source_keys(doc, f + N_KEYS, mount) ||
        !read_duration(doc, &f[TTL], &mount->metadata_ttl_ms) ||
        !read_duration(doc, &f[TIMEOUT], &mount->timeout_ms) ||
        !read_choice(doc, &f[WRITE], write_names, &mount->write) ||
        !read_choice(doc, &f[PREFETCH], prefetch_modes, &prefetch) ||
        !read_mode(doc, &f[FILE_MODE], &mount->file_mode) ||
        !read_access(doc, &f[ACCESS], &mount->access) ||
        !read_rate(doc, &f[BANDWIDTH], &mount->bandwidth) ||
        !read_manifest(doc, &f[MANIFEST], mount) || !read_setting(doc, &f[FUSE], &fuse) ||
        !read_setting(doc, &f[ATTRIBUTES], &attributes) ||
        !read_bucket(doc, &f[BUCKET], policy, mount))
        return false;
    mount->fuse = fuse == SETTING_ON;
    mount->attributes = attributes_of(mount, attributes);
    mount->prefetch = prefetch;
    mount->listing_ttl_ms = listing_ttl_of(policy, mount, f[TTL].node != NULL);
    if (mount->write && !f[FILE_MODE].node)
        mount->file_mode |= S_IWUSR;
    const struct scheme *scheme = scheme_of(mount->source);
    if (!scheme->writable && policy_changes_source(mount))
        return document_fail(
            doc, f[WRITE].line,
            "write: %s:// sources are read-only; use \"write: local\", or write to another mount",
            scheme->name);
    for (const struct policy_mount *other = policy->mounts; other <= mount; other++)
        if (!check_apart(doc, f[FUSE].line, mount, other) ||
            !check_apart(doc, f[SOURCE].line, other, mount))
            return false;
    if (mount->manifest && policy_changes_source(mount))
        return document_fail(doc, f[WRITE].line,
                             "write: a mount with a manifest cannot change its source; use "
                             "\"write: local\", or write to another mount");
    if (mount->timeout_ms < 100 || mount->timeout_ms > UINT64_C(86400000))
        return document_fail(doc, f[TIMEOUT].line, "timeout: give one between 100ms and 24h");
    return true;
}

bool read_mount(struct document *doc, const struct field *pair, void *context)
{
    struct policy *policy = context;
    struct field f[N_KEYS + SOURCE_KEYS_MAX];
    struct scalar value;
    struct policy_mount *mount = NULL;
    doc->context[0] = '\0';
    if (is_mount_key(pair->key, strlen(pair->key)))
        return document_fail(doc, pair->line,
                             "\"%s\" stands where a mount's path should; indent it below one",
                             pair->key);
    if (!document_expand(doc, pair->line, pair->key, &value) ||
        !(mount = add_mount(doc, pair->line, value.text, policy)))
        return false;
    if (!document_is_mapping(pair)) /* as after "source:" and a no-break space */
        return (pair->node->type != YAML_SCALAR_NODE ||
                document_check_visible(doc, pair->line, (char *)pair->node->data.scalar.value)) &&
               document_fail(doc, pair->line, "give the URL as \"source: URL\", on the line below");
    if (!document_each_pair(doc, pair, refuse_stray_credential, NULL) ||
        !document_fields(doc, pair, key_names().names, f) ||
        !document_text(doc, &f[SOURCE], &value) ||
        !make_source(doc, f[SOURCE].line, value.text, &mount->source) ||
        !read_settings(doc, f, policy, mount))
        return false;
    return mount->write != WRITE_BACK || policy->disk_count > 0 ||
           document_fail(doc, f[WRITE].line,
                         "write: back keeps its journal on a disk tier; add one under "
                         "cache.disks, or use \"write: through\"");
}

/* ---- The --mount flag ---- */

/* The first comma that a mount's key and "=" follow; or the end of the text. */
static const char *next_option(const char *text)
{
    for (text = strchrnul(text, ','); *text; text = strchrnul(text + 1, ',')) {
        size_t length = strcspn(text + 1, ",=");
        if (text[1 + length] == '=' && is_mount_key(text + 1, length))
            break;
    }
    return text;
}

static bool is_plain_option(const char *option)
{
    return !text_after(option, "source=") && !text_after(option, "access=") &&
           !text_after(option, "credentials=");
}

/* Each option becomes a pair of one mapping, so that it is read just as in a file. */
static bool read_options(struct document *doc, const char *options, const struct policy *policy,
                         struct policy_mount *mount)
{
    struct field mapping, f[N_KEYS + SOURCE_KEYS_MAX];
    bool ok = true;
    document_open_empty(doc);
    for (const char *end; ok && *options; options = end) {
        const char *key = options + 1, *value = strchr(key, '=') + 1;
        end = next_option(value);
        int length = (int)(value - 1 - key);
        ok = is_plain_option(key)
                 ? document_add_pair(doc, key, (size_t)length, value, (size_t)(end - value))
                 : document_fail(doc, 0,
                                 "\"%.*s\" cannot follow the URL; put the mount in a policy file, "
                                 "and name that with -c",
                                 length, key);
    }
    mapping = document_root(doc);
    ok = ok && document_fields(doc, &mapping, key_names().names, f);
    ok = ok && read_settings(doc, f, policy, mount);
    document_close(doc);
    return ok;
}

bool read_flag_mount(struct error_text *why, const char *flag, struct policy *policy)
{
    struct document doc = { .name = "--mount", .why = why };
    const char *scheme_end = strstr(flag, "://");
    const char *equals =
        scheme_end ? memrchr(flag, '=', (size_t)(scheme_end - flag)) : strchr(flag, '=');
    if (!equals)
        return document_fail(&doc, 0, "expected PATH=URL, such as /data=s3://bucket/prefix");
    const char *options = next_option(equals);
    char *path = xstrndup(flag, (size_t)(equals - flag));
    char *url = xstrndup(equals + 1, (size_t)(options - equals - 1));
    struct policy_mount *mount = add_mount(&doc, 0, path, policy);
    bool ok = mount && make_source(&doc, 0, url, &mount->source) &&
              read_options(&doc, options, policy, mount);
    free(path);
    free(url);
    return ok;
}
