#include "preload/core/opening.h"

#include <errno.h>

#include "preload/core/carrier.h"
#include "preload/core/data.h"
#include "preload/core/descriptors.h"
#include "preload/core/tally.h"

/* The kernel's O_LARGEFILE, which F_GETFL shows and libc defines as 0. */
#ifdef __aarch64__
enum { LARGE_FILE = 0400000 };
#else
enum { LARGE_FILE = 0100000 };
#endif

static int check_flags(struct route *route, int flags)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
    bool temporary = (flags & O_TMPFILE) == O_TMPFILE;
    if ((flags & O_CREAT && flags & O_DIRECTORY) || (temporary && !writes))
        return -EINVAL;
    int err = route_find(route);
    if (flags & O_CREAT && (err == -ENOENT || (route->needs_directory && !route->final_dots))) {
        err = route_check_parent(route);
        return err < 0 ? err : route->needs_directory ? -EISDIR : -EROFS;
    }
    if (err < 0)
        return err;
    if (flags & O_CREAT && flags & O_EXCL)
        return -EEXIST;
    if (route->found.entry.kind == ENTRY_DIRECTORY)
        return temporary ? -EROFS : writes || flags & O_CREAT ? -EISDIR : 0;
    return flags & O_DIRECTORY ? -ENOTDIR : writes ? -EROFS : 0;
}

static void count_open(struct file *file)
{
    struct spot spot;
    tally_add(file->name.mount, COUNTER_opens, 1);
    if (!file->fetched && data_locate(file, 0, &spot))
        tally_add(file->name.mount, COUNTER_warm_opens, 1);
}

int open_on_mount(struct route *route, int flags)
{
    if (flags & O_PATH)
        flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    bool plain = !(flags & (O_ACCMODE | O_TRUNC | O_CREAT | O_DIRECTORY | O_PATH));
    int err = !plain                    ? check_flags(route, flags)
              : route->found.entry.kind ? 0
                                        : route_look_up(route, OP_OPEN);
    if (err < 0)
        return err;
    int kept = flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC);
    struct file *file =
        file_new(&route->name, &route->found, flags & O_PATH ? kept : kept | LARGE_FILE);
    if (!file)
        return -ENOMEM;
    if (file_check_readable(file) == 0)
        count_open(file);
    return descriptor_open(file, flags & O_CLOEXEC);
}

bool opened_a_stand_in(int fd, int flags)
{
    return flags & O_DIRECTORY ? mount_shadowing(fd) != NULL
                               : UNLIKELY(carriers_exist) && carrier_was_reopened(fd);
}
