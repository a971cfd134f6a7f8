#include "cli/run_dirs.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/mount_point.h"
#include "cli/client.h"
#include "cli/output.h"
#include "ipc/layout.h"

#define RUN_DIR_PREFIX "accel-run."
#define SHARED_MEMORY "/dev/shm"

/* The program may change user, and each mount has its own access. A directory gets this mode once
 * it is locked. */
enum { RUN_DIR_MODE = 0755, STATUS_PATIENCE_MS = 1000 };

static bool is_own(const char *path)
{
    struct stat st;
    return lstat(path, &st) == 0 && S_ISDIR(st.st_mode) && st.st_uid == geteuid() &&
           (st.st_mode & ACCESSPERMS) == RUN_DIR_MODE;
}

static glob_t find_all(void)
{
    glob_t found = { 0 };
    glob(SHARED_MEMORY "/" RUN_DIR_PREFIX "??????", 0, NULL, &found);
    if (strcmp(temporary_directory(), SHARED_MEMORY) != 0)
        glob(PATH_OF("%s/" RUN_DIR_PREFIX "??????", temporary_directory()), GLOB_APPEND, NULL,
             &found);
    return found;
}

/* Returns a descriptor that holds the lock; or -EWOULDBLOCK, or the error of the open. */
static int lock_file(const char *path, int kind)
{
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (flock(fd, kind | LOCK_NB) == 0)
        return fd;
    close(fd);
    return -EWOULDBLOCK;
}

static void unlock_file(int lock)
{
    if (lock >= 0)
        close(lock);
}

/* The disk's lock keeps a later daemon from taking the disk over meanwhile. */
void run_dirs_remove(const char *run_dir)
{
    struct path_text disk = link_target(PATH_OF("%s/tiers/1", run_dir));
    int lock = *disk.text ? lock_file(PATH_OF("%s/lock", disk.text), LOCK_EX) : -EWOULDBLOCK;
    if (lock != -EWOULDBLOCK && strcmp(link_target(PATH_OF("%s/" RUN_DIR_LINK, disk.text)).text,
                                       absolute_path(run_dir).text) == 0)
        remove_tree_but(disk.text, WRITES_DIR);
    unlock_file(lock);
    remove_tree(run_dir);
}

/* A daemon outlives its supervisor for as long as it has uploads to finish. */
static void remove_if_abandoned(const char *run_dir)
{
    int lock = is_own(run_dir) ? lock_file(run_dir, LOCK_EX) : -EPERM;
    int daemon_lock = lock < 0 ? -EWOULDBLOCK : lock_file(PATH_OF("%s/lock", run_dir), LOCK_EX);
    if (daemon_lock != -EWOULDBLOCK) {
        mount_points_clear(run_dir, NULL, NULL);
        run_dirs_remove(run_dir);
    }
    unlock_file(daemon_lock);
    unlock_file(lock);
}

int run_dirs_make(struct error_text *why)
{
    glob_t found = find_all();
    for (size_t i = 0; i < found.gl_pathc; i++)
        remove_if_abandoned(found.gl_pathv[i]);
    globfree(&found);

    const char *const places[] = { SHARED_MEMORY, temporary_directory() };
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        struct path_text path = format_path("%s/" RUN_DIR_PREFIX "XXXXXX", places[i]);
        if (mkdtemp(path.text) && lock_file(path.text, LOCK_SH) >= 0) {
            chmod(path.text, RUN_DIR_MODE);
            setenv(RUN_DIR_VARIABLE, path.text, 1);
            return 0;
        }
    }
    return error_set(why, -EACCES, "cannot make a directory in " SHARED_MEMORY " or %s: %s; set %s",
                     places[1], strerror(errno), RUN_DIR_VARIABLE);
}

static bool has_daemon(void)
{
    struct error_text why;
    int err = client_find_daemon(&why);
    return err != -ENOENT && err != -ECONNREFUSED;
}

static void describe(const char *run_dir)
{
    struct error_text why;
    json_t *status = NULL;
    setenv(RUN_DIR_VARIABLE, run_dir, 1);
    client_status(0, STATUS_PATIENCE_MS, &status, &why);
    fprintf(stderr, "  " RUN_DIR_VARIABLE "=%s", SHOW(run_dir));
    size_t i;
    const json_t *mount;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        const json_t *job = json_array_get(json_object_get(mount, "jobs"), 0);
        fprintf(stderr, "  %s <- %s", SHOW_FIELD(mount, "path"), SHOW_FIELD(mount, "source"));
        if (job)
            fprintf(stderr, " (%s)", SHOW_FIELD(job, "name"));
    }
    fputc('\n', stderr);
    json_decref(status);
}

bool run_dirs_choose(void)
{
    if (environment_get(RUN_DIR_VARIABLE) || has_daemon())
        return true;
    glob_t found = find_all();
    char **live = NULL;
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        setenv(RUN_DIR_VARIABLE, found.gl_pathv[i], 1);
        if (is_own(found.gl_pathv[i]) && has_daemon())
            APPEND(live, count) = found.gl_pathv[i];
    }
    if (count == 0) {
        unsetenv(RUN_DIR_VARIABLE);
    } else if (count == 1) {
        setenv(RUN_DIR_VARIABLE, live[0], 1);
        log_info("using the daemon of your `accel run`, in %s", live[0]);
    } else {
        log_error(
            "%zu of your `accel run` jobs have a daemon; put one of these before the command:",
            count);
        for (size_t i = 0; i < count; i++)
            describe(live[i]);
    }
    free(live);
    globfree(&found);
    return count < 2;
}
