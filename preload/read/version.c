#include "preload/read/version.h"

#include "preload/fd/inherited_fd.h"
#include "preload/read/data.h"
#include "preload/read/lookup.h"
#include "preload/runtime/client.h"

enum { DEFERRED_SECONDS = 10 };

/* What a call needs of the file. With a size of 0, that is the file's size and no bytes. */
struct need {
    uint64_t offset, size;
};

/* The block that the open fetched is with the daemon, even if no tier had room for it. */
static bool has_first_block(struct file *file)
{
    struct block_location location;
    return file->fetched && (data_locate(file, 0, &location) || location.slot);
}

/* Returns an offset that has to be fetched, or -1. One cached block or piece is enough to show the
 * size, since a program that reads only that must not have to wait. */
static int64_t find_missing(struct file *file, struct need need)
{
    uint64_t size = file->attr.size;
    if (need.size && need.offset < size) {
        uint64_t end = need.offset + MIN(need.size, size - need.offset);
        for (uint64_t offset = need.offset, cached; offset < end; offset += cached)
            if (!(cached = data_cached_at(file, offset))) {
                if (offset >= BLOCK_SIZE || !has_first_block(file))
                    return (int64_t)offset;
                cached = BLOCK_SIZE - offset;
            }
        return -1;
    }
    struct block_location location;
    for (uint64_t block = 0; block < block_count(size); block++)
        if (data_locate(file, block, &location) || location.addr & BLOCK_ADDR_PIECES)
            return -1;
    return size && has_first_block(file) ? -1 : 0;
}

/* Returns 0 also if the call is to go on without an answer. */
static int fetch(struct file *file, uint64_t version, uint64_t offset, struct need need)
{
    char byte;
    struct client_call call = {
        .request = { .op = OP_READ,
                     .object_version = version,
                     .offset = offset,
                     .length = 1,
                     .whole_end = need.offset + need.size },
        .is_optional = !need.size,
        .bytes = &byte,
    };
    int err = metadata_ask(&file->name, &call);
    file->fetched |= err >= 0;
    bool kernel_can_serve = file->name.mount->is_passthrough && err != -ESTALE;
    return err == NO_DAEMON || kernel_can_serve ? 0 : MIN(err, 0);
}

/* The daemon looks a name up again before it says that a version is gone. */
static int look_up_again(const struct name *name, struct found *found)
{
    int err = lookup(name, OP_LOOKUP, found);
    bool may_be_cached =
        err < 0 || !name->mount->is_passthrough || (found->record && found->record->mode);
    return may_be_cached ? err : -ESTALE;
}

/* Sets `attr` to a version that can serve the call. It stays the file's own if that is gone and no
 * other will do, and the call then fails as any later one would. */
static NOINLINE int find_version(struct file *file, struct need need, uint64_t missing,
                                 struct attr *attr)
{
    const struct attr opened = *attr;
    /* A scout has to get as far as the read itself, which names the whole range. */
    if (process.scout)
        return 0;
    if (!need.size && metadata_daemon_is_silent(file->name.mount))
        return 0;
    int err = fetch(file, attr->version, missing, need);
    for (int tries = 0; err == -ESTALE && tries < VERSION_TRIES_MAX; tries++) {
        struct found found;
        int absence = look_up_again(&file->name, &found);
        if (absence == -ENOENT || absence == -ENOTDIR)
            err = -ENOENT;
        if (absence < 0 ||
            !posix_may_take_version(&opened, &found.entry, need.size ? need.offset + need.size : 0))
            break;
        *attr = found.entry.attr;
        uint64_t offset = need.offset < attr->size ? need.offset : 0;
        err = attr->size ? fetch(file, attr->version, offset, need) : 0;
    }
    if (err == -ESTALE || err == -ENOENT)
        *attr = opened;
    return err == -ESTALE ? 0 : err;
}

/* The lock keeps a fork or a signal handler from finding the file half changed. A vfork
 * child has a copy of the file to itself. */
static NOINLINE int take_locked(struct file *file, int fd, const struct attr *attr)
{
    int err = 0;
    bool locks = !in_vfork();
    uint64_t mask = locks ? fd_table_lock() : 0;
    enum version_state state = file->version_state;
    if (state != VERSION_TAKEN &&
        atomic_compare_exchange_strong(&file->version_state, &state, VERSION_CHANGING)) {
        bool is_shared = state == VERSION_SHARED && file->offset == OFFSET_IN_KERNEL;
        uint64_t agreed = is_shared ? inherited_fd_agree(file, fd, attr->version) : attr->version;
        if (agreed != attr->version && agreed != file->attr.version)
            err = -ESTALE;
        else if (agreed != file->attr.version)
            file->attr = *attr;
        file->version_state = err < 0 ? state : VERSION_TAKEN;
    }
    if (locks)
        fd_table_unlock(mask);
    return err;
}

static NOINLINE int take_after_miss(struct file *file, int fd, struct need need, int64_t missing)
{
    /* The copy is whole if no other thread has begun to change the file by its end. */
    struct attr attr = file->attr;
    atomic_thread_fence(memory_order_acquire);
    if (file->version_state == VERSION_CHANGING)
        fd_table_unlock(fd_table_lock());
    if (file_has_version(file))
        return 0;
    uint64_t started_ms = clock_ms();
    int err = missing < 0 ? 0 : find_version(file, need, (uint64_t)missing, &attr);
    if (err < 0 && need.size)
        return file_has_version(file) && err == -ENOENT ? 0 : err;
    /* After a quick failure the read loses little by asking again, and the source may be back. */
    if (err == -ENOENT ||
        (err < 0 && clock_ms() - started_ms >= file->name.mount->timeout_ms / 2)) {
        file->deferred.at = clock_wall();
        file->deferred.error = err;
    }
    return take_locked(file, fd, &attr);
}

static inline int take(struct file *file, int fd, struct need need)
{
    enum version_state state = file->version_state;
    int64_t missing = file->staged.fd ? -1 : find_missing(file, need);
    if (LIKELY(missing < 0 && state <= VERSION_CACHED &&
               atomic_compare_exchange_strong(&file->version_state, &state, VERSION_TAKEN)))
        return 0;
    return take_after_miss(file, fd, need, missing);
}

int version_take_for_range(struct file *file, int fd, int64_t offset, uint64_t size)
{
    int64_t start = offset == AT_CURRENT_OFFSET ? file_seek(file, fd, 0, SEEK_CUR) : offset;
    return start < 0 || size == 0 ? 0 : take(file, fd, (struct need){ (uint64_t)start, size });
}

int version_take_for_size(struct file *file, int fd)
{
    return take(file, fd, (struct need){ 0 });
}

int version_deferred_error(struct file *file, uint64_t offset)
{
    int err = file->deferred.error;
    if (!err || err == -ENOENT)
        return err;
    err = atomic_exchange(&file->deferred.error, 0);
    return offset < BLOCK_SIZE && clock_wall() - file->deferred.at < DEFERRED_SECONDS ? err : 0;
}

int64_t version_seek(struct file *file, int fd, int64_t offset, int whence)
{
    int err = whence == SEEK_SET || whence == SEEK_CUR ? 0 : version_before_size(file, fd);
    return err < 0 ? err : file_seek(file, fd, offset, whence);
}
