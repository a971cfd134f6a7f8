/* daemon/frontends/fuse/inodes.h: the files and directories that the kernel knows, as a tree of
 * names. An inode's number in its table is the kernel's node id.
 *
 * The kernel caches pages by node id, so an inode stands for one identity of a file
 * (ipc/overlay.h). When its name comes to show another file, it is displaced. It lasts until the
 * kernel has forgotten it and nothing holds it. Loop thread only. */
#pragma once

#include <sys/stat.h>

#include "base/files.h"
#include "daemon/frontends/fuse/state.h"

enum { SHORT_NAME_MAX = 51 };

struct inode {
    uint64_t identity;
    uint64_t lookups; /* that the kernel has yet to forget */
    struct {
        uint64_t number, size;
        int64_t mtime_ns;
        uint32_t mode, uid, gid; /* a record with no mode is free */
    } shown;                     /* what the kernel was last told */
    uint32_t parent;             /* 0 for the root, and for one that was removed */
    uint32_t long_name;          /* a record of TABLE_NAMES; or 0 */
    bool is_displaced;           /* its name shows another file now */
    bool has_stale_pages, has_cached_attributes;
    bool has_other_writer; /* one that does not go through the kernel mount */
    char name[SHORT_NAME_MAX + 1];

    /* Each daemon works the rest out anew. */
    uint32_t holds, next_in_bucket;
    struct inode *children, *prev, *next;
    struct handle *handles;
};

struct inodes {
    struct state *state;
    uint32_t *buckets;
    size_t bucket_count;
};

void inodes_open(struct inodes *inodes, struct state *state);
void inodes_close(struct inodes *inodes);

struct inode *inode_by_id(const struct inodes *inodes, uint64_t id);
uint32_t inode_id(const struct inodes *inodes, const struct inode *inode);
const char *inode_name(const struct inodes *inodes, const struct inode *inode);
bool inode_has_name(const struct inodes *inodes, const struct inode *inode); /* the root has */

/* Each gives NULL if the kernel knows no such name. */
struct inode *inode_child(const struct inodes *inodes, const struct inode *parent,
                          const char *name);
struct inode *inode_at(const struct inodes *inodes, const char *key, size_t length);

/* The key of an inode, or of a `name` in it unless that is NULL. Errors: -ENAMETOOLONG, and -ENOENT
 * if it or a directory above it was removed or displaced. */
int inode_key(const struct inodes *inodes, const struct inode *inode, const char *name,
              struct path_text *key);

/* Each displaces any inode that has the name. With no `parent` there is no name. The first
 * gives NULL if the table is full, and the caller must count a lookup or hold the inode. */
struct inode *inode_new(struct inodes *inodes, struct inode *parent, const char *name, mode_t mode);
void inode_move(struct inodes *inodes, struct inode *inode, struct inode *parent, const char *name);

void inode_displace(struct inodes *inodes, struct inode *inode);

void inode_hold(struct inode *inode);
void inode_release(struct inodes *inodes, struct inode *inode);
void inode_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups);

void inode_note_shown(struct inode *inode, const struct stat *st);
struct stat inode_last_shown(const struct inode *inode);
