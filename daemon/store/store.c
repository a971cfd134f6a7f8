/* daemon/store/store.c: opens the tiers and chooses their sizes. */
#include <ftw.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/units.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/private_disk.h"
#include "daemon/store/space.h"
#include "daemon/store/trim.h"

#define PRIVATE_DISK_MAX (100 * GiB)
#define LEFT_FOR_OTHERS_MAX (2 * GiB) /* DataLoader passes its batches through /dev/shm */

enum { COLLAPSING_THREADS_MAX = 8 };

uint64_t store_footprint(uint64_t file_size)
{
    uint64_t tail = file_size % BLOCK_SIZE;
    if (tail == 0)
        return file_size;
    uint32_t step = (uint32_t)ALIGN_UP(tail, BLOCK_ALIGNMENT), in_one_extent = BLOCK_SIZE / step;
    return file_size - tail + closed_extent_size(in_one_extent * step) / in_one_extent;
}

static uint64_t counted_bytes;

static int count_entry(const char *path UNUSED, const struct stat *st, int type,
                       struct FTW *where UNUSED)
{
    counted_bytes += type == FTW_F ? (uint64_t)st->st_blocks * 512 : 0;
    return 0;
}

/* What the tier could grow to: the free space, and what it holds already. */
static uint64_t available_at(const char *path)
{
    struct statvfs fs;
    counted_bytes = 0;
    nftw(PATH_OF("%s/", path), count_entry, 16, FTW_PHYS | FTW_MOUNT);
    return counted_bytes + (statvfs(path, &fs) == 0 ? (uint64_t)fs.f_bavail * fs.f_frsize : 0);
}

static uint64_t size_memory(const struct store *store, uint64_t asked)
{
    uint64_t available = available_at(store->run_dir);
    if (asked == SIZE_AUTO) {
        uint64_t ram = uv_get_total_memory(), limit = uv_get_constrained_memory();
        uint64_t size = MIN(available / 2, (limit && limit < ram ? limit : ram) / 4);
        log_info("picked a memory tier of %s in %s; set cache.memory to change it", SIZE_TEXT(size),
                 store->run_dir);
        return size;
    }
    uint64_t room = available - MIN(available / 2, LEFT_FOR_OTHERS_MAX);
    if (asked > room)
        log_warning("the memory tier shrinks from %s to %s: %s has only %s, and programs need some "
                    "of it too; enlarge it (docker run --shm-size), or add cache.disks",
                    SIZE_TEXT(asked), SIZE_TEXT(room), store->run_dir, SIZE_TEXT(available));
    return MIN(asked, room);
}

/* After the start-up the disk is not asked, and the tier's own count of what it holds is used. */
static uint64_t size_disk(const struct tier *tier, uint64_t asked)
{
    uint64_t available = tier->runs_inline ? available_at(tier->path)
                                           : tier->disk_free + tier->extent_bytes + tier->overhead;
    uint64_t room = available / 20 * 19;
    if (asked > room)
        log_warning("the disk tier %s shrinks from %s to %s, which is what its disk has room for",
                    tier->path, SIZE_TEXT(asked), SIZE_TEXT(room));
    return MIN(asked, room);
}

void store_apply_policy(struct store *store, const struct policy *policy)
{
    store->eviction = policy->eviction;
    store->tiers[0].size = size_memory(store, policy->memory);
    for (size_t i = 0; i < policy->disk_count; i++)
        store->tiers[i + 1].size = size_disk(&store->tiers[i + 1], policy->disks[i].size);
    space_trim(store);
}

/* A container with a read-only root may have no place to write but /dev/shm. */
static bool lacks_disk(void)
{
    const char *chosen = getenv("TMPDIR");
    return (!chosen || !*chosen) && access(temporary_directory(), W_OK | X_OK) < 0;
}

static bool wants_private_cache(const struct policy *policy)
{
    return policy->disk_count == 0 && policy->memory == SIZE_AUTO && !lacks_disk();
}

int store_check_policy(const struct store *store, const struct policy *policy,
                       struct error_text *why)
{
    const struct tier *first = &store->tiers[1];
    bool same = first->is_private
                    ? policy->disk_count == 0 && first->holds_blocks == wants_private_cache(policy)
                    : policy->disk_count + 1 == store->tier_count;
    for (size_t i = 0; same && i < policy->disk_count; i++)
        same = strcmp(policy->disks[i].path, store->tiers[i + 1].path) == 0;
    return same ? 0
                : error_set(why, -EINVAL,
                            "cache: the set of tiers cannot change while the daemon "
                            "runs, only their sizes; restart it, which running jobs survive");
}

/* `lock` is the result of claiming the directory, and may be an error. */
static int add_disk(struct store *store, const char *path, int lock, struct error_text *why)
{
    if (lock < 0)
        return lock;
    unsigned number = store->tier_count++;
    store->tiers[number] = (struct tier){
        .number = number, .path = xstrdup(path), .lock = lock, .holds_blocks = true
    };
    struct path_text link = format_path("%s/tiers/%u", store->run_dir, number);
    if (strcmp(link_target(link.text).text, path) == 0)
        return 0; /* running programs find their staged files through it */
    if (unlink(link.text) < 0 && errno == EISDIR) /* a bind mount that a container's spec made */
        return 0;
    if (symlink(path, link.text) < 0)
        return error_set(why, -errno, "cannot create %s: %s; check the space in %s", link.text,
                         strerror(errno), store->run_dir);
    return 0;
}

static int add_private_disk(struct store *store, const struct policy *policy,
                            struct error_text *why)
{
    bool holds_blocks = wants_private_cache(policy);
    bool in_memory = lacks_disk();
    if (in_memory)
        log_warning("cannot write in %s, so only memory caches, and staged files go to /dev/shm; "
                    "mount a volume there, or set TMPDIR or cache.disks",
                    temporary_directory());
    struct path_text path;
    int lock = private_disk_claim(in_memory ? "/dev/shm" : temporary_directory(), store->run_dir,
                                  policy, &store->hooks, &path, why);
    int err = add_disk(store, path.text, lock, why);
    if (err < 0)
        return err;
    struct tier *tier = &store->tiers[1];
    tier->is_private = true;
    tier->holds_blocks = holds_blocks;
    tier->size = MIN(available_at(path.text) / 2, PRIVATE_DISK_MAX);
    if (holds_blocks)
        log_info(
            "picked a disk tier of %s in %s, until this daemon stops; set cache.disks to keep one",
            SIZE_TEXT(tier->size), path.text);
    return 0;
}

static int add_tiers(struct store *store, const struct policy *policy, struct error_text *why)
{
    store->tiers[0] = (struct tier){ .path = xformat("%s/tiers/0", store->run_dir),
                                     .lock = -1,
                                     .holds_blocks = true };
    store->tier_count = 1;
    int err = make_directories(store->tiers[0].path, 0755);
    if (err < 0)
        return error_set(why, err, "cannot create %s: %s; check its permissions and free space",
                         store->tiers[0].path, strerror(-err));
    for (size_t i = 0; err == 0 && i < policy->disk_count; i++) {
        const char *path = policy->disks[i].path;
        err = add_disk(store, path, access_dir_claim(path, "the disk tier", why), why);
    }
    if (policy->disk_count == 0)
        err = add_private_disk(store, policy, why);
    return err;
}

int store_open(uv_loop_t *loop, const char *run_dir, const struct policy *policy,
               struct store_hooks hooks, struct store **out, struct error_text *why)
{
    struct store *store = NEW(struct store);
    const char *huge = getenv("ACCEL_HUGE_PAGES");
    store->run_dir = xstrdup(run_dir);
    store->run_lock = open(PATH_OF("%s/lock", run_dir), O_PATH | O_CLOEXEC);
    store->hooks = hooks;
    store->collapsers =
        thread_pool_open(loop, MIN(MAX(uv_available_parallelism(), 2), COLLAPSING_THREADS_MAX));
    store->huge_pages = !huge || strcmp(huge, "0") != 0;
    int err = add_tiers(store, policy, why);
    if (err < 0) {
        store_close(store);
        return err;
    }
    FOR_EACH_TIER(store, tier)
        tier_start(tier, loop);
    store_apply_policy(store, policy);
    *out = store;
    return 0;
}

struct thread_pool *store_threads(const struct store *store, unsigned tier)
{
    return store->tiers[tier].threads;
}

void store_close(struct store *store)
{
    FOR_EACH_TIER(store, tier) {
        tier_stop(tier);
        if (tier->is_private)
            private_disk_remove(tier->path);
        if (tier->lock >= 0)
            close(tier->lock);
        free(tier->path);
    }
    thread_pool_close(store->collapsers);
    struct quota *quota, *next;
    LL_FOREACH_SAFE(store->quotas, quota, next) {
        free(quota->name);
        free(quota);
    }
    if (store->run_lock >= 0)
        close(store->run_lock);
    free(store->extents);
    free(store->run_dir);
    free(store);
}

void store_begin_serving(struct store *store)
{
    FOR_EACH_TIER(store, tier)
        tier->runs_inline = tier->number == 0;
}

bool store_tier_is_stalled(const struct store *store, unsigned tier)
{
    return store->tiers[tier].is_stalled;
}

struct quota *store_quota(struct store *store, const char *name, uint64_t limit)
{
    struct quota *quota = store->quotas;
    while (quota && strcmp(quota->name, name) != 0)
        quota = quota->next;
    if (!quota) {
        quota = NEW(struct quota);
        quota->name = xstrdup(name);
        LL_PREPEND(store->quotas, quota);
    }
    quota->limit = limit;
    return quota;
}

uint64_t quota_limit(const struct quota *quota)
{
    return quota->limit;
}

uint64_t store_evictions(const struct store *store)
{
    return store->evictions;
}

bool store_report_tier(const struct store *store, unsigned number, struct tier_report *report)
{
    if (number >= store->tier_count)
        return false;
    const struct tier *tier = &store->tiers[number];
    *report = (struct tier_report){
        .path = number ? tier->path : store->run_dir,
        .is_memory = number == 0,
        .holds_blocks = tier->holds_blocks,
        .size = tier->size,
        .used = tier->extent_bytes + tier->slack_bytes + tier->overhead,
        .huge_bytes = tier->huge_count * BLOCK_SIZE,
    };
    return true;
}

void store_close_fd(struct store *store, unsigned tier, int fd)
{
    tier_close_fd(&store->tiers[tier], fd);
}
