/* preload/core/view.h: this process's mappings of a mount's index and arenas. */
#pragma once

#include "preload/core/hidden.h"
#include "preload/core/mounts.h"

struct view {
    struct index ix;
    uint64_t id, epoch;
};

struct arena_view {
    const struct arena_header *header;
    uint64_t id;
    struct hidden file;
    const char *_Atomic *_Atomic windows; /* window.h; NULL until one is opened */
};

/* Maps the index that is in place now, unless `seen` has been replaced already. Errors: -EACCES,
 * the mount's access denies this user. -EAGAIN, there is no live index: ask the daemon. */
int view_renew(struct mount *mount, struct view *seen);

/* NULL if there is no live index, and then *error says why. */
static inline struct view *view_of(struct mount *mount, int *error)
{
    struct view *view = atomic_load_explicit(&mount->view, memory_order_acquire);
    if (LIKELY(view && index_is_live(&view->ix)))
        return view;
    *error = view_renew(mount, view);
    return *error < 0 ? NULL : mount->view;
}

struct arena_view *arena_view_renew(struct mount *mount, unsigned tier, uint64_t id);

/* The arena that the view's places on a tier refer to; NULL if this process cannot reach it. */
static inline struct arena_view *arena_view_of(struct mount *mount, const struct view *view,
                                               unsigned tier)
{
    struct arena_view *arena = atomic_load_explicit(&mount->arenas[tier], memory_order_acquire);
    uint64_t id = view->ix.header->arena_ids[tier];
    return LIKELY(arena && arena->id == id && arena->file.fd) ? arena
                                                              : arena_view_renew(mount, tier, id);
}

bool is_arena(int fd, uint64_t id);

/* Lets go of a mapped file that other threads may still be reading, by mapping zeros over it. */
void abandon_mapping(const void *address, size_t size, int protection);
