#include "daemon/frontends/fuse/inodes.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "ipc/posix.h"

_Static_assert(sizeof(struct inode) <= INODE_RECORD_SIZE, "an inode must fit its record");

enum { ROOT_ID = 1, BUCKETS_MIN = 1024 };

struct inode *inode_by_id(const struct inodes *inodes, uint64_t id)
{
    return state_record(inodes->state, TABLE_INODES, id);
}

uint32_t inode_id(const struct inodes *inodes, const struct inode *inode)
{
    return state_number(inodes->state, TABLE_INODES, inode);
}

const char *inode_name(const struct inodes *inodes, const struct inode *inode)
{
    return inode->long_name ? state_record(inodes->state, TABLE_NAMES, inode->long_name)
                            : inode->name;
}

bool inode_has_name(const struct inodes *inodes, const struct inode *inode)
{
    return (inode->parent && !inode->is_displaced) || inode == inode_by_id(inodes, ROOT_ID);
}

static uint32_t *bucket_of(const struct inodes *inodes, uint32_t parent, const char *name)
{
    uint64_t hash = index_hash(name, strlen(name)) + parent * UINT64_C(0x9e3779b1);
    return &inodes->buckets[hash & (inodes->bucket_count - 1)];
}

static void add_to_bucket(struct inodes *inodes, struct inode *inode)
{
    uint32_t *bucket = bucket_of(inodes, inode->parent, inode_name(inodes, inode));
    inode->next_in_bucket = *bucket;
    *bucket = inode_id(inodes, inode);
}

static void rebuild_buckets(struct inodes *inodes)
{
    inodes->bucket_count = BUCKETS_MIN;
    while (inodes->bucket_count <= inodes->state->header->ends[TABLE_INODES])
        inodes->bucket_count *= 2;
    free(inodes->buckets);
    inodes->buckets = xzalloc(inodes->bucket_count * sizeof *inodes->buckets);
    for (uint32_t id = 1; id <= state_end(inodes->state, TABLE_INODES); id++)
        if (id != ROOT_ID && inode_has_name(inodes, inode_by_id(inodes, id)))
            add_to_bucket(inodes, inode_by_id(inodes, id));
}

void inodes_open(struct inodes *inodes, struct state *state)
{
    *inodes = (struct inodes){ .state = state };
    if (state->header->ends[TABLE_INODES] == 0)
        inode_by_id(inodes, state_take(state, TABLE_INODES))->shown.mode = S_IFDIR;
    for (uint32_t id = 1; id <= state_end(state, TABLE_INODES); id++) {
        struct inode *inode = inode_by_id(inodes, id);
        inode->holds = id == ROOT_ID;
        inode->children = NULL;
        inode->handles = NULL;
        inode->has_stale_pages = true;
        if (!inode->shown.mode)
            state_give_back(state, TABLE_INODES, id);
    }
    for (uint32_t id = 1; id <= state_end(state, TABLE_INODES); id++) {
        struct inode *inode = inode_by_id(inodes, id);
        if (inode->parent)
            DL_APPEND(inode_by_id(inodes, inode->parent)->children, inode);
    }
    for (uint32_t number = 1; number <= state_end(state, TABLE_NAMES); number++)
        if (!*(char *)state_record(state, TABLE_NAMES, number))
            state_give_back(state, TABLE_NAMES, number);
    rebuild_buckets(inodes);
}

void inodes_close(struct inodes *inodes)
{
    free(inodes->buckets);
}

struct inode *inode_child(const struct inodes *inodes, const struct inode *parent, const char *name)
{
    uint32_t parent_id = inode_id(inodes, parent);
    for (uint32_t id = *bucket_of(inodes, parent_id, name); id;) {
        struct inode *inode = inode_by_id(inodes, id);
        if (inode->parent == parent_id && strcmp(inode_name(inodes, inode), name) == 0)
            return inode;
        id = inode->next_in_bucket;
    }
    return NULL;
}

struct inode *inode_at(const struct inodes *inodes, const char *key, size_t length)
{
    struct inode *inode = inode_by_id(inodes, ROOT_ID);
    for (size_t at = 0; inode && at < length;) {
        char name[NAME_MAX + 1];
        size_t size = strcspn(key + at, "/");
        if (size > NAME_MAX)
            return NULL;
        *(char *)mempcpy(name, key + at, size) = '\0';
        inode = inode_child(inodes, inode, name);
        at += size + 1;
    }
    return inode;
}

int inode_key(const struct inodes *inodes, const struct inode *inode, const char *name,
              struct path_text *key)
{
    char *end = key->text + sizeof key->text, *start = end;
    for (; name || (inode->parent && !inode->is_displaced); name = NULL) {
        if (!name) {
            name = inode_name(inodes, inode);
            inode = inode_by_id(inodes, inode->parent);
        }
        size_t length = strlen(name);
        if (length > NAME_MAX || length >= (size_t)(start - key->text))
            return -ENAMETOOLONG;
        start[-1] = start == end ? '\0' : '/';
        start -= length + 1;
        memcpy(start, name, length);
    }
    if (start == end)
        key->text[0] = '\0';
    memmove(key->text, start, (size_t)(end - start));
    return inode_has_name(inodes, inode) ? 0 : -ENOENT;
}

void inode_displace(struct inodes *inodes, struct inode *inode)
{
    if (!inode->parent || inode->is_displaced)
        return;
    uint32_t *link = bucket_of(inodes, inode->parent, inode_name(inodes, inode));
    while (inode_by_id(inodes, *link) != inode)
        link = &inode_by_id(inodes, *link)->next_in_bucket;
    *link = inode->next_in_bucket;
    inode->is_displaced = true;
}

/* Returns the former parent, which may now be unused. */
static struct inode *drop_name(struct inodes *inodes, struct inode *inode)
{
    if (!inode->parent)
        return NULL;
    struct inode *parent = inode_by_id(inodes, inode->parent);
    inode_displace(inodes, inode);
    LIST_TAKE_OUT(parent->children, inode);
    uint32_t long_name = inode->long_name;
    inode->parent = inode->long_name = 0;
    if (long_name)
        state_give_back(inodes->state, TABLE_NAMES, long_name);
    return parent;
}

static void free_if_unused(struct inodes *inodes, struct inode *inode)
{
    while (inode && !inode->lookups && !inode->holds && !inode->children) {
        struct inode *parent = drop_name(inodes, inode);
        state_give_back(inodes->state, TABLE_INODES, inode_id(inodes, inode));
        inode = parent;
    }
}

static bool is_at_or_above(const struct inodes *inodes, const struct inode *inode,
                           const struct inode *below)
{
    while (below != inode && below->parent)
        below = inode_by_id(inodes, below->parent);
    return below == inode;
}

/* The table of names is as long as that of inodes, so it has room. */
static void give_name(struct inodes *inodes, struct inode *inode, struct inode *parent,
                      const char *name)
{
    struct inode *other = inode_child(inodes, parent, name);
    if (other)
        inode_displace(inodes, other);
    size_t size = strlen(name) + 1;
    inode->long_name = size > sizeof inode->name ? state_take(inodes->state, TABLE_NAMES) : 0;
    memcpy((char *)inode_name(inodes, inode), name, size);
    inode->is_displaced = false;
    inode->parent = inode_id(inodes, parent);
    DL_APPEND(parent->children, inode);
    add_to_bucket(inodes, inode);
}

/* Renames by two ways in may be heard out of order, and must not make the tree a cycle. */
void inode_move(struct inodes *inodes, struct inode *inode, struct inode *parent, const char *name)
{
    struct inode *former = drop_name(inodes, inode);
    if (parent && !is_at_or_above(inodes, inode, parent))
        give_name(inodes, inode, parent, name);
    free_if_unused(inodes, former);
}

struct inode *inode_new(struct inodes *inodes, struct inode *parent, const char *name, mode_t mode)
{
    uint32_t id = state_take(inodes->state, TABLE_INODES);
    if (!id)
        return NULL;
    if (id >= inodes->bucket_count)
        rebuild_buckets(inodes);
    struct inode *inode = inode_by_id(inodes, id);
    inode->shown.mode = mode;
    inode_move(inodes, inode, parent, name);
    return inode;
}

void inode_hold(struct inode *inode)
{
    inode->holds++;
}

void inode_release(struct inodes *inodes, struct inode *inode)
{
    inode->holds--;
    free_if_unused(inodes, inode);
}

void inode_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups)
{
    inode->lookups -= MIN(lookups, inode->lookups);
    free_if_unused(inodes, inode);
}

void inode_note_shown(struct inode *inode, const struct stat *st)
{
    inode->shown = (__typeof__(inode->shown)){
        st->st_ino, (uint64_t)st->st_size, time_in_ns(st->st_mtim), st->st_mode, st->st_uid,
        st->st_gid
    };
}

struct stat inode_last_shown(const struct inode *inode)
{
    struct timespec time = time_of_ns(inode->shown.mtime_ns);
    return (struct stat){ .st_ino = inode->shown.number,
                          .st_mode = inode->shown.mode,
                          .st_uid = inode->shown.uid,
                          .st_gid = inode->shown.gid,
                          .st_size = (off_t)inode->shown.size,
                          .st_blksize = POSIX_IO_SIZE,
                          .st_blocks = (blkcnt_t)(ALIGN_UP(inode->shown.size, POSIX_IO_SIZE) / 512),
                          .st_atim = time,
                          .st_mtim = time,
                          .st_ctim = time };
}
