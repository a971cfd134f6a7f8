#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/unit_test.h"

static mode_t mode_of(const char *path)
{
    struct stat st;
    expect(stat(path, &st) == 0, "%s is missing", path);
    return st.st_mode & 07777;
}

static void test_a_path_that_is_too_long_is_empty(void **state UNUSED)
{
    assert_int_equal(strlen(PATH_OF("%*s", PATH_MAX - 1, "x")), PATH_MAX - 1);
    assert_string_equal(PATH_OF("%*s", PATH_MAX, "x"), "");
}

static void test_make_directories_ignores_the_umask(void **state)
{
    const char *top = *state;
    mode_t old = umask(077);
    assert_int_equal(make_directories(PATH_OF("%s/a/b", top), 0755), 0);
    umask(old);
    assert_int_equal(mode_of(PATH_OF("%s/a", top)), 0755);
    assert_int_equal(mode_of(PATH_OF("%s/a/b", top)), 0755);

    assert_int_equal(make_directories(top, 0755), 0);
    assert_int_equal(mode_of(top), 0700);
}

static void test_make_directories_refuses_a_file(void **state)
{
    const char *top = *state;
    assert_int_equal(replace_file(PATH_OF("%s/file", top), "", 0, 0600), 0);
    assert_int_equal(make_directories(PATH_OF("%s/file", top), 0755), -ENOTDIR);
    assert_int_equal(make_directories(PATH_OF("%s/file/below", top), 0755), -ENOTDIR);
}

static void test_remove_tree_does_not_follow_links(void **state)
{
    const char *top = *state;
    assert_int_equal(make_directories(PATH_OF("%s/doomed/inner", top), 0700), 0);
    assert_int_equal(make_directories(PATH_OF("%s/kept/inner", top), 0700), 0);
    assert_int_equal(symlink("../kept", PATH_OF("%s/doomed/link", top)), 0);
    assert_int_equal(remove_tree(PATH_OF("%s/doomed", top)), 0);
    assert_int_equal(access(PATH_OF("%s/doomed", top), F_OK), -1);
    assert_int_equal(access(PATH_OF("%s/kept/inner", top), F_OK), 0);
    assert_int_equal(remove_tree(PATH_OF("%s/doomed", top)), 0);
}

static void test_read_whole_file_keeps_to_its_limit(void **state)
{
    static const char content[10000] = "text";
    struct path_text path = format_path("%s/file", (char *)*state);
    char *data;
    size_t size;
    assert_int_equal(read_whole_file(path.text, 1, &data, &size), -ENOENT);
    assert_int_equal(replace_file(path.text, content, sizeof content, 0640), 0);
    assert_int_equal(mode_of(path.text), 0640);
    assert_int_equal(read_whole_file(path.text, sizeof content - 1, &data, &size), -EFBIG);
    assert_int_equal(read_whole_file("/dev/zero", MiB, &data, &size), -EFBIG);
    expect(read_whole_file(path.text, sizeof content, &data, &size) == 0, "at the limit");
    assert_int_equal(size, sizeof content);
    assert_memory_equal(data, content, size);
    free(data);
}

static void test_replace_file_leaves_the_old_one_to_its_readers(void **state)
{
    struct path_text path = format_path("%s/file", (char *)*state);
    char data[4] = "";
    assert_int_equal(replace_file(path.text, "old", 3, 0600), 0);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    assert_int_equal(replace_file(path.text, "newer", 5, 0600), 0);
    assert_int_equal(pread_fully(fd, data, 3, 0), 0);
    assert_string_equal(data, "old");
    assert_int_equal(pread_fully(fd, data, 3, 1), -ENODATA);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_path_that_is_too_long_is_empty),
        SCRATCH_TEST(test_make_directories_ignores_the_umask),
        SCRATCH_TEST(test_make_directories_refuses_a_file),
        SCRATCH_TEST(test_remove_tree_does_not_follow_links),
        SCRATCH_TEST(test_read_whole_file_keeps_to_its_limit),
        SCRATCH_TEST(test_replace_file_leaves_the_old_one_to_its_readers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
