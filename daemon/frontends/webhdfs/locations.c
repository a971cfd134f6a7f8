/* daemon/frontends/webhdfs/locations.c: which nodes hold each of Hadoop's blocks of a file. The
 * nodes are asked as for `accel locate`, and none asks a source. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/frontends/control/fanout.h"
#include "daemon/frontends/webhdfs/operations.h"
#include "policy/address.h"

enum { HOLDERS_MAX = 3 }; /* as many as Spark looks at */
#define RACK "/default-rack"

static struct control *control;

struct inquiry {
    bool is_old_form;
    bool is_staged; /* then only this node has the bytes */
    uint64_t offset, length, size;
};

struct holder {
    struct address host; /* by the node's name */
    struct address address;
    uint64_t bytes;
};

struct block {
    uint64_t number, offset, length;
    struct holder holders[HOLDERS_MAX + 1];
    size_t count;
};

/* A node of an earlier release counts only the whole file. */
static uint64_t bytes_held(const json_t *entry, const struct block *block, uint64_t file_size)
{
    const json_t *spans = json_object_get(entry, "spans");
    if (spans)
        return (uint64_t)MAX(json_integer_value(json_array_get(spans, block->number)), 0);
    return json_take_count(entry, "cached_bytes") >= file_size ? block->length : 0;
}

/* A node's name is its address unless the policy gives it one. */
static void add_holder(struct block *block, const struct node_run *run, uint64_t bytes)
{
    struct holder holder = { .bytes = bytes };
    if (!address_parse(run->name, 1, &holder.host))
        return;
    if (!run->address || !address_parse(run->address, 1, &holder.address))
        holder.address = holder.host;
    size_t at = block->count;
    for (; at > 0 && block->holders[at - 1].bytes < bytes; at--)
        block->holders[at] = block->holders[at - 1];
    block->holders[at] = holder;
    block->count = MIN(block->count + 1, HOLDERS_MAX);
}

/* Spark ranks all that are named alike, so one with a small share beside the best is left out. */
static void find_holders(struct block *block, const struct inquiry *inquiry,
                         const struct fanout *fanout, const json_t *const entries[])
{
    FANOUT_EACH(fanout, run) {
        uint64_t bytes = inquiry->is_staged
                             ? block->length
                             : bytes_held(entries[run - fanout->runs], block, inquiry->size);
        if (bytes > 0)
            add_holder(block, run, bytes);
    }
    while (block->count &&
           block->holders[block->count - 1].bytes <= block->holders[0].bytes / 4 * 3)
        block->count--;
}

static json_t *block_location(const struct block *block)
{
    json_t *location = json_pack("{sI sI sb}", "offset", (json_int_t)block->offset, "length",
                                 (json_int_t)block->length, "corrupt", false);
    json_t *hosts = json_put_array(location, "hosts"), *names = json_put_array(location, "names");
    json_t *paths = json_put_array(location, "topologyPaths");
    json_t *types = json_put_array(location, "storageTypes");
    json_put_array(location, "cachedHosts");
    for (const struct holder *each = block->holders; each < block->holders + block->count; each++) {
        struct address_text name = address_format(&each->address);
        json_array_append_new(hosts, json_new_text(each->host.host));
        json_array_append_new(names, json_new_text(name.text));
        json_array_append_new(paths, json_new_text(PATH_OF(RACK "/%s", name.text)));
        json_array_append_new(types, json_string("DISK"));
    }
    return location;
}

/* The token is Hadoop's empty one. */
static json_t *located_block(const struct block *block)
{
    json_t *located =
        json_pack("{s{ss sI sI si} s{ss} sb sI}", "block", "blockPoolId", "accel", "blockId",
                  (json_int_t)block->number, "numBytes", (json_int_t)block->length,
                  "generationStamp", 0, "blockToken", "urlString", "AAAAAA", "isCorrupt", false,
                  "startOffset", (json_int_t)block->offset);
    json_t *nodes = json_put_array(located, "locations");
    json_t *types = json_put_array(located, "storageTypes");
    json_put_array(located, "cachedLocations");
    for (const struct holder *each = block->holders; each < block->holders + block->count; each++) {
        json_array_append_new(nodes, json_pack("{so so ss ss si si si}", "hostName",
                                               json_new_text(each->host.host), "ipAddr",
                                               json_new_text(each->address.host), "networkLocation",
                                               RACK, "storageID", "", "xferPort",
                                               each->address.port, "infoPort", 0, "ipcPort", 0));
        json_array_append_new(types, json_string("DISK"));
    }
    return located;
}

static json_t *blocks_of(const struct exchange *exchange, const struct fanout *fanout)
{
    const struct inquiry *inquiry = exchange->work;
    const json_t **entries = xzalloc(fanout->count * sizeof(json_t *));
    FANOUT_EACH(fanout, run)
        entries[run - fanout->runs] = fanout_entry(run, exchange->mount, exchange->key);
    json_t *blocks = json_array();
    uint64_t span = hadoop_block_size(inquiry->size);
    uint64_t end = MIN(inquiry->offset + inquiry->length, inquiry->size);
    for (uint64_t at = inquiry->offset; at < end; at = (at / span + 1) * span) {
        struct block block = { at / span, .offset = at / span * span };
        block.length = MIN(span, inquiry->size - block.offset);
        find_holders(&block, inquiry, fanout, entries);
        json_array_append_new(blocks, inquiry->is_old_form ? located_block(&block)
                                                           : block_location(&block));
    }
    free(entries);
    return blocks;
}

static void on_answers(struct task *task, json_t *reply UNUSED, bool is_last)
{
    if (!is_last)
        return;
    struct gateway_request *request = task->requester;
    const struct inquiry *inquiry = exchange_of(request)->work;
    if (task->why.text[0]) {
        reply_exception(request, EXCEPTION_IO, "%s", task->why.text);
        return;
    }
    json_t *blocks = blocks_of(exchange_of(request), task->fanout);
    if (inquiry->is_old_form)
        reply_json(request, json_pack("{s{sI sb sb sn so}}", "LocatedBlocks", "fileLength",
                                      (json_int_t)inquiry->size, "isUnderConstruction", false,
                                      "isLastBlockComplete", true, "lastLocatedBlock",
                                      "locatedBlocks", blocks));
    else
        reply_json(request, json_pack("{s{so}}", "BlockLocations", "BlockLocation", blocks));
}

/* Spark asks about each file in turn, so no member that is down may be waited for. */
static enum task_state ask_nodes(struct task *task)
{
    if (task->round > 0)
        return TASK_DONE;
    const struct inquiry *inquiry = exchange_of(task->requester)->work;
    fanout_start(task,
                 json_pack("{ss sI}", "command", "locate", "span",
                           (json_int_t)hadoop_block_size(inquiry->size)),
                 inquiry->is_staged ? REACH_SELF : REACH_UP);
    return TASK_GOES_ON;
}

static void on_file(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct inquiry *inquiry = exchange->work;
    if (has_failed(request, result))
        return;
    if (S_ISDIR(result->st.st_mode)) {
        reply_error(request, -EISDIR, NULL);
        return;
    }
    inquiry->size = (uint64_t)result->st.st_size;
    inquiry->is_staged = result->is_staged;
    if (result->entry->kind == OVERLAY_REDIRECT) {
        free(exchange->key);
        exchange->key = xstrdup(result->key);
    }
    struct task *task = task_new(control, ask_nodes, NULL);
    task->run_share = share_of_locate;
    task->tell = on_answers;
    task->requester = request;
    keyset_add(&task_part(task, exchange->mount)->keys, exchange->key);
}

static void start_inquiry(struct gateway_request *request, bool is_old_form)
{
    struct exchange *exchange = exchange_of(request);
    struct inquiry *inquiry = exchange->work = NEW(struct inquiry);
    *inquiry = (struct inquiry){ is_old_form, .length = INT64_MAX };
    if (take_count(request, "offset", &inquiry->offset) &&
        take_count(request, "length", &inquiry->length))
        vfs_access(exchange->vfs, GATEWAY_CALL(request, on_file), exchange->key, R_OK);
}

void get_file_block_locations(struct gateway_request *request)
{
    start_inquiry(request, false);
}

void get_located_blocks(struct gateway_request *request)
{
    start_inquiry(request, true);
}

void locations_start(struct control *of_daemon)
{
    control = of_daemon;
}
