#include "preload/write/staged.h"

#include "preload/read/upper.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/report.h"
#include "preload/runtime/scout_hooks.h"

#define ALL_FROZEN UINT64_MAX

enum { NOTED_FLAGS = O_ACCMODE | O_APPEND | O_DSYNC };

static struct slab opens = { .size = ALIGN_UP(sizeof(struct staged), 64) };
static _Atomic unsigned forks;

void staged_note_fork(void)
{
    forks++;
}

static int send(struct staged *staged, struct mutation_call *call)
{
    call->mutation.file = staged->file;
    call->mutation.handle = staged->handle;
    int err = mutation_send(&staged->name, call);
    const struct mutation_result *result = &call->result;
    if (err == 0 && result->piece_max)
        staged->piece_max = result->piece_max;
    if (err < 0 || !result->freed_to)
        return err;
    staged->freed_from = result->freed_from;
    for (uint64_t to = staged->freed_to;
         to < result->freed_to &&
         !atomic_compare_exchange_weak(&staged->freed_to, &to, result->freed_to);)
        continue;
    return 0;
}

int staged_check_range(struct staged *staged, uint64_t start, uint64_t size)
{
    uint64_t to = staged->freed_to, from = staged->freed_from;
    if (start >= to || size <= from - MIN(from, start))
        return 0;
    report_failure(&staged->name,
                   "it has outgrown the disk tier, so its bytes from %ld to %ld have gone to the "
                   "source and cannot be used until it is closed; enlarge the tier",
                   (long)from, (long)to);
    return -EIO;
}

static uint32_t write_history(const struct staged *staged)
{
    return (staged->has_written ? MUTATION_HAS_WRITTEN : 0) |
           (staged->was_refused ? MUTATION_REFUSED : 0);
}

static int close_as(struct staged *staged, uint32_t flags)
{
    flags |= write_history(staged);
    return send(staged,
                &(struct mutation_call){ .mutation = { .op = MUTATION_CLOSE, .flags = flags } });
}

static bool is_owner(const struct staged *staged)
{
    return staged->owner && staged->owner == sys(getpid);
}

int staged_disown(struct staged *staged)
{
    return is_owner(staged) && atomic_exchange(&staged->owner, 0) ? close_as(staged, 0) : 0;
}

int staged_release(struct staged *staged)
{
    if (!staged || atomic_fetch_sub(&staged->description.references, 1) > 1)
        return 0;
    int err = staged_disown(staged);
    scratch_give((char *)staged->name.key);
    slab_give(&opens, staged);
    return err;
}

static int release(struct description *description)
{
    return staged_release((struct staged *)description);
}

/* Closing the last descriptor publishes the file even if a shared mapping keeps it open. */
static int close_descriptor(struct description *description)
{
    struct staged *staged = (struct staged *)description;
    bool stays = --staged->descriptors == 0 && staged->mappings > 0 && is_owner(staged);
    int err = stays ? close_as(staged, MUTATION_STAYS) : 0, last = staged_release(staged);
    return err < 0 ? err : last;
}

static const struct description_ops ops = { .release = release, .close = close_descriptor };

static struct staged *make(struct mount *mount, const char *key, int flags)
{
    struct staged *staged = slab_take(&opens);
    char *copy = staged ? scratch_take() : NULL;
    if (!copy) {
        slab_give(&opens, staged);
        return NULL;
    }
    memcpy(copy, key, strlen(key) + 1);
    /* Another owner may have published the present bytes. Appending leaves those alone, so it needs
     * no copy until the program stops appending. */
    *staged = (struct staged){ .description.ops = &ops,
                               .flags = flags & NOTED_FLAGS,
                               .frozen = flags & O_APPEND ? ALL_FROZEN : 0,
                               .forks = forks,
                               .handle = process_random(),
                               .name = name_of(mount, copy, strlen(copy)) };
    atomic_store_explicit(&staged->description.references, 1, memory_order_release);
    process.has_staged_files = true;
    return staged;
}

struct staged *staged_get(int fd)
{
    return descriptor_is_staged(fd) ? fd_table_hold(fd, FD_STAGED) : NULL;
}

struct staged *staged_with_id(uint64_t file)
{
    EACH_TABLE_FD(fd) {
        struct staged *staged = staged_get(fd);
        if (staged && staged->file == file)
            return staged;
        staged_release(staged);
    }
    return NULL;
}

uint64_t staged_handle_of(uint64_t file)
{
    EACH_TABLE_FD(fd) {
        const struct staged *staged = fd_entry_object(fd_entry(fd), FD_STAGED);
        if (staged && staged->file == file)
            return staged->handle;
    }
    return 0;
}

/* Takes over the caller's reference, unless it fails. */
static int attach(int fd, struct staged *staged)
{
    staged->descriptors++;
    int err = fd_table_set(fd, (uintptr_t)staged | FD_STAGED);
    staged->descriptors -= err < 0;
    if (err >= 0 && is_standard_output(fd) && staged->flags & O_ACCMODE &&
        !atomic_exchange(&staged->is_output, true))
        send(staged, &(struct mutation_call){ .mutation.op = MUTATION_AS_OUTPUT });
    return err;
}

void staged_copy(int fd, int copy)
{
    struct staged *staged = copy < 0 || copy == fd ? NULL : staged_get(fd);
    if (staged && attach(copy, staged) < 0)
        staged_release(staged);
}

static int open_real(const struct staged *staged, const struct mutation_result *result, int flags)
{
    enum { KEPT = O_ACCMODE | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_SYNC };
    SCRATCH_OR_RETURN(path, -ENOMEM);
    overlay_granted_file(&path, process.run_dir, staged->name.mount->id, result->file,
                         result->grantee);
    int fd;
    do /* the daemon may hold a lease on it for a moment */
        fd = (int)sys(openat, AT_FDCWD, path.data, flags & KEPT);
    while (fd == -EINTR || fd == -EAGAIN);
    return fd;
}

/* A vfork child cannot record the file, so it hands it to the program that it is about to exec. */
static int hand_over(struct staged *staged, int fd)
{
    int err =
        mutate(&staged->name, (struct mutation){ MUTATION_INHERIT, .handle = process_random(),
                                                 .parent = staged->handle, .file = staged->file,
                                                 .open_flags = staged->flags });
    staged_release(staged);
    if (err < 0)
        sys_close(fd);
    return err < 0 ? err : fd;
}

int staged_open(const struct name *name, int flags, mode_t mode)
{
    if (process.scout)
        return process.scout->open_scratch(flags);
    struct staged *staged = make(name->mount, name->key, flags);
    if (!staged)
        return -ENOMEM;
    struct mutation_call call = {
        .mutation = { .op = MUTATION_OPEN, .open_flags = flags, .attributes = attr_for_new(mode) }
    };
    int fd = send(staged, &call);
    if (fd == 0) {
        staged->file = call.result.file;
        staged->budget = (int64_t)MIN(call.result.budget, INT64_MAX);
        staged->owner = sys(getpid);
        fd = open_real(staged, &call.result, flags);
    }
    if (fd >= 0 && in_vfork())
        return hand_over(staged, fd);
    int err = fd < 0 ? fd : attach(fd, staged);
    if (err >= 0) {
        counters_add(name->mount, COUNTER_write_opens, 1);
        return fd;
    }
    if (fd >= 0)
        sys_close(fd);
    if (atomic_exchange(&staged->owner, 0))
        close_as(staged, MUTATION_FAILED);
    staged_release(staged);
    return err;
}

void staged_join(struct staged *staged, uint32_t mutation_flags)
{
    struct mutation_call call = {
        .mutation = { .op = MUTATION_JOIN, .flags = mutation_flags, .open_flags = staged->flags },
        .key = (char *)staged->name.key
    };
    if (send(staged, &call) == 0)
        staged->owner = sys(getpid);
    staged->name = name_of(staged->name.mount, call.key, strlen(call.key));
    staged->budget = 0; /* so that the daemon hears of its first write */
    staged->is_shared = true;
}

struct mount *staged_identify(int fd, uint64_t *file, int *flags)
{
    struct xattr_meta meta = { 0 };
    *flags = mounts_are_writable() ? (int)sys(fcntl, fd, F_GETFL) : 0;
    struct mount *mount = *flags > 0 && *flags & O_ACCMODE ? staged_meta_of_fd(fd, &meta) : NULL;
    *file = meta.file;
    return mount;
}

void staged_adopt(int fd, struct mount *mount, uint64_t file, int flags)
{
    struct staged *staged = staged_with_id(file);
    if (staged && !((staged->flags ^ flags) & O_APPEND)) {
        staged->is_shared = true;
    } else {
        staged_release(staged);
        if (!(staged = make(mount, "", flags)))
            return;
        staged->file = file;
        staged->is_output = is_standard_output(fd);
        staged_join(staged, staged->is_output ? MUTATION_IS_OUTPUT : 0);
    }
    if (attach(fd, staged) < 0)
        staged_release(staged);
}

int staged_copy_on_write(struct staged *staged, uint64_t offset, uint32_t mutation_flags)
{
    uint64_t frozen = staged->frozen;
    if (!(staged->flags & O_ACCMODE) || (offset >= frozen && !mutation_flags))
        return 0;
    int err = send(staged, &(struct mutation_call){ .mutation = { .op = MUTATION_COPY_ON_WRITE,
                                                                  .flags = mutation_flags } });
    if (err == 0)
        atomic_compare_exchange_strong(&staged->frozen, &frozen, 0);
    return err;
}

int staged_stop_tracking(int fd)
{
    HELD_STAGED staged = staged_get(fd);
    if (!staged)
        return 0;
    staged->is_shared = staged->has_written = true;
    return staged_check_range(staged, 0, UINT64_MAX) ?: staged_copy_on_write(staged, 0, 0);
}

void staged_note_flags(int fd)
{
    HELD_STAGED staged = staged_get(fd);
    if (staged)
        staged->flags = (int)sys(fcntl, fd, F_GETFL) & NOTED_FLAGS;
}

static bool is_alone(const struct staged *staged)
{
    return staged->forks == forks && !staged->is_shared && !staged->mappings;
}

int staged_prepare_read(int fd, uint64_t size, int64_t offset)
{
    HELD_STAGED staged = staged_get(fd);
    if (!staged || !staged->freed_to || (staged->flags & O_ACCMODE) == O_WRONLY)
        return 0;
    offset = offset == AT_FILE_OFFSET ? sys(lseek, fd, 0, SEEK_CUR) : offset;
    return staged_check_range(staged, (uint64_t)offset, size);
}

/* This notes the mapping before it looks at the guard, and `reserve` does the reverse. */
int staged_before_map(int fd, uint64_t offset)
{
    HELD_STAGED staged = staged_get(fd);
    if (!staged)
        return 0;
    staged->is_mapped = true;
    return staged_check_range(staged, offset, UINT64_MAX);
}

/* An append must stay whole, and each piece with O_DSYNC would be published. */
bool staged_wants_pieces(int fd, uint64_t size)
{
    HELD_STAGED staged = staged_get(fd);
    return staged && staged->piece_max && size > staged->piece_max &&
           !(staged->flags & (O_APPEND | O_DSYNC));
}

static int reserve(struct staged *staged, uint64_t size, uint64_t start)
{
    struct mutation_call call;
    int err;
    do {
        call = (struct mutation_call){ .mutation = { MUTATION_RESERVE, .guarded = staged->freed_to,
                                                     .length = size, .end = start + size } };
        if ((staged->flags & O_ACCMODE) == O_WRONLY || (is_alone(staged) && !staged->is_mapped))
            call.mutation.flags = MUTATION_MAY_SPILL;
        err = send(staged, &call);
    } while (err == 0 && call.result.freed_to > call.mutation.guarded);
    staged->budget =
        err < 0 ? 0 : (int64_t)MIN(call.result.budget - MIN(size, call.result.budget), INT64_MAX);
    return err;
}

int staged_prepare_write(int fd, uint64_t size, int64_t offset)
{
    HELD_STAGED staged = size ? staged_get(fd) : NULL;
    if (!staged)
        return 0;
    size = MIN(size, OBJECT_SIZE_MAX);
    bool appends = staged->flags & O_APPEND;
    bool is_spent = atomic_fetch_sub(&staged->budget, (int64_t)size) < (int64_t)size;
    if (!(staged->flags & O_ACCMODE) ||
        (!is_spent && (appends || (!staged->frozen && !staged->freed_to))))
        return 0;
    struct stat st;
    if (appends)
        offset = sys_fstat(fd, &st) < 0 ? 0 : st.st_size;
    else if (offset < 0)
        offset = sys(lseek, fd, 0, SEEK_CUR);
    uint64_t start = (uint64_t)MAX(offset, 0);
    int err = appends ? 0 : staged_copy_on_write(staged, start, 0);
    if (err == 0 && is_spent)
        err = reserve(staged, size, start);
    return err ?: staged_check_range(staged, start, size);
}

long staged_after_write(int fd, long result)
{
    HELD_STAGED staged = staged_get(fd);
    if (!staged)
        return result;
    if (result > 0)
        counters_add(staged->name.mount, COUNTER_written_bytes, (uint64_t)result);
    if (result >= 0 && !staged->has_written)
        staged->has_written = true;
    if (result == -ENOSPC || result == -EDQUOT || result == -EFBIG || result == -EIO)
        staged->was_refused = true;
    int err = result > 0 && staged->flags & O_DSYNC ? staged_sync(staged) : 0;
    return err < 0 ? err : result;
}

/* Until the daemon has said how much it froze, the whole file counts as frozen. */
static int publish(struct staged *staged, const struct name *name, enum mutation_op op)
{
    struct mutation_call call = { .mutation = { .op = op,
                                                .flags = (is_alone(staged) ? MUTATION_ALONE : 0) |
                                                         write_history(staged),
                                                .file = staged->file,
                                                .handle = staged->handle } };
    bool only_appends = atomic_exchange(&staged->frozen, ALL_FROZEN) == ALL_FROZEN;
    int err = mutation_send(name, &call);
    staged->frozen = err < 0 || only_appends ? ALL_FROZEN : call.result.frozen;
    return err;
}

int staged_sync(struct staged *staged)
{
    return publish(staged, &staged->name, MUTATION_SYNC);
}

int staged_link(const struct name *name, uint64_t file)
{
    HELD_STAGED staged = staged_with_id(file);
    if (!staged)
        return mutate(name, (struct mutation){ MUTATION_LINK, .file = file });
    int err = publish(staged, name, MUTATION_LINK);
    if (err == 0)
        staged->name =
            name_of(name->mount, memcpy((char *)staged->name.key, name->key, name->length + 1),
                    name->length);
    return err;
}
