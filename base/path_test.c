#include "base/path.h"

#include "base/unit_test.h"

static void test_names_and_keys(void **state UNUSED)
{
    static const struct {
        const char *why, *text;
        bool is_name, is_key;
    } cases[] = {
        { "a plain name", "a", true, true },
        { "the root", "", false, true },
        { "two parts", "a/b", false, true },
        { "three dots", "...", true, true },
        { "a hidden file", ".a", true, true },
        { "a newline and a byte that is not UTF-8", "a\n\xff", true, true },
        { "a dot", ".", false, false },
        { "two dots", "..", false, false },
        { "a dot inside", "a/./b", false, false },
        { "two dots at the end", "a/..", false, false },
        { "a leading slash", "/a", false, false },
        { "a trailing slash", "a/", false, false },
        { "an empty part", "a//b", false, false },
    };
    FOR_EACH_CASE(row, cases) {
        size_t length = strlen(row->text);
        expect(path_name_is_valid(row->text, length) == row->is_name, "name: %s", row->why);
        expect(path_is_key(row->text, length) == row->is_key, "key: %s", row->why);
    }
    assert_false(path_name_is_valid("a\0b", 3));
}

static void test_length_limits(void **state UNUSED)
{
    char text[PATH_MAX];
    memset(text, 'x', sizeof text);
    assert_true(path_name_is_valid(text, NAME_MAX));
    assert_false(path_name_is_valid(text, NAME_MAX + 1));
    assert_false(path_is_key(text, NAME_MAX + 1));
    for (size_t i = 100; i < sizeof text; i += 100)
        text[i] = '/';
    assert_true(path_is_key(text, PATH_MAX - 1));
    assert_false(path_is_key(text, PATH_MAX));
}

static void test_clean(void **state UNUSED)
{
    static const struct {
        const char *path, *clean;
    } cases[] = {
        { "/", "/" },           { "///", "/" },          { "/a//b/", "/a/b" },
        { "/a/./b/.", "/a/b" }, { "/a/b/../c", "/a/c" }, { "/a/..", "/" },
        { "/../../a", "/a" },   { "/a/...", "/a/..." },  { "/a/..b/.c", "/a/..b/.c" },
    };
    FOR_EACH_CASE(row, cases) {
        char *path = xstrdup(row->path);
        path_clean(path);
        expect_text(row->path, path, row->clean);
        free(path);
    }
}

static void test_below(void **state UNUSED)
{
    static const struct {
        const char *why, *path, *top, *key;
    } cases[] = {
        { "the top itself", "/data", "/data", "" },
        { "a file below it", "/data/a/b", "/data", "a/b" },
        { "a sibling with that prefix", "/database", "/data", NULL },
        { "above the top", "/data", "/data/a", NULL },
        { "below the file system's root", "/data", "/", "data" },
        { "below a mount's root", "a/b", "", "a/b" },
    };
    FOR_EACH_CASE(row, cases)
        expect_text(row->why, path_below(row->path, row->top), row->key);
}

static void test_common_length(void **state UNUSED)
{
    static const struct {
        const char *a, *b;
        size_t length;
    } cases[] = {
        { "train/cat/1", "train/cat/2", 9 },
        { "train/cat/1", "train/car/1", 5 },
        { "train", "train/cat", 5 },
        { "train", "training", 0 },
        { "a/b", "a/b", 3 },
        { "", "a", 0 },
    };
    FOR_EACH_CASE(row, cases)
        expect(path_common_length(row->a, row->b) == row->length &&
                   path_common_length(row->b, row->a) == row->length,
               "%s and %s", row->a, row->b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_and_keys), cmocka_unit_test(test_length_limits),
        cmocka_unit_test(test_clean),          cmocka_unit_test(test_below),
        cmocka_unit_test(test_common_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
