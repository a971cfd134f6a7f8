#include "ufs/http/object.h"

#include "base/unit_test.h"

static void test_content_range(void **state UNUSED)
{
    static const char *const refused[] = {
        NULL,
        "",
        "bytes 0-9/*",
        "bytes */10",
        "bytes 5-4/10",
        "bytes 0-10/10",
        "bytes -1-9/10",
        "bytes 0-9/10 more",
        "bytes 0-9",
        "items 0-9/10",
        "bytes 0-9/18446744073709551626",
    };
    uint64_t first, last, total;
    FOR_EACH_CASE(header, refused)
        expect(!http_parse_range(*header, &first, &last, &total), "%s", *header ? *header : "none");
    expect(http_parse_range("bytes 4294967296-4294967297/5000000000", &first, &last, &total),
           "past 4 GiB");
    assert_int_equal(first, 4 * GiB);
    assert_int_equal(last, 4 * GiB + 1);
    assert_int_equal(total, 5000000000);
}

static void test_tags(void **state UNUSED)
{
    static const struct {
        const char *why, *etag, *tag;
    } cases[] = {
        { "quoted", "\"abc-2\"", "abc-2" },
        { "bare", "abc", "abc" },
        { "weak", "W/\"abc\"", "abc" },
        { "missing", NULL, NULL },
        { "empty", "\"\"", NULL },
        { "with a line end, which would split If-Match", "\"a\r\nb\"", NULL },
    };
    struct ufs_attr attr;
    FOR_EACH_CASE(row, cases)
        expect_text(row->why, http_take_tag(row->etag, &attr) ? attr.tag : NULL, row->tag);
    assert_true(http_take_tag(PATH_OF("%0*d", UFS_TAG_MAX, 0), &attr));
    assert_false(http_take_tag(PATH_OF("%0*d", UFS_TAG_MAX + 1, 0), &attr));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_content_range),
        cmocka_unit_test(test_tags),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
