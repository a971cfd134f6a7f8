/* Every call that would change the tree, with the error that a read-only file system gives. The
 * errors are written out because not every machine lets a test make a read-only mount. */
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <utime.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

#define NULL_FAILS(pointer) ((pointer) ? 0 : -1)

CASE(opening_to_write)
{
    int directory = open_in_tree("dir");
    EXPECT(EROFS, open(at("hello.txt"), O_WRONLY));
    EXPECT(EROFS, open64(at("hello.txt"), O_RDWR | O_APPEND));
    EXPECT(EROFS, open(at("hello.txt"), O_RDONLY | O_TRUNC));
    EXPECT(EROFS, open_2(at("hello.txt"), O_RDWR));
    EXPECT(EROFS, open(at("new"), O_RDONLY | O_CREAT, 0666));
    EXPECT(EROFS, openat(directory, "new", O_WRONLY | O_CREAT | O_EXCL, 0666));
    EXPECT(EROFS, syscall(SYS_openat, directory, "new", O_WRONLY | O_CREAT, 0666));
    EXPECT(EROFS, open(root, O_TMPFILE | O_WRONLY, 0666));
    EXPECT(EROFS, creat(at("new"), 0666));
    EXPECT(EROFS, creat64(at("hello.txt"), 0666));
    EXPECT(0, open(at("hello.txt"), O_RDONLY | O_CREAT, 0666));
    EXPECT(EEXIST, open(at("hello.txt"), O_WRONLY | O_CREAT | O_EXCL, 0666));
    EXPECT(EISDIR, open(at("dir"), O_WRONLY));
    EXPECT(EISDIR, open(at("dir"), O_RDONLY | O_CREAT, 0666));
    EXPECT(ENOENT, open(at("missing"), O_WRONLY));
    EXPECT(ENOENT, creat(at("missing/new"), 0666));
    EXPECT(ENOTDIR, creat(at("empty/new"), 0666));
    EXPECT(EROFS, access(at("hello.txt"), W_OK));
    EXPECT(EROFS, faccessat(directory, ".", W_OK, AT_EACCESS));
    EXPECT(ENOENT, access(at("missing"), W_OK));
}

CASE(streams_and_temporary_files)
{
    EXPECT(EROFS, NULL_FAILS(fopen(at("new"), "w")));
    EXPECT(EROFS, NULL_FAILS(fopen64(at("hello.txt"), "a")));
    EXPECT(EROFS, NULL_FAILS(fopen(at("hello.txt"), "rb+")));
    EXPECT(EEXIST, NULL_FAILS(fopen(at("hello.txt"), "wx")));
    EXPECT(EROFS, NULL_FAILS(freopen(at("new"), "w", stdin)));
    EXPECT(EROFS, mkstemp(at("XXXXXX")));
    EXPECT(EROFS, mkstemp64(at("XXXXXX")));
    EXPECT(EROFS, mkostemp(at("XXXXXX"), O_CLOEXEC));
    EXPECT(EROFS, mkostemp64(at("XXXXXX"), O_CLOEXEC));
    EXPECT(EROFS, mkstemps(at("XXXXXX.a"), 2));
    EXPECT(EROFS, mkostemps(at("XXXXXX.a"), 2, 0));
    EXPECT(EROFS, NULL_FAILS(mkdtemp(at("XXXXXX"))));
    EXPECT(ENOENT, mkstemp(at("missing/XXXXXX")));
}

CASE(making_names)
{
    int directory = open_in_tree("dir");
    EXPECT(EROFS, mkdir(at("new"), 0777));
    EXPECT(EROFS, mkdirat(directory, "new/", 0777));
    EXPECT(EROFS, syscall(SYS_mkdirat, directory, "new", 0777));
    EXPECT(EEXIST, mkdir(root, 0777));
    EXPECT(EEXIST, mkdir(at("dir"), 0777));
    EXPECT(EEXIST, mkdir(at("empty"), 0777));
    EXPECT(ENOENT, mkdir(at("missing/new"), 0777));
    EXPECT(EROFS, mknod(at("new"), S_IFREG | 0666, 0));
    EXPECT(EROFS, mknodat(directory, "new", S_IFIFO | 0666, 0));
    EXPECT(EROFS, mkfifo(at("new"), 0666));
    EXPECT(EROFS, mkfifoat(directory, "new", 0666));
    EXPECT(EROFS, symlink("target", at("new")));
    EXPECT(EEXIST, symlinkat("target", directory, "inner.txt"));
    EXPECT(EROFS, link(at("empty"), at("new")));
    EXPECT(EROFS, linkat(directory, "inner.txt", directory, "new", 0));
    EXPECT(EEXIST, link(at("empty"), at("hello.txt")));
    EXPECT(ENOENT, link(at("missing"), at("new")));
    EXPECT(EXDEV, link(at("empty"), "local"));
}

CASE(removing_and_renaming)
{
    int directory = open_in_tree("dir");
    EXPECT(EROFS, unlink(at("empty")));
    EXPECT(EROFS, unlink(at("missing")));
    EXPECT(ENOENT, unlink(at("missing/below")));
    EXPECT(EROFS, unlinkat(directory, "deep", AT_REMOVEDIR));
    EXPECT(EROFS, syscall(SYS_unlinkat, directory, "inner.txt", 0));
    EXPECT(EROFS, rmdir(at("dir")));
    EXPECT(EROFS, remove(at("empty")));
    EXPECT(EROFS, rename(at("empty"), at("new")));
    EXPECT(EROFS, renameat(directory, "inner.txt", directory, "new"));
    EXPECT(EROFS, renameat2(directory, "deep", directory, "new", RENAME_NOREPLACE));
    EXPECT(EROFS, syscall(SYS_renameat2, directory, "deep", directory, "new", 0));
    NEED(creat("local", 0666) >= 0);
    EXPECT(EXDEV, rename(at("empty"), "local"));
    EXPECT(EXDEV, rename("local", at("new")));
}

CASE(attributes_by_name)
{
    int directory = open_in_tree("dir");
    const char *path = at("hello.txt");
    EXPECT(EROFS, truncate(path, 0));
    EXPECT(EISDIR, truncate64(root, 0));
    EXPECT(EROFS, chmod(path, 0600));
    EXPECT(EROFS, lchmod(path, 0600));
    EXPECT(EROFS, fchmodat(directory, "inner.txt", 0600, 0));
    EXPECT(EROFS, syscall(SYS_fchmodat, directory, "inner.txt", 0600));
    EXPECT(ENOENT, chmod(at("missing"), 0600));
    EXPECT(EROFS, chown(path, getuid(), getgid()));
    EXPECT(EROFS, lchown(path, getuid(), getgid()));
    EXPECT(EROFS, fchownat(directory, "", getuid(), getgid(), AT_EMPTY_PATH));
    EXPECT(EROFS, utime(path, NULL));
    EXPECT(EROFS, utimes(path, NULL));
    EXPECT(EROFS, lutimes(path, NULL));
    EXPECT(EROFS, futimesat(directory, "inner.txt", NULL));
    EXPECT(EROFS, utimensat(directory, "inner.txt", NULL, 0));
    EXPECT(EROFS, setxattr(path, "user.a", "b", 1, 0));
    EXPECT(EROFS, lsetxattr(path, "user.a", "b", 1, 0));
    EXPECT(EROFS, removexattr(path, "user.a"));
    EXPECT(EROFS, lremovexattr(path, "user.a"));
}

static void change_through(int fd)
{
    EXPECT(EROFS, fchmod(fd, 0600));
    EXPECT(EROFS, fchown(fd, getuid(), getgid()));
    EXPECT(EROFS, futimens(fd, NULL));
    EXPECT(EROFS, futimes(fd, NULL));
    EXPECT(EROFS, syscall(SYS_utimensat, fd, NULL, NULL, 0));
    EXPECT(EROFS, fsetxattr(fd, "user.a", "b", 1, 0));
    EXPECT(EROFS, fremovexattr(fd, "user.a"));
    EXPECT(EINVAL, ftruncate(fd, 0));
    EXPECT(EBADF, write(fd, "x", 1));
    EXPECT(EBADF, pwrite(fd, "x", 1, 0));
    EXPECT(EBADF, fallocate(fd, 0, 0, 1));
}

static void do_nothing(void)
{
}

/* fork and descriptor 0 each change what lies behind the number. */
CASE(attributes_by_descriptor)
{
    int fd = open_in_tree("hello.txt");
    change_through(fd);
    change_through(open_in_tree("dir"));
    WAITS(in_child(do_nothing));
    change_through(fd);
    change_through(dup2(fd, STDIN_FILENO));
    EXPECT(EROFS, open("/proc/self/fd/3", O_WRONLY));
    EXPECT(EROFS, open("/dev/stdin", O_RDWR));
}

/* The kernel has a real directory under the process here, and root could write to it. */
CASE(from_a_working_directory)
{
    NEED(chdir(at("dir")) == 0);
    EXPECT(EROFS, creat("new", 0666));
    EXPECT(EROFS, mkdir("new", 0777));
    EXPECT(EROFS, mkstemp((char[]){ "XXXXXX" }));
    EXPECT(EROFS, NULL_FAILS(fopen("new", "w")));
    EXPECT(EROFS, symlink("target", "new"));
    EXPECT(EROFS, unlink("inner.txt"));
    EXPECT(EROFS, rename("inner.txt", "../new"));
    EXPECT(EROFS, chmod(".", 0777));
    EXPECT(EROFS, rmdir("../dir"));
    struct sockaddr_un address = { AF_UNIX, "new" };
    EXPECT(EROFS, bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
}

CASE(through_a_local_link)
{
    NEED(symlink(at("dir"), "directory") == 0 && symlink(at("hello.txt"), "file") == 0);
    EXPECT(EROFS, creat("file", 0666));
    EXPECT(EROFS, creat("directory/new", 0666));
    EXPECT(EROFS, mkdir("directory/new", 0777));
    EXPECT(EROFS, unlink("directory/inner.txt"));
    EXPECT(EROFS, chmod("file", 0600));
    EXPECT(EEXIST, mkdir("directory", 0777));
    EXPECT(0, lutimes("file", NULL));
    EXPECT(0, rename("file", "renamed"));
    EXPECT(0, unlink("directory"));
}
