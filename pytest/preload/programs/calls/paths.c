/* Finding a file: spellings, working directories, `..` and local symbolic links. */
#include <libgen.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

static void look_at(const char *path)
{
    say("%.300s", path);
    STATS(stat(path, &info));
    STATS(lstat(path, &info));
    OPENS(open(path, O_RDONLY));
    LISTS(opendir(path));
    TEXT(realpath(path, buffer));
}

static const char *const spellings[] = {
    ".",
    "dir//deep///",
    "./dir/./inner.txt",
    "dir/deep/../../hello.txt",
    "dir/deep/..",
    "dir/.",
    "hello.txt/",
    "hello.txt/.",
    "hello.txt/..",
    "hello.txt/../empty",
    "hello.txt/a/b",
    "missing/..",
    "missing/../empty",
    "missing/a/b",
    "hello",
    "Hello.txt",
    "di",
    "dir/...",
    NULL,
};

CASE(absolute_spellings)
{
    for (const char *const *each = spellings; *each; each++)
        look_at(at(*each));
}

CASE(relative_spellings)
{
    NEED(chdir(root) == 0);
    for (const char *const *each = spellings; *each; each++)
        look_at(*each);
    look_at("");
}

CASE(spellings_of_the_root)
{
    static const char *const prefixes[] = {
        "/", "/.", "/..", "/usr/..", "/usr/lib/../../", "/missing/..", "/dev/null/.."
    };
    char path[PATH_MAX];
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        snprintf(path, sizeof path, "%s%s/dir", prefixes[i], root);
        look_at(path);
    }
    snprintf(path, sizeof path, "%sdir", root);
    look_at(path);
}

CASE(long_and_null_names)
{
    static char path[PATH_MAX + 1];
    memset(stpcpy(path, at("")), 'n', NAME_MAX);
    STATS(stat(path, &info));
    *strchr(path, '\0') = 'n';
    STATS(stat(path, &info));
    for (int length = PATH_MAX; length >= PATH_MAX - 1; length--) {
        memset(stpcpy(path, root), '/', PATH_MAX - strlen(root));
        stpcpy(path + length - strlen("empty"), "empty");
        STATS(stat(path, &info));
    }
    const char *volatile null = NULL;
    // NOLINTBEGIN(clang-analyzer-core.NonNullParamChecker): the kernel answers with EFAULT
    SHOW(open(null, O_RDONLY));
    SHOW(stat(null, &info));
    SHOW(access(null, F_OK));
    SHOW(chdir(null));
    SHOW(unlink(null));
    SHOW(openat(open_in_tree("dir"), null, O_RDONLY));
    // NOLINTEND(clang-analyzer-core.NonNullParamChecker)
    SHOW(syscall(SYS_statx, 0, null, 0, STATX_ALL, NULL)); /* how Rust probes for the call */
}

CASE(working_directory)
{
    int local = open(".", O_RDONLY), directory = open_in_tree("many");
    SHOW(chdir(at("dir/deep")));
    TEXT(getcwd(buffer, PATH_MAX));
    TEXT(getcwd(NULL, 0));
    TEXT(getcwd_chk(buffer, PATH_MAX, sizeof buffer));
    TEXT(getcwd(buffer, strlen(at("dir/deep"))));
    TEXT(getcwd(buffer, strlen(at("dir/deep")) + 1));
    TEXT(get_current_dir_name());
    TEXT(syscall(SYS_getcwd, buffer, PATH_MAX) > 0 ? buffer : NULL);
    LINKS(readlink("/proc/self/cwd", buffer, PATH_MAX));
    OPENS(open("/proc/self/cwd/leaf.txt", O_RDONLY));
    STATS(fstatat(AT_FDCWD, "", &info, AT_EMPTY_PATH));
    SHOW(chdir("leaf.txt"));
    SHOW(chdir("missing"));
    SHOW(fchdir(open("leaf.txt", O_RDONLY)));
    SHOW(syscall(SYS_chdir, ".."));
    look_at("inner.txt");
    SHOW(fchdir(directory));
    look_at(".");
    SHOW(syscall(SYS_fchdir, local));
    look_at("000");
    SHOW(syscall(SYS_fchdir, directory));
    look_at("000");
}

/* Enough `..` to reach / from anywhere, then `path`. */
static const char *from_the_top(const char *path)
{
    static char relative[PATH_MAX];
    char *end = relative;
    for (int i = 0; i < 30; i++)
        end = stpcpy(end, "../");
    stpcpy(end, path + 1);
    return relative;
}

CASE(out_and_in_again)
{
    OPENS(open(from_the_top(at("hello.txt")), O_RDONLY));
    OPENS(openat(open("/", O_RDONLY), at("hello.txt") + 1, O_RDONLY));
    OPENS(openat(open_in_tree("dir"), from_the_top("/dev/null"), O_RDONLY));
    STATS(stat(at(from_the_top("/dev/null")), &info));
    NEED(chdir(at("dir")) == 0);
    OPENS(open(from_the_top("/dev/null"), O_RDONLY));
    OPENS(open(from_the_top(at("hello.txt")), O_RDONLY));
    SHOW(chdir(from_the_top("/usr")));
    TEXT(getcwd(buffer, PATH_MAX));
    NEED(chdir("/") == 0);
    OPENS(open(at("hello.txt") + 1, O_RDONLY));
}

static bool lists(const char *directory, const char *name)
{
    DIR *stream = opendir(directory);
    int count = 0;
    NEED(stream);
    for (struct dirent *entry; (entry = readdir(stream));)
        count += strcmp(entry->d_name, name) == 0;
    closedir(stream);
    return count == 1;
}

CASE(the_parent)
{
    char *name = basename(strdupa(root)), *parent = dirname(strdupa(root));
    STATS(stat(parent, &info));
    SHOW(lists(parent, name));
    SHOW(lists(at(".."), name));
    SHOW(chdir(root) ?: chdir(".."));
    SHOW(strcmp(getcwd(buffer, PATH_MAX), parent));
    SHOW(lists(".", name));
    LISTS(opendir(name));
    LISTS(fdopendir(openat(open(parent, O_PATH), name, O_RDONLY)));
}

/* As rsync and other careful programs do it. */
CASE(one_component_at_a_time)
{
    int fd = open("/", O_PATH);
    char *rest = at("dir/deep");
    for (char *name; (name = strtok_r(rest, "/", &rest));)
        NEED((fd = openat(fd, name, O_PATH | O_NOFOLLOW | O_DIRECTORY)) >= 0);
    OPENS(openat(fd, "leaf.txt", O_RDONLY));
}

CASE(links_into_the_tree)
{
    NEED(symlink(at("dir/deep"), "directory") == 0 && symlink(at("hello.txt"), "file") == 0);
    NEED(symlink(at("missing"), "dangling") == 0 && symlink("loop", "loop") == 0);
    NEED(symlink("directory", "chain") == 0 && symlink(from_the_top(root), "relative") == 0);
    static const char *const paths[] = {
        "directory",
        "directory/",
        "directory/leaf.txt",
        "directory/../inner.txt",
        "directory/missing",
        "file",
        "file/",
        "dangling",
        "loop",
        "chain/leaf.txt",
        "relative/dir",
    };
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        look_at(paths[i]);
    OPENS(open("file", O_RDONLY | O_NOFOLLOW));
    STREAMS(fopen("file", "r"));
    SHOW(access("file", R_OK));
    LINKS(readlink("file", buffer, PATH_MAX));
    OPENS(openat(open(".", O_RDONLY), "chain/leaf.txt", O_RDONLY));
    SHOW(unlink("file"));
    SHOW(chdir("chain"));
    TEXT(getcwd(buffer, PATH_MAX));
}
