#include "daemon/vfs/fill_steps.h"

#include "base/units.h"
#include "daemon/metadata/manifest.h"
#include "daemon/metadata/outage.h"
#include "daemon/store/copies.h"
#include "daemon/vfs/known.h"

#define EAGER_BYTES_MAX (128 * MiB) /* about what one connection fetches in EAGER_SECONDS */

enum {
    EAGER_SECONDS = 2,
    STEPS_MAX = 1024,
    MAPPING_HOLD_MS = 2000,      /* from the result until the client has its lock */
    MAPPING_ROOM_WAIT_MS = 2500, /* longer than any hold, so that only a real lack of room fails */
};

static struct fetch_request fetch_request_of(const struct fill *fill)
{
    return (struct fetch_request){ fill->key, fill->call.job, .group_length = GROUP_OF_JOB };
}

static struct record *cached_version(const struct fill *fill)
{
    return fetch_record(fill->half->fetcher, fill->key, fill->request.version);
}

static int find_entry(struct fill *fill, struct record **record)
{
    int err = revalidate_entry(&fill->revalidation, fill->half->metadata, fill->key, &fill->waiter,
                               record);
    if (err == 0)
        fill->result.attr = record_attr(*record);
    return err;
}

static int ask_source(struct fill *fill)
{
    revalidation_step(&fill->revalidation);
    metadata_look_up(fill->half->metadata, fill->key, &fill->waiter);
    return -EINPROGRESS;
}

/* The index may have forgotten an open file, or be an older copy, so the source is asked before the
 * version counts as gone. */
static int find_version(struct fill *fill, struct record **file)
{
    if ((*file = cached_version(fill))) {
        fill->result.attr = record_attr(*file);
        return 0;
    }
    bool is_gone = fill->revalidation.steps > 0 || !fill->key[0] ||
                   metadata_has_manifest(fill->half->metadata);
    return is_gone ? -ESTALE : ask_source(fill);
}

/* This also cuts the range at the end of the file. */
static int find_range(struct fill *fill, struct record **file)
{
    struct vfs_fill *request = &fill->request;
    int err = find_version(fill, file);
    if (err < 0)
        return err;
    if (request->length == 0 || request->length > REQUEST_RANGE_MAX ||
        request->offset >= (*file)->size)
        return error_set(&fill->why, -EINVAL, "the range is empty, too long or past the end");
    request->length = MIN(request->length, (*file)->size - request->offset);
    return 0;
}

static int fill_entry(struct fill *fill)
{
    struct record *record;
    int err = find_entry(fill, &record);
    bool may_be_directory = err == 0 && record->flags & RECORD_UNLISTED;
    return may_be_directory && fill->steps == 0 ? ask_source(fill) : err;
}

static int fill_object(struct fill *fill)
{
    struct record *record;
    return find_entry(fill, &record);
}

static void tell_prefetch(struct fill *fill, struct record *file, uint64_t offset, uint64_t length)
{
    struct prefetcher *prefetcher = fill->half->prefetcher;
    struct fetch_request request = fetch_request_of(fill);
    if (fill->has_told_prefetch)
        return;
    if (fill->request.kind == VFS_FILL_MAPPING)
        prefetch_note_mapping(prefetcher, &request, file, offset, length);
    else if (fill->request.is_exact)
        prefetch_note_exact_miss(prefetcher, &request, file, offset);
    else
        prefetch_note_miss(prefetcher, &request, file, fill->block, offset, length);
    fill->has_told_prefetch = true;
}

static int fill_open(struct fill *fill)
{
    if (fill->steps == 0 && metadata_answer(fill->half->metadata, fill->key).error == -EAGAIN) {
        struct fetch_request request = fetch_request_of(fill);
        revalidation_step(&fill->revalidation);
        fetch_unknown(fill->half->fetcher, &request, &fill->waiter);
        fill->result.has_fetched = true;
        return -EINPROGRESS;
    }
    struct record *record;
    int err = find_entry(fill, &record);
    if (err < 0 || record->kind != ENTRY_FILE)
        fill->result.has_fetched = false;
    else if (fill->result.has_fetched && record->size > 0)
        tell_prefetch(fill, record, 0, 0);
    return err;
}

static int fill_listing(struct fill *fill)
{
    struct listing *listing;
    fill->result.attr.kind = ENTRY_DIRECTORY;
    return revalidate_listing(&fill->revalidation, fill->half->metadata, fill->key, &fill->waiter,
                              &listing);
}

/* The overlay may know of a version that the index has yet to learn. */
static int fill_link(struct fill *fill)
{
    struct answer known = metadata_answer(fill->half->metadata, fill->key);
    bool is_behind = known.error < 0 || known.record->version != fill->request.version;
    if (is_behind && fill->revalidation.steps == 0 && !metadata_has_manifest(fill->half->metadata))
        return ask_source(fill);
    struct record *record;
    int err = revalidate_link(&fill->revalidation, fill->half->metadata, fill->key, &fill->waiter,
                              &record);
    if (err == 0)
        fill->result.attr = record_attr(record);
    return err;
}

static int fill_directory_time(struct fill *fill)
{
    return revalidate_directory_time(&fill->revalidation, fill->half->metadata, fill->key,
                                     &fill->waiter);
}

static bool take_bytes_from_heap(struct fill *fill)
{
    const struct vfs_fill *request = &fill->request;
    uint64_t size = MIN(request->length, request->data_max ? request->data_max() : SIZE_MAX);
    fill->result.data = size ? fetch_bytes(fill->half->fetcher, fill->key, request->version,
                                           fill->block, request->offset, &size)
                             : NULL;
    fill->result.size = fill->result.data ? size : 0;
    return fill->result.data != NULL;
}

static int fill_range(struct fill *fill)
{
    /* Bytes of the right version will do, even if it has been replaced since they were fetched. */
    if (!cached_version(fill) && take_bytes_from_heap(fill))
        return 0;
    struct record *file;
    int err = find_range(fill, &file);
    if (err < 0)
        return err;
    struct fetcher *fetcher = fill->half->fetcher;
    struct fetch_request request = fetch_request_of(fill);
    uint64_t offset = fill->request.offset;
    uint64_t end = MIN(MIN(fill->request.mapping_end, file->size), offset + REQUEST_RANGE_MAX);
    uint64_t length = MAX(offset + fill->request.length, end) - offset;
    uint64_t block = fill->block =
        fill->request.is_exact
            ? offset / BLOCK_SIZE
            : prefetch_block_for_read(fill->half->prefetcher, fill->key, file, offset, length);
    request.as_bytes = fill->request.kind == VFS_FILL_BYTES;
    err = fetch_block(fetcher, &request, file, block, &fill->waiter);
    if (err == 0 &&
        (request.as_bytes || !(fetch_block_addr(fetcher, file, block) & BLOCK_ADDR_READY)))
        take_bytes_from_heap(fill);
    tell_prefetch(fill, file, offset, length);
    fill->result.has_fetched |= err < 0;
    return err;
}

/* The next range of the mapping is fetched too, so that the link stays busy between two fills. */
static uint64_t end_of_blocks_to_fetch(const struct fill *fill, const struct record *file)
{
    uint64_t end = fill->request.offset + fill->request.length;
    end = MAX(end, MIN(end + REQUEST_RANGE_MAX, fill->request.mapping_end));
    return block_count(MIN(end, file->size));
}

static void hold_range(struct fill *fill, struct record *file)
{
    const struct vfs_fill *request = &fill->request;
    uint64_t cached = request->offset - MIN(request->mapping_start, request->offset);
    for (uint64_t block = request->offset / BLOCK_SIZE; block < end_of_blocks_to_fetch(fill, file);
         block++) {
        uint64_t addr = fetch_block_addr(fill->half->fetcher, file, block);
        if (!block_addr_is_cached(addr))
            continue;
        volume_hold(metadata_volume(fill->half->metadata), addr, MAPPING_HOLD_MS);
        cached += block_length(file->size, block);
    }
    fill->cached_bytes = MIN(cached, request->mapping_end - request->mapping_start);
    if (fill->call.progress)
        fill->call.progress(fill->call.context, fill->cached_bytes);
}

void fill_renew_holds(struct fill *fill)
{
    struct record *file = fill->request.kind == VFS_FILL_MAPPING ? cached_version(fill) : NULL;
    if (file)
        hold_range(fill, file);
}

static int wait_for_room(struct fill *fill, uint64_t needed, uint64_t capacity)
{
    uint64_t now = clock_ms();
    if (!fill->no_room_since)
        fill->no_room_since = now;
    fill->waits_for_room = now - fill->no_room_since < MAPPING_ROOM_WAIT_MS;
    if (fill->waits_for_room)
        return -EINPROGRESS;
    return error_set(&fill->why, -ENOMEM,
                     "mapping it needs %s of cache, and pins, quotas and other mappings leave "
                     "less of the %s; enlarge the cache, or release some of them",
                     SIZE_TEXT(needed), SIZE_TEXT(capacity));
}

static bool is_quick_to_fetch(const struct fill *fill, struct record *file)
{
    uint64_t rate = fill->vfs->policy->bandwidth, missing = 0;
    uint64_t most = rate ? MIN(EAGER_BYTES_MAX, EAGER_SECONDS * rate) : EAGER_BYTES_MAX;
    uint64_t end = block_count(MIN(fill->request.mapping_end, file->size));
    for (uint64_t block = fill->request.offset / BLOCK_SIZE; block < end && missing <= most;
         block++)
        if (!block_addr_is_cached(fetch_block_addr(fill->half->fetcher, file, block)))
            missing += block_length(file->size, block);
    return missing <= most;
}

/* A process reads ahead by itself in a mapping that fits. */
static int have_it_page(struct fill *fill, const struct record *file, uint64_t needed,
                        uint64_t room)
{
    if (needed <= room)
        prefetch_stop_readahead(fill->half->prefetcher, fill->call.job, file);
    if (fill->call.progress)
        fill->call.progress(fill->call.context, room);
    fill->result.should_page = true;
    return 0;
}

static int fill_mapping(struct fill *fill)
{
    const struct vfs_fill *range = &fill->request;
    struct record *file;
    int err = find_range(fill, &file);
    if (err < 0)
        return err;
    uint64_t needed =
        MIN(MAX(range->mapping_end - range->mapping_start, range->length), file->size);
    uint64_t capacity = store_capacity(volume_store(metadata_volume(fill->half->metadata)));
    uint64_t room = range->quota ? MIN(capacity, range->quota) : capacity;
    if (range->may_page && (needed > room || !is_quick_to_fetch(fill, file)))
        return have_it_page(fill, file, needed, room);
    if (needed > capacity)
        return error_set(&fill->why, -ENOMEM,
                         "mapping it needs %s of cache, and the cache holds %s; raise "
                         "cache.memory, or add cache.disks",
                         SIZE_TEXT(needed), SIZE_TEXT(capacity));
    hold_range(fill, file);
    tell_prefetch(fill, file, range->offset, range->length);

    struct fetcher *fetcher = fill->half->fetcher;
    struct fetch_request request = fetch_request_of(fill);
    request.if_no_room = FETCH_NOT;
    request.room = ROOM_AT_ANY_COST;
    struct waiter *waiter = &fill->waiter; /* it waits for the first block that is missing */
    uint64_t end = block_count(range->offset + range->length);
    for (uint64_t block = range->offset / BLOCK_SIZE; err != -ENOSPC && block < end; block++)
        if ((err = fetch_block(fetcher, &request, file, block, waiter)) == -EINPROGRESS) {
            waiter = NULL;
            request.background = true; /* so that a small job is not stuck behind all of it */
        }
    if (err != -ENOSPC)
        fetch_following(fetcher, &request, file, end, end_of_blocks_to_fetch(fill, file));
    if (waiter && err == -ENOSPC && range->may_page)
        return have_it_page(fill, file, needed, room);
    if (waiter)
        return err == -ENOSPC ? wait_for_room(fill, needed, capacity) : 0;
    fill->no_room_since = 0;
    fill->result.has_fetched = true;
    return -EINPROGRESS;
}

static int fill_hint(struct fill *fill)
{
    struct record *file = cached_version(fill);
    struct fetch_request request = fetch_request_of(fill);
    if (file)
        prefetch_hint(fill->half->prefetcher, &request, file, fill->request.offset,
                      fill->request.length);
    return 0;
}

static int fill_changed(struct fill *fill)
{
    struct metadata *metadata = fill->half->metadata;
    if (!policy_is_in_place(fill->vfs->policy) || !*fill->key)
        return 0;
    struct record *file = metadata_find(metadata, fill->key, strlen(fill->key));
    if (file && file->kind == ENTRY_FILE)
        volume_drop_file(metadata_volume(metadata), file);
    metadata_look_up(metadata, fill->key, NULL);
    return 0;
}

static int fill_copy(struct fill *fill)
{
    struct vfs *vfs = fill->vfs;
    struct record *record;
    int err = fill->request.version ? find_version(fill, &record) : find_entry(fill, &record);
    if (err < 0)
        return err;
    /* The caller's right to a file was checked for one version. */
    if (fill->request.is_own && !fill->request.version && record->kind != ENTRY_DIRECTORY)
        return -ENOTDIR;
    struct fetch_request request = fetch_request_of(fill);
    fill->is_copying = true;
    uint64_t directory = vfs->posix.id;
    if (fill->request.is_own)
        directory = copies_user_directory(vfs_store(vfs), directory, fill->call.caller->uid);
    struct attr attr = record_attr(record);
    struct stat st;
    posix_stat(&vfs->posix, 0, &attr, &st);
    fetch_real_copy(fill->half->fetcher, &request, record, directory,
                    st.st_mode | vfs->posix.file_mode, &fill->waiter);
    return -EINPROGRESS;
}

int fill_answer_stale(struct fill *fill)
{
    const struct metadata *metadata = fill->half->metadata;
    enum vfs_fill_kind kind = fill->request.kind;
    if (kind > VFS_FILL_DIRECTORY_TIME || metadata_has_manifest(metadata))
        return -EAGAIN;
    struct answer answer = metadata_answer(metadata, fill->key);
    if (answer.error == 0 && kind == VFS_FILL_LISTING &&
        !index_listing(metadata_index(metadata), answer.record))
        return -EAGAIN;
    if (answer.error == INDEX_CLOSED ||
        (answer.error == 0 && kind == VFS_FILL_LINK && !answer.record->link_length))
        return -EAGAIN;
    if (answer.error == 0)
        fill->result.attr = record_attr(answer.record);
    if (answer.error != -EAGAIN)
        fill->result.has_fetched = false;
    return answer.error;
}

/* A few requests go on in the background, since an answer is what ends the outage. */
static int answer_in_outage(struct fill *fill)
{
    struct metadata *metadata = fill->half->metadata;
    int result = fill_answer_stale(fill);
    if (result == -EAGAIN || !outage_wants_probe(metadata))
        return result;
    if (fill->request.kind == VFS_FILL_LISTING && result == 0)
        metadata_list(metadata, fill->key, NULL);
    else if (fill->key[0])
        metadata_refresh(metadata, fill->key, NULL);
    return result;
}

static int take_step(struct fill *fill)
{
    static int (*const steps[])(struct fill *) = {
        [VFS_FILL_ENTRY] = fill_entry,     [VFS_FILL_OPEN] = fill_open,
        [VFS_FILL_LISTING] = fill_listing, [VFS_FILL_DIRECTORY_TIME] = fill_directory_time,
        [VFS_FILL_RANGE] = fill_range,     [VFS_FILL_BYTES] = fill_range,
        [VFS_FILL_MAPPING] = fill_mapping, [VFS_FILL_HINT] = fill_hint,
        [VFS_FILL_CHANGED] = fill_changed, [VFS_FILL_COPY] = fill_copy,
        [VFS_FILL_LINK] = fill_link,       [VFS_FILL_OBJECT] = fill_object,
    };
    const struct vfs *vfs = fill->vfs;
    if (manifest_makes_wait(fill->half->metadata, &fill->waiter))
        return -EINPROGRESS;
    if (fill->steps == STEPS_MAX)
        return error_set(&fill->why, -EIO,
                         "its blocks are lost as fast as they are fetched; check the cache's "
                         "disks, or enlarge it");
    if (fill->steps == 0 && vfs->writer && writer_owns_directory(vfs->writer, fill->key))
        fill->revalidation.freshness = FRESH_ENOUGH;
    int result = outage_is_certain(fill->half->metadata) ? answer_in_outage(fill) : -EAGAIN;
    return result == -EAGAIN ? steps[fill->request.kind](fill) : result;
}

bool fill_turn_to_closed(struct fill *fill)
{
    const struct dataset_half *closed = fill->vfs->closed;
    if (!fill->is_checked || !closed->metadata || fill->half == closed)
        return false;
    fill->half = closed;
    fill->revalidation = (struct revalidation){ .freshness = fill->revalidation.freshness };
    fill->is_copying = fill->has_told_prefetch = false;
    metadata_note_use(closed->metadata, fill->key);
    return true;
}

int fill_step(struct fill *fill)
{
    enum vfs_fill_kind kind = fill->request.kind;
    bool is_for_name = kind < VFS_FILL_LISTING || kind == VFS_FILL_LINK;
    const struct dataset_half *half =
        is_for_name ? half_for_name(fill->vfs, fill->key) : half_for_contents(fill->vfs, fill->key);
    if (half != fill->half && half != fill->vfs->open && !fill_turn_to_closed(fill))
        return ERROR_CLOSED;
    int result = take_step(fill);
    return result == INDEX_CLOSED && fill_turn_to_closed(fill) ? take_step(fill) : result;
}
