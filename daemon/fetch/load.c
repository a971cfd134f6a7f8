#include "daemon/fetch/load.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "daemon/fetch/object_check.h"
#include "daemon/fetch/transfer.h"
#include "daemon/fetch/uncached_blocks.h"
#include "daemon/fetch/working_set.h"
#include "daemon/metadata/invalidate.h"

enum { UNTIL_READ_MS = 2000 }; /* how long a block is kept for the reader that it was fetched for */

static struct volume *volume_of(const struct load *load)
{
    return metadata_volume(load->fetcher->metadata);
}

static bool is_closed(const struct load *load)
{
    return metadata_is_closed(load->fetcher->metadata, load->key);
}

struct load *load_find(const struct fetcher *fetcher, const char *key, uint64_t version,
                       uint64_t block)
{
    const uint64_t numbers[] = { version, block };
    char name[sizeof numbers + PATH_MAX];
    struct text text = TEXT_ON(name);
    text_add_bytes(&text, (const char *)numbers, sizeof numbers);
    text_add(&text, key);
    struct load *load;
    HASH_FIND(hh, fetcher->loads, name, text.length, load);
    return load;
}

static struct load **piece_chain(struct fetcher *fetcher, uint64_t version, uint64_t block)
{
    return &fetcher->pieces[(version + block_whole(block)) % PIECE_CHAINS];
}

/* The chain is searched first, since a piece is likely to arrive before its block. */
struct load *load_covering(struct fetcher *fetcher, const char *key, uint64_t version,
                           uint64_t offset, uint64_t length)
{
    struct load *load;
    DL_FOREACH2(*piece_chain(fetcher, version, offset / BLOCK_SIZE), load, piece_next)
        if (load->version == version && block_start(load->block) <= offset &&
            offset + length <= block_start(load->block) + load->length && !strcmp(load->key, key))
            return load;
    return load_find(fetcher, key, version, offset / BLOCK_SIZE);
}

/* This also finds the load of a first block whose version is not known yet. */
static struct load *load_find_any(const struct fetcher *fetcher, const char *key, uint64_t version,
                                  uint64_t block)
{
    struct load *load = load_find(fetcher, key, version, block);
    return load || block > 0 ? load : load_find(fetcher, key, 0, 0);
}

static void enter_table(struct load *load)
{
    size_t size = sizeof load->version + sizeof load->block + strlen(load->key);
    HASH_ADD_KEYPTR(hh, load->fetcher->loads, &load->version, size, load);
}

static struct load *new_load(struct fetcher *fetcher, const struct fetch_request *request,
                             uint64_t version, uint64_t block)
{
    size_t size = strlen(request->key) + 1;
    struct load *load = xzalloc(sizeof *load + size);
    load->fetcher = fetcher;
    load->request = *request;
    load->request.key = memcpy(load->key, request->key, size);
    load->version = version;
    load->block = block;
    load->is_discarded = object_check_has_failed(fetcher, request->key, version);
    enter_table(load);
    if (block_is_piece(block))
        DL_APPEND2(*piece_chain(fetcher, version, block), load, piece_prev, piece_next);
    return load;
}

static void set_state(struct load *load, enum load_state state)
{
    if (load->state == LOAD_ON_HEAP)
        uncached_remove(load);
    load->state = state;
    if (state == LOAD_ON_HEAP)
        uncached_add(load);
}

void load_count_as_unstored(struct load *load, bool unstored)
{
    load->fetcher->unstored_bytes -= load->counts_as_unstored ? load->length : 0;
    load->fetcher->unstored_bytes += unstored ? load->length : 0;
    load->counts_as_unstored = unstored;
}

void load_free(struct load *load)
{
    if (load->state == LOAD_ON_HEAP)
        uncached_remove(load);
    HASH_DEL(load->fetcher->loads, load);
    if (block_is_piece(load->block))
        DL_DELETE2(*piece_chain(load->fetcher, load->version, load->block), load, piece_prev,
                   piece_next);
    load_count_as_unstored(load, false);
    if (load->has_had_room && is_closed(load))
        metadata_note_withdrawal(load->fetcher->metadata);
    reservation_cancel(&load->reservation);
    receiver_close(&load->receiver);
    block_sums_close(&load->sums);
    free(load->data);
    free(load);
}

static void end_without_bytes(struct load *load, int error, const char *why)
{
    struct waiter *waiters = load->waiters;
    struct outcome outcome = { error, NULL };
    char *copy = xstrdup_or_null(why);
    if (metadata_is_closing(load->fetcher->metadata))
        outcome.error = -ECANCELED;
    outcome.why = copy;
    load_free(load);
    waiters_wake(&waiters, &outcome);
    free(copy);
}

void loads_discard(struct fetcher *fetcher, const char *key, uint64_t version)
{
    struct load *load, *next;
    HASH_ITER(hh, fetcher->loads, load, next) {
        if (load->version != version || strcmp(load->key, key) != 0)
            continue;
        load->is_discarded = true;
        if (load->state == LOAD_ON_HEAP)
            load_free(load);
    }
}

/* A discarded load can outlast the refusal of its object. Its waiters then fetch the block anew. */
static bool end_if_damaged(struct load *load)
{
    if (object_check_has_failed(load->fetcher, load->key, load->version))
        end_without_bytes(load, -EIO, OBJECT_IS_DAMAGED);
    else if (is_closed(load))
        end_without_bytes(load, INDEX_CLOSED, NULL);
    else if (load->is_discarded)
        end_without_bytes(load, 0, NULL);
    else
        return false;
    return true;
}

static void end_with_bytes(struct load *load, bool stored)
{
    struct fetcher *fetcher = load->fetcher;
    if (metadata_is_closing(fetcher->metadata)) {
        end_without_bytes(load, 0, NULL);
        return;
    }
    if (end_if_damaged(load)) /* the check may have failed while the block was being written */
        return;
    set_state(load, LOAD_ON_HEAP);
    load_count_as_unstored(load, !stored);
    waiters_wake(&load->waiters, &(struct outcome){ 0 });
    if (load->state == LOAD_ON_HEAP && stored && !load->request.as_bytes)
        load_free(load);
    uncached_trim(fetcher);
}

static bool reserve(struct load *load, struct record *file, bool optional)
{
    struct fetch_request *request = &load->request;
    if (request->group_length == GROUP_OF_JOB)
        request->group_length =
            working_set_note_miss(load->fetcher, request->job, load->key, load->block);
    struct placement placement = { .key = load->key,
                                   .group_length = request->group_length,
                                   .file = file,
                                   .block = load->block,
                                   .room = request->room,
                                   .optional = optional };
    bool reserved = volume_reserve(volume_of(load), &placement, &load->reservation);
    load_count_as_unstored(load, !reserved);
    load->has_had_room |= reserved;
    return reserved;
}

static bool commit(struct load *load)
{
    struct fetcher *fetcher = load->fetcher;
    if (load->reservation.error || load->is_discarded ||
        !record_is_cacheable(fetch_record(fetcher, load->key, load->version)))
        return false;
    struct record *file = metadata_add_block_slot(fetcher->metadata, load->key, load->block);
    if (!file)
        return false;
    reservation_commit(&load->reservation, file, load->block);
    if (!load->request.unhurried && !load->waiters) /* a waiter comes for it at once */
        volume_hold(volume_of(load), fetch_block_addr(fetcher, file, load->block), UNTIL_READ_MS);
    return true;
}

static void write_to_tier(struct load *load);

/* A tier that refuses a write gets no more for a while, so the block gets one try in another. */
static bool reserve_elsewhere(struct load *load)
{
    if (load->was_refused || metadata_is_closing(load->fetcher->metadata))
        return false;
    load->was_refused = true;
    struct record *file = fetch_record(load->fetcher, load->key, load->version);
    return record_is_cacheable(file) && reserve(load, file, true);
}

static void on_written(struct reservation *reservation)
{
    struct load *load = CONTAINER_OF(reservation, struct load, reservation);
    bool stored = commit(load), has_failed = reservation->error != 0;
    reservation_cancel(reservation);
    if (has_failed && reserve_elsewhere(load))
        write_to_tier(load);
    else
        end_with_bytes(load, stored);
}

/* Ends a load whose block went straight into its room. Only readers that cannot have it from there
 * need a copy. If that fails too, they look again and start another load. */
static void publish_received(struct load *load)
{
    if (load->request.as_bytes) /* the commit ends the reservation */
        load->data = reservation_read_back(&load->reservation);
    bool stored = commit(load);
    if (!load->request.as_bytes && !stored && load->waiters)
        load->data = reservation_read_back(&load->reservation);
    reservation_cancel(&load->reservation);
    if (load->data)
        end_with_bytes(load, stored);
    else
        end_without_bytes(load, 0, NULL);
}

static void write_to_tier(struct load *load)
{
    set_state(load, LOAD_WRITING);
    load->reservation.is_awaited = !load->request.background;
    reservation_write(&load->reservation, &load->data, on_written);
}

static void on_looked_up(struct waiter *waiter, const struct outcome *outcome)
{
    struct load *load = CONTAINER_OF(waiter, struct load, waiter);
    if (load->version)
        end_without_bytes(load, -ESTALE, NULL);
    else
        end_without_bytes(load, outcome->error, outcome->why);
}

static void look_up(struct load *load, void (*then)(struct waiter *, const struct outcome *))
{
    set_state(load, LOAD_LOOKING_UP);
    reservation_cancel(&load->reservation);
    load->waiter.wake = then;
    metadata_look_up(load->fetcher->metadata, load->key, &load->waiter);
}

/* Gives a load that had no version the one of this file. If its bytes are not needed, this ends the
 * load and returns false. */
static bool adopt_version(struct load *load, struct record *file)
{
    struct fetcher *fetcher = load->fetcher;
    if (!record_is_cacheable(file) || file->size == 0 ||
        block_addr_is_cached(fetch_block_addr(fetcher, file, 0)) ||
        load_find(fetcher, load->key, file->version, 0)) {
        end_without_bytes(load, 0, NULL);
        return false;
    }
    HASH_DEL(fetcher->loads, load);
    load->version = file->version;
    load->length = block_length(file->size, 0);
    enter_table(load);
    reserve(load, file, false);
    return true;
}

static bool learn_version(struct load *load, const struct query *query)
{
    struct fetcher *fetcher = load->fetcher;
    const struct ufs_attr *attr = &query->op.result.attr;
    struct error_text why;
    uint32_t checked = load->asked - MIN(load->asked, query->age);
    uint8_t flags = query->op.result.rules_out_directory ? 0 : RECORD_UNLISTED;
    int err = metadata_learn(fetcher->metadata, load->key, attr, checked, flags, &why);
    if (err == 0)
        return adopt_version(load, fetch_record(fetcher, load->key, version_of(attr)));
    end_without_bytes(load, err, why.text);
    return false;
}

/* A store that lets nobody list says "denied" where it means "no such key". */
static bool needs_lookup(const struct load *load, const struct ufs_result *result)
{
    if (result->error)
        return result->error == -ENOENT || result->error == -ESTALE ||
               (result->error == -EACCES && !load->version);
    return load->version && version_of(&result->attr) != load->version;
}

static void on_summed(struct waiter *waiter, const struct outcome *outcome)
{
    struct load *load = CONTAINER_OF(waiter, struct load, waiter);
    struct metadata *metadata = load->fetcher->metadata;
    if (outcome->error || metadata_is_closing(metadata) || is_closed(load)) {
        end_without_bytes(load, outcome->error ?: INDEX_CLOSED, outcome->why);
        return;
    }
    struct block_request request = load_block_request(load);
    if (metadata_peers(metadata))
        peer_group_replicate(metadata_peers(metadata), load->key, &request);
    if (!load->data)
        publish_received(load);
    else if (load->reservation.extent)
        write_to_tier(load);
    else
        end_with_bytes(load, false);
}

/* A block is lost if the memory tier's file is cut short under it. Its readers then look again. */
static void take_block(struct load *load)
{
    if (end_if_damaged(load))
        return;
    load->data = load->receiver.data;
    load->receiver.data = NULL;
    if (!load->data && load->reservation.error) {
        end_without_bytes(load, 0, NULL);
        return;
    }
    const struct record *file = fetch_record(load->fetcher, load->key, load->version);
    set_state(load, LOAD_SUMMING);
    load->waiter.wake = on_summed;
    if (file && !block_is_piece(load->block))
        object_check_take(load->fetcher, load->key, file, load->block, load->data, &load->sums,
                          &load->waiter);
    else
        on_summed(&load->waiter, &(struct outcome){ 0 });
}

/* A reply may show attributes that the listing or the manifest lacked, and that close the file.
 * Returns whether it shows the first ones, so that the directories above may have some too. */
static bool learn_attributes(struct load *load, const struct ufs_attr *attr)
{
    const struct record *file = fetch_record(load->fetcher, load->key, load->version);
    if (!file || !(attr->mode & ATTR_HAS_ANY))
        return false;
    struct attr known = record_attr(file);
    bool differs = known.mode != attr->mode || known.uid != attr->uid || known.gid != attr->gid;
    ufs_expect_attributes(metadata_ufs(load->fetcher->metadata), load->key);
    if (!known.mode)
        metadata_invalidate_siblings(load->fetcher->metadata, load->key);
    if (differs && (load->asked > file->checked || !known.mode))
        metadata_learn(load->fetcher->metadata, load->key, attr, file->checked,
                       file->flags & RECORD_UNLISTED, &(struct error_text){ "" });
    return !known.mode && !metadata_has_manifest(load->fetcher->metadata);
}

/* Whoever waits looks again, and starts another load if the file has proved to be open. */
static void on_directories_known(struct waiter *waiter, const struct outcome *outcome)
{
    end_without_bytes(CONTAINER_OF(waiter, struct load, waiter), outcome->error, outcome->why);
}

static void on_fetched(struct load *load, const struct query *query)
{
    if (!query) {
        take_block(load);
        return;
    }
    const struct ufs_result *result = &query->op.result;
    bool has_manifest = metadata_has_manifest(load->fetcher->metadata);
    if (result->error == -ERESTART || (has_manifest && !load->version)) {
        end_without_bytes(load, 0, NULL);
    } else if (has_manifest && needs_lookup(load, result)) {
        end_without_bytes(load, -ESTALE,
                          "the source no longer has the version that the mount's manifest names; "
                          "restore it, or write a new manifest");
    } else if (needs_lookup(load, result)) {
        look_up(load, on_looked_up);
    } else if (result->error) {
        end_without_bytes(load, result->error, result->why);
    } else if (load->version || learn_version(load, query)) {
        if (learn_attributes(load, &result->attr) && metadata_closed(load->fetcher->metadata))
            look_up(load, on_directories_known);
        else
            take_block(load);
    }
}

/* `file` is NULL if the version is not known. */
static void ask_source(struct load *load, const struct record *file)
{
    load->asked = clock_wall();
    load->receiver =
        (struct receiver){ &load->reservation, load->length, .needs_heap = load->request.as_bytes,
                           .is_awaited = !load->request.background };
    set_state(load, LOAD_FETCHING);
    transfer_start(load, file, on_fetched);
}

static void ask_for_version(struct load *load, const struct record *file)
{
    memcpy(load->tag, file->text + file->name_length, MIN(file->tag_length, UFS_TAG_MAX));
    bool is_checked = !block_is_piece(load->block);
    if (is_checked)
        object_check_prepare(load->fetcher, load->key, file, load->block, &load->sums);
    ask_source(load, file);
    if (is_checked)
        object_check_expect(load->fetcher, load->key, file);
}

static void on_version_found(struct waiter *waiter, const struct outcome *outcome)
{
    struct load *load = CONTAINER_OF(waiter, struct load, waiter);
    struct metadata *metadata = load->fetcher->metadata;
    struct record *file = metadata_find(metadata, load->key, strlen(load->key));
    if (outcome->error || metadata_is_closing(metadata))
        end_without_bytes(load, outcome->error, outcome->why);
    else if (adopt_version(load, file))
        ask_for_version(load, file);
}

static void load_hurry(struct load *load)
{
    if (load->state == LOAD_FETCHING)
        transfer_hurry(load);
}

static void join_fetch(struct load *load, const struct fetch_request *request)
{
    load->request.requester = MAX(load->request.requester, request->requester);
    load->request.background &= request->background || load->state != LOAD_LOOKING_UP;
    if (load->state == LOAD_FETCHING)
        transfer_join(load, request->requester);
    if (!request->background)
        load_hurry(load);
}

/* A block that failed its check has been dropped, so whoever looks again will fetch it. */
static void on_checked(void *context, void *data)
{
    struct load *load = context;
    load->data = data;
    if (data)
        end_with_bytes(load, true);
    else
        end_without_bytes(load, 0, NULL);
}

static int start(struct fetcher *fetcher, const struct fetch_request *request, struct record *file,
                 uint64_t block, struct waiter *waiter)
{
    struct load *load = new_load(fetcher, request, file->version, block);
    load->length = block_length(file->size, block);
    if (block_addr_is_cached(fetch_block_addr(fetcher, file, block))) {
        set_state(load, LOAD_CHECKING);
        volume_read(volume_of(load), file, block, on_checked, load);
    } else {
        bool fits_on_heap = fetcher->unstored_bytes + load->length <= HEAP_BYTES_MAX * 3 / 4;
        bool optional = request->if_no_room == FETCH_NOT ||
                        (request->if_no_room == FETCH_IF_HEAP_HAS_ROOM && !fits_on_heap);
        if (!reserve(load, file, optional) && optional) {
            load_free(load);
            return -ENOSPC;
        }
        ask_for_version(load, file);
    }
    waiters_add(&load->waiters, waiter);
    return -EINPROGRESS;
}

static int join(struct load *load, const struct fetch_request *request, struct record *file,
                struct waiter *waiter)
{
    load->request.room = MAX(load->request.room, request->room);
    load->request.as_bytes |= request->as_bytes;
    load->request.unhurried &= request->unhurried;
    if (load->state == LOAD_ON_HEAP) {
        if (request->if_no_room != FETCH_NOT)
            return 0;
        if (!reserve(load, file, true))
            return -ENOSPC;
        write_to_tier(load);
    }
    join_fetch(load, request);
    waiters_add(&load->waiters, waiter);
    return -EINPROGRESS;
}

int fetch_block(struct fetcher *fetcher, const struct fetch_request *request, struct record *file,
                uint64_t block, struct waiter *waiter)
{
    if (!record_is_cacheable(file))
        return file->kind == ENTRY_FILE ? INDEX_CLOSED : 0;
    if (fetch_block_addr(fetcher, file, block) & BLOCK_ADDR_READY && !request->as_bytes)
        return 0;
    struct load *load = load_find_any(fetcher, request->key, file->version, block);
    return load ? join(load, request, file, waiter) : start(fetcher, request, file, block, waiter);
}

uint64_t fetch_find_block(struct fetcher *fetcher, const char *key, struct record *file,
                          uint64_t offset, uint64_t length)
{
    uint64_t block = offset / BLOCK_SIZE;
    length = MIN(length, block_end(file->size, block) - offset);
    if (block_addr_is_cached(fetch_block_addr(fetcher, file, block)))
        return block;
    block = index_find_piece(metadata_index(fetcher->metadata), file, offset, length);
    const struct load *load =
        block == NO_BLOCK ? load_covering(fetcher, key, file->version, offset, length) : NULL;
    return load ? load->block : block;
}

int fetch_offer(struct fetcher *fetcher, const struct fetch_request *request, struct record *file,
                uint64_t block, void *data, struct waiter *waiter)
{
    if (!record_is_cacheable(file) ||
        block_addr_is_cached(fetch_block_addr(fetcher, file, block)) ||
        load_find(fetcher, request->key, file->version, block)) {
        free(data);
        return 0;
    }
    struct load *load = new_load(fetcher, request, file->version, block);
    load->length = block_length(file->size, block);
    load->data = data;
    if (!reserve(load, file, true)) {
        load_free(load);
        return -ENOSPC;
    }
    write_to_tier(load);
    waiters_add(&load->waiters, waiter);
    return -EINPROGRESS;
}

void fetch_unknown(struct fetcher *fetcher, const struct fetch_request *request,
                   struct waiter *waiter)
{
    struct load *load = load_find(fetcher, request->key, 0, 0);
    if (load) {
        join_fetch(load, request);
    } else {
        load = new_load(fetcher, request, 0, 0);
        if (request->requester == REQUESTER_LOCAL &&
            peer_group_needs_version(metadata_peers(fetcher->metadata), request->key))
            look_up(load, on_version_found);
        else
            ask_source(load, NULL);
    }
    waiters_add(&load->waiters, waiter);
}

void fetch_invalidate(struct fetcher *fetcher, const char *key, bool is_tree)
{
    if (fetcher->closed)
        fetch_invalidate(fetcher->closed, key, is_tree);
    struct load *load = is_tree ? fetcher->loads : load_find(fetcher, key, 0, 0);
    for (; load; load = is_tree ? load->hh.next : NULL)
        if (path_below(load->key, key))
            load->asked = CHECKED_INVALID;
}

void fetch_hurry(struct fetcher *fetcher, const char *key, uint64_t block)
{
    const struct record *file = metadata_find(fetcher->metadata, key, strlen(key));
    struct load *load = load_find_any(fetcher, key, file ? file->version : 0, block);
    if (load)
        load_hurry(load);
}
