#include "preload/read/upper_filter.h"

#include "preload/runtime/view.h"

/* One that is replaced turns into zeros, so a thread that still reads it finds it not valid. */
struct filter_view {
    const struct upper_filter *filter;
    const _Atomic uint64_t *tree_epoch;
    struct internal_fd tree;
};

static struct slab views = { .size = 64 };

static bool is_valid(const struct filter_view *view, uint64_t epoch)
{
    return view && atomic_load_explicit(&view->filter->epoch, memory_order_acquire) == epoch &&
           atomic_load_explicit(view->tree_epoch, memory_order_acquire) == epoch;
}

/* Closes `fd`. Reading past the end of a file that is too short would raise SIGBUS. */
static void *map_whole(int fd, size_t size)
{
    bool is_whole = fd >= 0 && sys(lseek, fd, 0, SEEK_END) == (long)size;
    void *base = is_whole ? sys_map(size, PROT_READ, MAP_SHARED, fd) : NULL;
    temp_close(fd);
    return base;
}

static void map_files(const struct mount *mount, struct filter_view *view)
{
    *view = (struct filter_view){ 0 };
    SCRATCH_OR_RETURN(path);
    overlay_file(&path, process.run_dir, mount->id, UPPER_EPOCH_NAME);
    view->filter =
        map_whole(mount_open_file(mount, UPPER_FILTER_NAME, O_RDONLY, 0), sizeof *view->filter);
    if (view->filter)
        view->tree_epoch = map_whole(temp_open(path.data, O_RDONLY, 0), sizeof *view->tree_epoch);
}

/* After a failure it rests until the next second, so a missing filter adds no call to a lookup. */
static NOINLINE void renew(struct mount *mount, struct filter_view *seen, uint64_t epoch)
{
    uint64_t attempt = epoch + clock_wall();
    struct filter_view *view =
        in_vfork() || mount->filter_failure == attempt ? NULL : slab_take(&views);
    if (!view)
        return;
    map_files(mount, view);
    if (!view->tree_epoch || !is_valid(view, epoch)) {
        mount->filter_failure = attempt;
    } else if (atomic_compare_exchange_strong(&mount->filter, &seen, view)) {
        if (!seen)
            return;
        /* The epoch goes first, so that nobody believes a filter that is partly zeros. */
        abandon_mapping(seen->tree_epoch, sizeof *seen->tree_epoch, PROT_READ);
        abandon_mapping(seen->filter, sizeof *seen->filter, PROT_READ);
        internal_fd_close(&seen->tree);
        return;
    }
    if (view->filter)
        sys(munmap, view->filter, sizeof *view->filter);
    if (view->tree_epoch)
        sys(munmap, view->tree_epoch, sizeof *view->tree_epoch);
    slab_give(&views, view);
}

static inline struct filter_view *valid_view_of(struct mount *mount, uint64_t *epoch)
{
    int err;
    const struct view *index = view_of(mount, &err);
    if (!index)
        return NULL;
    *epoch = index->epoch;
    struct filter_view *view = atomic_load_explicit(&mount->filter, memory_order_acquire);
    if (LIKELY(is_valid(view, *epoch)))
        return view;
    renew(mount, view, *epoch);
    view = mount->filter;
    return is_valid(view, *epoch) ? view : NULL;
}

enum upper_answer upper_ask_filter(const struct name *name)
{
    uint64_t epoch;
    const struct filter_view *view = valid_view_of(name->mount, &epoch);
    if (!view)
        return UPPER_MAY_HAVE;
    enum upper_answer answer = upper_filter_ask(view->filter, name->key, name->length, name->hash);
    return is_valid(view, epoch) ? answer : UPPER_MAY_HAVE;
}

bool upper_may_be_unsearchable(struct mount *mount)
{
    uint64_t epoch;
    const struct filter_view *view = valid_view_of(mount, &epoch);
    return view && view->filter->unsearchable;
}

static int open_tree(const struct mount *mount, struct filter_view *view)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    overlay_upper_tree(&path, process.run_dir, mount->id);
    return internal_fd_keep(&view->tree, sys_open(path.data, O_PATH | O_DIRECTORY, 0));
}

/* The descriptor is as good as the filter, since only a new writer makes a new tree. */
bool upper_surely_lacks(const struct name *name)
{
    uint64_t epoch;
    struct filter_view *view = in_vfork() ? NULL : valid_view_of(name->mount, &epoch);
    if (!view)
        return false;
    int fd = view->tree.fd;
    if (!fd && (fd = open_tree(name->mount, view)) < 0)
        return false;
    struct stat unused;
    long err = sys(newfstatat, fd, name->key, &unused, AT_SYMLINK_NOFOLLOW);
    if (err == -EBADF)
        internal_fd_lost(&view->tree, fd);
    return err == -ENOENT && view->tree.fd == fd && is_valid(view, epoch);
}
