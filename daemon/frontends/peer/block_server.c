#include "daemon/frontends/peer/block_server.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "daemon/cluster/messages.h"

enum { STEPS_MAX = 6 };

struct served_block {
    struct fetcher *fetcher;
    struct rpc_request *request;
    struct waiter waiter;
    struct fetch_read read;
    uint64_t version, block;
    uint64_t arrived_at, not_before; /* wall time, in milliseconds */
    unsigned steps;
    bool is_keep_only, has_looked_up, is_abandoned;
    struct wire_attr attr;
    uint32_t length;
    char key[];
};

static void finish(struct served_block *served, int error)
{
    struct rpc_message answer = { 0 };
    if (error == 0 && !served->is_keep_only) {
        answer = (struct rpc_message){ &served->attr, sizeof served->attr, served->read.data,
                                       served->length };
        peer_group_count_served(metadata_peers(fetcher_metadata(served->fetcher)), served->length);
    }
    rpc_reply(served->request, error, answer);
    free(served);
}

static int error_for_peer(const struct outcome *outcome)
{
    return outcome->error && outcome->error != -ESTALE ? -EIO : outcome->error;
}

static void on_read(struct fetch_read *read, const struct outcome *outcome)
{
    finish(CONTAINER_OF(read, struct served_block, read), error_for_peer(outcome));
}

static void step(struct served_block *served);

static void on_woken(struct waiter *waiter, const struct outcome *outcome)
{
    struct served_block *served = CONTAINER_OF(waiter, struct served_block, waiter);
    if (outcome->error)
        finish(served, error_for_peer(outcome));
    else
        step(served);
}

/* The other node is not trusted about a version. One that the index lacks is looked up. */
static int find_file(struct served_block *served, struct record **file)
{
    struct metadata *metadata = fetcher_metadata(served->fetcher);
    struct answer answer = metadata_answer(metadata, served->key);
    if (metadata_is_closed(metadata, served->key))
        return -EIO; /* so the other node asks the source, and nothing is cached here */
    bool is_file = answer.error == 0 && answer.record->kind == ENTRY_FILE;
    bool is_recent =
        answer.error != -EAGAIN && answer.checked * UINT64_C(1000) >= served->not_before;
    if (is_file && (served->version ? answer.record->version == served->version : is_recent)) {
        *file = answer.record;
        return 0;
    }
    if (served->has_looked_up || metadata_has_manifest(metadata) || (!served->version && is_recent))
        return served->version || is_file ? -ESTALE : -ENOENT;
    if (ufs_is_down(metadata_ufs(metadata)))
        return -EIO;
    if (answer.error == -EAGAIN && served->block == 0 && served->steps == 1) {
        fetch_unknown(served->fetcher, &served->read.request, &served->waiter);
    } else {
        served->has_looked_up = true;
        metadata_look_up(metadata, served->key, &served->waiter);
    }
    return -EINPROGRESS;
}

static void describe(struct served_block *served, const struct record *file)
{
    uint64_t arrived_at = served->arrived_at / 1000;
    served->attr = (struct wire_attr){ file->size, file->mtime,
                                       (uint32_t)(arrived_at - MIN(arrived_at, file->checked)),
                                       .has_attributes = (file->flags & RECORD_HAS_ANY) != 0 };
    memcpy(served->attr.tag, file->text + file->name_length, MIN(file->tag_length, UFS_TAG_MAX));
    served->length = file->size ? block_length(file->size, served->block) : 0;
}

/* On success read.data is the block, or NULL if there is nothing to send. */
static int get_bytes(struct served_block *served, struct record *file)
{
    struct fetcher *fetcher = served->fetcher;
    if (served->block && !block_exists(file->size, served->block))
        return -EINVAL;
    describe(served, file);
    struct fetch_read *read = &served->read;
    read->version = file->version;
    read->offset = block_start(served->block);
    read->length = served->length;
    read->is_random = block_is_piece(served->block);
    read->is_checked = !read->is_random; /* the checksum may be that of the whole block */
    uint64_t found = file->size
                         ? fetch_find_block(fetcher, served->key, file, read->offset, read->length)
                         : NO_BLOCK;
    bool is_cached =
        found != NO_BLOCK && block_addr_is_cached(fetch_block_addr(fetcher, file, found));
    if (file->size == 0 || (is_cached && served->is_keep_only))
        return 0;
    if (!is_cached && ufs_is_down(metadata_ufs(fetcher_metadata(fetcher))))
        return -EIO;
    return served->is_keep_only
               ? fetch_block(fetcher, &read->request, file, served->block, &served->waiter)
               : fetch_read(fetcher, read);
}

static void step(struct served_block *served)
{
    struct fetcher *fetcher = served->fetcher;
    struct record *file = NULL;
    bool goes_on = !metadata_is_closing(fetcher_metadata(fetcher)) && !served->is_abandoned &&
                   served->steps++ < STEPS_MAX && metadata_is_ready(fetcher_metadata(fetcher));
    int err = goes_on ? find_file(served, &file) : -EIO;
    if (err == 0)
        err = get_bytes(served, file);
    if (err != -EINPROGRESS)
        finish(served, err);
}

static void on_hurried(void *context)
{
    struct served_block *served = context;
    served->read.request.background = false;
    fetch_hurry(served->fetcher, served->key, served->block);
}

static void on_abandoned(void *context)
{
    ((struct served_block *)context)->is_abandoned = true;
}

static size_t group_length_of(const struct block_request_head *head, size_t key_length)
{
    size_t length = head->group_length;
    return length == 0 || (length < key_length && head->key[length] == '/') ? length : GROUP_OF_JOB;
}

void block_server_answer(struct fetcher *fetcher, struct rpc_request *request,
                         struct rpc_message message)
{
    const struct block_request_head *head = message.head;
    const char *cursor = head->key, *end = (const char *)head + message.head_size;
    const char *key = message.head_size > sizeof *head ? take_text(&cursor, end, PATH_MAX) : NULL;
    size_t length = key ? strlen(key) : 0;
    bool is_valid = length > 0 && path_is_key(key, length) && (head->version || head->block == 0);
    if (!is_valid || fetcher_is_crowded(fetcher)) {
        rpc_reply(request, is_valid ? -EBUSY : -EINVAL, (struct rpc_message){ 0 });
        return;
    }
    uint32_t flags = head->flags;
    uint64_t now = clock_wall_ms();
    struct served_block *served = xzalloc(sizeof *served + length + 1);
    *served = (struct served_block){
        .fetcher = fetcher,
        .request = request,
        .waiter.wake = on_woken,
        .read.done = on_read,
        .read.request = { .key = served->key,
                          .job = head->job,
                          .group_length = group_length_of(head, length),
                          .if_no_room = flags & BLOCK_KEEP_ONLY ? FETCH_NOT : FETCH_ANYWAY,
                          .room = flags & BLOCK_SPECULATIVE ? ROOM_UNUSED : ROOM_BY_POLICY,
                          .background = flags & BLOCK_BACKGROUND,
                          .unhurried = true,
                          .requester = flags & BLOCK_RELAYED ? REQUESTER_OWNER : REQUESTER_PEER },
        .version = head->version,
        .block = head->block,
        .arrived_at = now,
        .not_before = now - MIN(now, head->max_age_ms),
        .is_keep_only = flags & BLOCK_KEEP_ONLY,
    };
    memcpy(served->key, key, length + 1);
    rpc_watch(request, (struct rpc_request_hooks){ on_hurried, on_abandoned, served });
    step(served);
}
