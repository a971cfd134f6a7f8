#include "daemon/frontends/fuse/processes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"

enum {
    PROC_FILE_MAX = 1 << 20, /* 65,536 groups fit */
    FLAGS_FIELD = 9,         /* these two are of /proc/PID/stat, as proc(5) numbers them */
    EXIT_CODE_FIELD = 52,
    FLAG_SIGNALED = 0x400,
};

/* The caller frees it. It is empty if the file cannot be read. */
static char *read_proc(pid_t thread, const char *name)
{
    char *text;
    size_t size;
    int err =
        thread ? read_whole_file(PATH_OF("/proc/%d/%s", thread, name), PROC_FILE_MAX, &text, &size)
               : -ESRCH;
    return err < 0 ? xstrdup("") : text;
}

/* The kernel escapes a newline in the process's name. */
static const char *status_field(const char *status, const char *label)
{
    const char *found = strstr(status, label);
    return found ? found + strlen(label) : "";
}

static uint64_t stat_field(pid_t thread, int number)
{
    char *stat = read_proc(thread, "stat");
    const char *field = strrchr(stat, ')');
    for (int at = 2; field && at < number; at++)
        field = strchr(field + 1, ' ');
    uint64_t value = field ? strtoull(field, NULL, 10) : 0;
    free(stat);
    return value;
}

/* The exit code shows only to the process's own user, and to root with CAP_SYS_PTRACE. A flag shows
 * to all, but a normal exit also sets it in the threads other than the one that called. */
static bool is_killed(pid_t thread, pid_t process, uid_t uid)
{
    int code = (int)stat_field(thread, EXIT_CODE_FIELD);
    if (code != 0 || uid == geteuid())
        return WIFSIGNALED(code);
    return stat_field(thread, FLAGS_FIELD) & stat_field(process, FLAGS_FIELD) & FLAG_SIGNALED;
}

/* A process that ends gives up its table of descriptors before it closes them. Only then is `stat`
 * read, since that waits for a lock which execve holds while it closes descriptors. */
struct process_status process_status_of(pid_t thread)
{
    char *text = read_proc(thread, "status");
    struct process_status status = { .process =
                                         (pid_t)strtol(status_field(text, "\nTgid:"), NULL, 10) };
    uid_t uid = (uid_t)strtoul(status_field(text, "\nUid:"), NULL, 10);
    if (strstr(text, "\nFDSize:\t0\n"))
        status.fate = is_killed(thread, status.process, uid) ? PROCESS_IS_KILLED : PROCESS_EXITS;
    free(text);
    return status;
}

size_t process_groups_of(pid_t thread, gid_t **groups)
{
    char *status = read_proc(thread, "status");
    const char *cursor = status_field(status, "\nGroups:\t");
    size_t count = 0;
    *groups = NULL;
    for (uint64_t group; text_take_number(&cursor, &group); cursor += *cursor == ' ')
        APPEND(*groups, count) = (gid_t)group;
    free(status);
    return count;
}

/* With AT_STATX_DONT_SYNC the kernel asks no file system, ours included. The link's own mode tells
 * how the file was opened. */
static int writes_to(int directory, const char *link, uint64_t inode_number)
{
    struct statx file;
    struct stat st;
    if (statx(directory, link, AT_STATX_DONT_SYNC, STATX_INO, &file) < 0)
        return errno == EACCES && readlinkat(directory, link, (char[1]){ 0 }, 1) < 0 ? -errno : 0;
    return file.stx_ino == inode_number &&
           fstatat(directory, link, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_mode & S_IWUSR;
}

bool process_has_output(pid_t thread, uint64_t inode_number)
{
    return writes_to(AT_FDCWD, PATH_OF("/proc/%d/fd/1", thread), inode_number) > 0 ||
           writes_to(AT_FDCWD, PATH_OF("/proc/%d/fd/2", thread), inode_number) > 0;
}

int process_has_descriptor(pid_t thread, uint64_t inode_number)
{
    DIR *directory = opendir(PATH_OF("/proc/%d/fd", thread));
    if (!directory)
        return -errno;
    int found = 0;
    for (const struct dirent *entry; found == 0 && (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            found = writes_to(dirfd(directory), entry->d_name, inode_number);
    closedir(directory);
    return found == -ENOENT ? 0 : found;
}
