#include "preload/read/watches.h"

#include <sys/inotify.h>

#include "ipc/watch.h"
#include "preload/runtime/client.h"

/* As on NFS, changes at the source raise no event. The watch is on a file that never moves. */
static long watch_nothing(int inotify, const struct mount *mount)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    layout_mount_file(&path, process.run_dir, mount->id, "locks");
    return sys(inotify_add_watch, inotify, path.data, IN_MOVE_SELF);
}

/* A mapping holds the lock, so the host cannot close it. It lasts as long as the process. */
static int keep_replica(struct mount *mount, struct text *path)
{
    uint64_t replica = index_hash(path->data, path->length);
    if (mount->replica == replica)
        return 0;
    size_t length = path->length;
    text_add(path, WATCH_LOCK);
    TEMP_FD fd = temp_open(path->data, O_RDONLY, 0);
    text_cut(path, length);
    int err = fd < 0 ? fd : sys_lock_range(fd, F_OFD_SETLK, F_RDLCK, 0, 1);
    if (err < 0 || !sys_map(process.page_size, PROT_NONE, MAP_SHARED, fd))
        return err < 0 ? err : -ENOMEM;
    mount->replica = replica;
    return 0;
}

long watch_add(int inotify, const struct name *name, uint32_t events)
{
    struct mount *mount = name->mount;
    if (!mount->is_writable || process.scout)
        return watch_nothing(inotify, mount);
    SCRATCH_OR_RETURN(path, -ENOMEM);
    layout_mount_file(&path, process.run_dir, mount->id, WATCHES_DIR "/");
    if (path.length + NAME_MAX >= PATH_MAX)
        return -ENAMETOOLONG;
    struct client_call call = { .request = { .op = OP_WATCH, .length = NAME_MAX },
                                .bytes = path.data + path.length };
    int64_t size = client_call(name, &call);
    if (size < 0)
        return size;
    path.length += (size_t)size;
    text_add(&path, "/");
    int err = keep_replica(mount, &path);
    text_add(&path, WATCH_TREE "/");
    text_add(&path, name->key);
    return err < 0 || path.overflow ? err ?: -ENAMETOOLONG
                                    : sys(inotify_add_watch, inotify, path.data, events);
}
