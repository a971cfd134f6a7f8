/* Builds requests and sends none. */
#include "ufs/s3/bucket.h"

#include "base/unit_test.h"

static void test_addresses(void **state UNUSED)
{
    static const struct {
        const char *why, *url, *endpoint, *region, *key, *query, *address;
    } cases[] = {
        { "AWS", "s3://b/p", NULL, NULL, "k", "", "https://b.s3.us-east-1.amazonaws.com/p/k" },
        { "a listing", "s3://b/p", NULL, "eu-west-1", NULL, "q=1",
          "https://b.s3.eu-west-1.amazonaws.com/?q=1" },
        { "a name with dots", "s3://b.c", NULL, NULL, "k", "",
          "https://s3.us-east-1.amazonaws.com/b.c/k" },
        { "China", "s3://b", NULL, "cn-north-1", "k", "",
          "https://b.s3.cn-north-1.amazonaws.com.cn/k" },
        { "an endpoint", "s3://b/p", "http://store.test:9000/", NULL, NULL, "q=1",
          "http://store.test:9000/b?q=1" },
        { "an endpoint with a path", "s3://b", "https://store.test/s3", NULL, "k", "",
          "https://store.test/s3/b/k" },
        { "a key that needs encoding", "s3://b/p q", "http://store.test", NULL, "a/+%?#=é\n~", "",
          "http://store.test/b/p%20q/a/%2B%25%3F%23%3D%C3%A9%0A~" },
    };
    clearenv();
    FOR_EACH_CASE(row, cases) {
        struct ufs_config config = { .url = row->url,
                                     .endpoint = row->endpoint,
                                     .region = row->region };
        struct bucket *bucket;
        struct problem why;
        struct http_call call = { 0 };
        expect(bucket_open(&config, &bucket, &why) == 0, "%s: %s", row->why, why.text);
        bucket_address(bucket, &call, row->key, row->query);
        expect_text(row->why, call.url, row->address);
        expect(!call.headers, "%s: signed with no key", row->why);
        http_clear(&call);
        bucket_close(bucket);
    }
}

static void test_bad_settings_are_named_and_not_shown(void **state UNUSED)
{
    static const struct {
        const char *variable, *value, *named;
    } cases[] = {
        { "AWS_ACCESS_KEY_ID", "hidden", "AWS_SECRET_ACCESS_KEY is not set" },
        { "AWS_SECRET_ACCESS_KEY", "hidden", "AWS_ACCESS_KEY_ID is not set" },
        { "AWS_ENDPOINT_URL", "hidden.test:9000", "AWS_ENDPOINT_URL" },
        { "AWS_ENDPOINT_URL", "http://user:hidden@store.test", "AWS_ENDPOINT_URL" },
        { "AWS_REGION", "hidden.test/", "AWS_REGION" },
    };
    FOR_EACH_CASE(row, cases) {
        struct bucket *bucket;
        struct problem why = { "" };
        clearenv();
        setenv(row->variable, row->value, 1);
        int err = bucket_open(&(struct ufs_config){ .url = "s3://b" }, &bucket, &why);
        expect(err == -EINVAL && strstr(why.text, row->named) && !strstr(why.text, "hidden"),
               "%s=%s: %s", row->variable, row->value, why.text);
    }
}

/* A reply names the region, and the region is part of the host that gets the next request. */
static void test_a_reply_cannot_move_the_bucket_to_another_host(void **state UNUSED)
{
    struct bucket *bucket;
    struct problem why;
    clearenv();
    expect(bucket_open(&(struct ufs_config){ .url = "s3://b" }, &bucket, &why) == 0, "%s",
           why.text);
    assert_false(bucket_move_to_region(bucket, "other.test/"));
    assert_false(bucket_move_to_region(bucket, ""));
    assert_false(bucket_move_to_region(bucket, "us-east-1"));
    assert_true(bucket_move_to_region(bucket, "eu-west-1"));
    assert_string_equal(bucket_endpoint(bucket).text, "https://b.s3.eu-west-1.amazonaws.com");
    bucket_close(bucket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_addresses),
        cmocka_unit_test(test_bad_settings_are_named_and_not_shown),
        cmocka_unit_test(test_a_reply_cannot_move_the_bucket_to_another_host),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
