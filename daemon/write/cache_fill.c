#include "daemon/write/cache_fill.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/staging/file_io.h"

static void finish(struct cache_fill *fill)
{
    free(fill->key);
    fill->is_running = false;
    writer_wake(fill->writer);
}

static void read_block(struct work *work)
{
    struct cache_fill *fill = CONTAINER_OF(work, struct cache_fill, read);
    size_t length = block_length(fill->stamp.size, fill->block);
    int fd = staged_open_now(fill->writer, fill->file, O_RDONLY);
    struct stat st;
    fill->data = xmalloc(length);
    fill->error = fd < 0 ? fd : pread_fully(fd, fill->data, length, fill->block * BLOCK_SIZE);
    if (fill->error == 0 && (fstat(fd, &st) < 0 || (uint64_t)st.st_size != fill->stamp.size ||
                             time_in_ns(st.st_mtim) != fill->stamp.mtime_ns))
        fill->error = -ESTALE;
    if (fd >= 0)
        close(fd);
}

static void on_block(struct waiter *waiter, const struct outcome *outcome)
{
    struct cache_fill *fill = CONTAINER_OF(waiter, struct cache_fill, for_block);
    if (outcome->error || ++fill->block == block_count(fill->stamp.size) || fill->is_cancelled)
        finish(fill);
    else
        thread_pool_submit(fill->writer->threads, &fill->read);
}

static void on_read(struct work *work)
{
    struct cache_fill *fill = CONTAINER_OF(work, struct cache_fill, read);
    struct fetcher *fetcher = lower_of_contents(fill->writer, fill->key);
    size_t length = strlen(fill->key);
    const struct overlay_node *node = overlay_find_node(fill->writer, fill->key, length);
    bool is_same =
        !fill->error && !fill->writer->is_stopping && node && node->active_at == fill->active_at;
    /* The index says what is closed only once it has heard of a chmod. */
    is_same &= fetcher != fill->writer->config.fetcher || !overlay_is_closed(node);
    struct record *record = is_same ? fetch_record(fetcher, fill->key, fill->version) : NULL;
    if (!record) {
        free(fill->data);
        finish(fill);
        return;
    }
    struct fetch_request request = { .key = fill->key,
                                     .group_length = path_parent_length(fill->key, length),
                                     .if_no_room = FETCH_NOT,
                                     .room = ROOM_UNUSED,
                                     .background = true,
                                     .unhurried = true };
    int result = fetch_offer(fetcher, &request, record, fill->block, fill->data, &fill->for_block);
    if (result != -EINPROGRESS)
        on_block(&fill->for_block, &(struct outcome){ .error = result });
}

bool cache_fill_start(struct cache_fill *fill, const struct overlay_node *node)
{
    const struct staged_file *file = node->file;
    struct ufs_attr attr = overlay_base_attr(node);
    if (attr.size == 0 || attr.size != file->saved.published.size || file->saved.spilled.id ||
        file->target)
        return false;
    *fill = (struct cache_fill){ .is_running = true,
                                 .active_at = node->active_at,
                                 .writer = node->writer,
                                 .key = xstrdup(node->key),
                                 .file = file->saved.id,
                                 .version = version_of(&attr),
                                 .stamp = file->saved.published,
                                 .read = { read_block, .done = on_read },
                                 .for_block.wake = on_block };
    thread_pool_submit(node->writer->threads, &fill->read);
    return true;
}
