/* ipc/layout.h: where things are in the run directory. MOUNT and DATASET are ids in 16 hex digits.
 * They are the same for a mount that shares its dataset with no other.
 *
 *   lock                     held by the daemon
 *   table                    the mounts (ipc/table.h); anyone may read it
 *   control                  the socket for commands, for the daemon's user alone
 *   links/                   a link to the upper tree of each writable mount (ipc/overlay.h)
 *   mounts/DATASET/          has the owner and mode of the mount's `access`, as each such one does
 *     index                  names, and where their bytes are (ipc/index.h)
 *   mounts/MOUNT/
 *     socket                 for misses (ipc/message.h)
 *     locks, record-locks    stand in for the mount's files under flock and fcntl
 *     clients/               a counter file for each client (ipc/counters.h)
 *     writers/socket         for changes (ipc/mutation.h); open to those whom `access` lets write
 *   tiers/N/DATASET/arena    cached bytes (ipc/arena.h); N is 0 for memory, else a link to a disk
 *   tiers/1/MOUNT/
 *     .accel-code.MOUNT/     real copies of files, in the mount's own layout
 *   tiers/1/writes/MOUNT/    what was written to the mount (ipc/overlay.h)
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

#define RUN_DIR_VARIABLE "ACCEL_DIR"
#define RUN_DIR_DEFAULT "/dev/shm/accel"

/* Unlikely enough that the library takes any path that holds it for a path in the mount. */
#define CODE_DIR_PREFIX ".accel-code."

#define RUN_DIR_LINK "run" /* in a private disk tier: to the run directory of its daemon */
#define WRITES_DIR "writes"
#define LOCAL_MARK "local" /* a file in writes/ID/, if that mount has `write: local` */

/* For a working directory on a mount, the kernel has a deleted one whose path holds this text, 16
 * random hex digits, and then the true path (preload/path/cwd.h). */
#define CWD_MARKER "/.accel-cwd."
#define DELETED_SUFFIX " (deleted)"

enum {
    TIERS_MAX = 16,
    CODE_TIER = 1, /* the first disk: /dev/shm is often noexec */
    STAGING_TIER = 1,
};

/* For the daemon and the command; the library cannot rely on getenv. */
const char *layout_run_dir(void);

/* Each adds a path to `text`. */
void layout_mount_file(struct text *text, const char *run_dir, uint64_t mount, const char *name);
void layout_tier_file(struct text *text, const char *run_dir, unsigned tier, uint64_t mount,
                      const char *name);
void layout_code_dir(struct text *text, const char *run_dir, uint64_t mount); /* on CODE_TIER */

/* The code directory that only one user of a mount can enter. It is in a directory with this id. */
uint64_t layout_user_id(uint64_t mount, uint32_t user);
void layout_user_code_dir(struct text *text, const char *run_dir, uint64_t mount, uint32_t user);

/* What follows CWD_MARKER and its digits in the text of /proc/PID/cwd; or NULL. */
const char *layout_cwd_marked(const char *link);

/* A real copy carries its object's version in the nanoseconds of its mtime. */
static inline long layout_copy_stamp(uint64_t version)
{
    return (long)(version % 1000000000);
}

/* A program that defines this symbol is left alone by the library. The daemon does, so that it
 * reaches the real file:// sources even when LD_PRELOAD is exported. */
extern const bool accel_leave_alone;
