#include "daemon/write/overlay/filter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/write/overlay/tree.h"
#include "daemon/write/staging/staging_dir.h"
#include "ipc/upper_filter.h"

struct filter {
    struct upper_filter *shared;
    uint8_t users[UPPER_FILTER_WORDS][64]; /* of each bit; at UINT8_MAX it stays set for good */
};

/* The file is written in place, since clients of earlier daemons have it mapped. */
static int write_epoch(const struct writer *writer)
{
    int fd = openat(writer->dir->top, UPPER_EPOCH_NAME, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                    0644);
    if (fd < 0)
        return -errno;
    int err = pwrite_fully(fd, &writer->config.epoch, sizeof writer->config.epoch, 0);
    if (err == 0 && fchmod(fd, 0644) < 0) /* whatever the umask */
        err = -errno;
    close(fd);
    return err;
}

/* The zeros are written out, because a store to a hole in a full tmpfs raises SIGBUS. */
static int map_new_file(const char *path, struct upper_filter **out)
{
    struct upper_filter *zeros = xzalloc(sizeof *zeros);
    int err = replace_file(path, zeros, sizeof *zeros, 0644);
    free(zeros);
    int fd = err < 0 ? -1 : open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return err < 0 ? err : -errno;
    *out = mmap(NULL, sizeof **out, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    err = *out == MAP_FAILED ? -errno : 0;
    close(fd);
    return err;
}

static struct path_text path_of(const struct writer *writer)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    layout_mount_file(&text, layout_run_dir(), writer->config.mount_id, UPPER_FILTER_NAME);
    return path;
}

void filter_open(struct writer *writer)
{
    if (writer->dir->top < 0) /* the writer is about to fail */
        return;
    struct upper_filter *shared = NULL;
    int err = write_epoch(writer);
    if (err < 0 || (err = map_new_file(path_of(writer).text, &shared)) < 0) {
        log_warning("%s: cannot share which names were written: %s; each open and stat there "
                    "costs a system call; free some space in %s and %s",
                    writer->mount_path, strerror(-err), layout_run_dir(), writer->dir->path);
        return;
    }
    struct filter *filter = writer->overlay->filter = NEW(struct filter);
    filter->shared = shared;
}

void filter_close(struct writer *writer)
{
    struct filter *filter = writer->overlay->filter;
    if (!filter)
        return;
    filter->shared->epoch = 0;
    munmap(filter->shared, sizeof *filter->shared);
    unlink(path_of(writer).text);
    free(filter);
    writer->overlay->filter = NULL;
}

static void count(const struct overlay_node *node, enum upper_shape shape, int change)
{
    struct filter *filter = node->writer->overlay->filter;
    struct upper_bits bits = upper_bits_of(index_hash(node->key, strlen(node->key)), shape);
    uint64_t word = filter->shared->words[bits.word];
    for (uint64_t rest = bits.mask; rest; rest &= rest - 1) {
        uint8_t *users = &filter->users[bits.word][__builtin_ctzll(rest)];
        if (*users < UINT8_MAX)
            *users += change;
        uint64_t bit = rest & -rest;
        word = *users ? word | bit : word & ~bit;
    }
    filter->shared->words[bits.word] = word;
    _Atomic uint64_t *used = &filter->shared->used_words[bits.word / 64];
    uint64_t bit = UINT64_C(1) << bits.word % 64;
    *used = word ? *used | bit : *used & ~bit;
}

static bool is_unsearchable(const struct overlay_node *node)
{
    const struct writer *writer = node->writer;
    const struct attr *shown = &node->saved.attributes;
    struct access_scope user = { .owner = writer->posix.is_shared ? writer->dir->daemon_uid
                                                                  : writer->access.owner };
    struct stat st = { .st_mode = shown->mode, .st_uid = shown->uid, .st_gid = shown->gid };
    return node->saved.kind == NODE_DIRECTORY && !access_scope_has_rights(&user, &st, S_IXOTH);
}

void filter_add(struct overlay_node *node)
{
    struct filter *filter = node->writer->overlay->filter;
    if (filter && node->is_unsearchable != is_unsearchable(node)) {
        node->is_unsearchable = !node->is_unsearchable;
        filter->shared->unsearchable += node->is_unsearchable ? 1 : UINT64_MAX;
    }
    enum upper_shape shape = node->saved.kind == NODE_DIRECTORY ? UPPER_DIRECTORY : UPPER_LEAF;
    if (!filter || node->saved.kind == NODE_CLEAR)
        return;
    if (node->file && !filter->shared->has_staged_files)
        filter->shared->has_staged_files = true;
    if (!(node->filtered_shapes & 1U << shape))
        count(node, shape, 1);
    node->filtered_shapes |= 1U << shape;
}

void filter_remove(struct overlay_node *node)
{
    for (enum upper_shape shape = 0; shape < N_UPPER_SHAPES; shape++)
        if (node->writer->overlay->filter && node->filtered_shapes & 1U << shape)
            count(node, shape, -1);
}

/* Every lookup of every client loads these two, so they are stored only when they change. */
void filter_publish(struct writer *writer)
{
    struct filter *filter = writer->overlay->filter;
    if (filter && filter->shared->has_staged_files && !staged_next(writer, NULL))
        filter->shared->has_staged_files = false;
    if (filter && !filter->shared->epoch)
        filter->shared->epoch = writer->config.epoch;
}
