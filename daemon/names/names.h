/* daemon/names/names.h: keeps a mount's index in step with its source. Loop thread only.
 * Questions about one key share one request. `waiter` may be NULL, for background work. */
#pragma once

#include <uthash.h>

#include "daemon/names/catalog.h"
#include "daemon/names/waiter.h"

struct names {
    struct catalog catalog;
    struct ufs *ufs;
    const char *mount_path;
    uint32_t ttl;
    bool closing; /* set before ufs_close: nothing more may be asked */
    struct lookup *lookups;
    struct scan *scans;
    unsigned warnings;

    uv_loop_t *loop; /* the rest is for the saved copy */
    uv_work_t save;
    int save_fd; /* -1 unless a save is running */
    int64_t save_result;
    uint64_t saved_state, save_after, compact_after;
};

/* The caller fills in ufs, mount_path, ttl and loop, and keeps `index_path`. */
int names_open(struct names *names, const char *index_path, struct volume *volume,
               struct problem *why);
void names_tick(struct names *names);
bool names_is_idle(const struct names *names);
/* Once idle. With `keep`, clients go on using the index, and it is saved; else it is retired. */
void names_close(struct names *names, bool keep);

static inline struct answer names_answer(const struct names *names, const char *key)
{
    size_t length = strlen(key);
    return index_resolve(&names->catalog.ix, key, length, index_hash(key, length));
}

/* Takes one step towards a fresh answer for the key, by the cheapest means. */
void names_refresh(struct names *names, const char *key, struct waiter *waiter);

/* Asks the source about this key alone. */
void names_look_up(struct names *names, const char *key, struct waiter *waiter);

/* Lists a directory that the index has. */
void names_list(struct names *names, const char *key, struct waiter *waiter);

/* The same, but a listing that is already under way is too old to count. */
void names_list_anew(struct names *names, const char *key, struct waiter *waiter);

/* Renews, in the background, what a client says is in use and about to expire (ipc/counters.h). */
void names_renew(struct names *names, uint64_t token);

/* Records that a key exists, and so every directory above it. Returns 0 or a negative errno, with
 * the reason in *why. */
int names_learn(struct names *names, const char *key, const struct ufs_attr *attr, uint32_t checked,
                uint8_t flags, struct problem *why);

/* catalog_make_room, with a reason for the user. */
int names_make_room(struct names *names, uint64_t records, uint64_t bytes, struct problem *why);
