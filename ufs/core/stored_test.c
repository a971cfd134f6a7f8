#include "ufs/core/stored.h"

#include "base/unit_test.h"

enum { M = ATTR_HAS_MODE, O = ATTR_HAS_OWNER, T = ATTR_HAS_TIMES };

static void test_each_tools_keys_are_read(void **state UNUSED)
{
    static const struct {
        const char *why, *text;
        uint64_t size;
        uint32_t mode, kind;
        int64_t mtime_ns;
    } cases[] = {
        { "FSx", "file-permissions=0100640,file-owner=1,file-group=2,file-mtime=5ns", 1,
          M | O | T | 0640, 0, 5 },
        { "FSx in milliseconds", "File_Mtime=5", 1, T, 0, 5000000 },
        { "a link of FSx", "file-permissions=0120777", 1, M | 0777, ENTRY_LINK, 0 },
        { "s3fs", "mode=33256,uid=1,gid=2,mtime=5.25", 1, M | O | T | 0750, 0, 5250000000 },
        { "a directory of s3fs", "mode=16877", 0, M | 0755, 0, 0 },
        { "a link of s3fs", "mode=41471", 9, M | 0777, ENTRY_LINK, 0 },
        { "a link that is too long", "mode=41471", 4096, M | 0777, 0, 0 },
        { "rclone", "mode=100750", 1, M | 0750, 0, 0 },
        { "a sticky directory of rclone", "mode=41777", 0, M | 01777, 0, 0 },
        { "rclone on Azure", "mtime=1970-01-01T01:00:05.5+01:00", 1, T, 0, 5500000000 },
        { "before 1970", "mtime=-1.5", 1, T, 0, -1500000000 },
        { "s3fs after accel", "accel-attributes=1,file-permissions=0100644,mode=33152,mtime=5", 1,
          M | 0600, 0, 0 },
        { "half an owner", "uid=1", 1, 0, 0, 0 },
        { "nonsense", "mode=fast,uid=-1,gid=99999999999,mtime=1e9", 1, 0, 0, 0 },
        { "overflow", "file-permissions=7777777777,file-mtime=9223372036854775807", 1, 0, 0, 0 },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ufs_attr attr = { .size = cases[i].size };
        stored_parse_text(cases[i].text, &attr);
        expect(attr.mode == cases[i].mode && attr.kind == cases[i].kind &&
                   attr.mtime_ns == cases[i].mtime_ns,
               "%s: mode %o", cases[i].why, attr.mode);
    }
}

static void test_other_tools_keys_show_only_if_asked_for(void **state UNUSED)
{
    struct ufs_attr attr = { .size = 9, .mtime_ns = 7 };
    stored_parse_text("mode=41471,mtime=5", &attr);
    stored_filter(&attr, UFS_ATTRIBUTES_OWN);
    assert_true(attr.mode == 0 && attr.kind == ENTRY_FILE && attr.mtime_ns == 7);
}

static void test_what_is_inherited(void **state UNUSED)
{
    static const struct {
        const char *name, *value;
        uint32_t has;
        const char *result;
    } cases[] = {
        { "colour", "blue", M, "blue" },
        { "file-owner", "9", M, NULL },
        { "file-owner", "9", 0, "9" },
        { "file-mtime", "9ns", 0, NULL },
        { "mtime", "9", M, NULL },
        { "mtime", "9", T, "1.000000002" },
        { "mtime", "2020-01-01T00:00:00Z", T, "1970-01-01T00:00:01.000000002Z" },
        { "mode", "33188", M, "33152" },
        { "mode", "100644", M, "100600" },
        { "uid", "9", O, "3" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char buffer[STORED_VALUE_MAX + 1];
        struct ufs_write write = {
            .attributes = { .mtime_ns = 1000000002, .mode = cases[i].has | 0600, .uid = 3 },
            .sets_attributes = cases[i].has != 0,
        };
        expect(text_same(stored_inherit(&write, cases[i].name, cases[i].value, buffer),
                         cases[i].result),
               "%s=%s", cases[i].name, cases[i].value);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_tools_keys_are_read),
        cmocka_unit_test(test_other_tools_keys_show_only_if_asked_for),
        cmocka_unit_test(test_what_is_inherited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
