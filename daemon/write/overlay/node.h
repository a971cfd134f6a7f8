/* daemon/write/overlay/node.h: the overlay in memory: a tree with a node for each key that has been
 * written to, or has one below it. The upper tree (upper.h) is made to show the same to programs.
 *
 * A node is *active* while it goes before the index. Once the index and the cache have what was
 * written, it is *retired*, and only its attributes still count.
 * Ownership: a node that shows nothing and is not in use is freed at the start of a later turn. So
 * whoever waits keeps a key and not a pointer.
 * The enum values and `saved` are part of the journal's format. */
#pragma once

#include "daemon/write/staging/staged_file.h"

enum node_kind {
    NODE_CLEAR, /* the index shows through */
    NODE_WHITEOUT,
    NODE_DIRECTORY,
    NODE_FILE,     /* a staged file, which may hold a symbolic link */
    NODE_REDIRECT, /* a file whose bytes are what the source has at `target`, which may be itself */
};

enum {
    NODE_RETIRED = 1,
    NODE_MADE = 2,           /* a directory that this daemon has made in the source */
    NODE_BASE_IS_GUESS = 4,  /* see upload/precondition.h */
    NODE_INDEX_IS_STALE = 8, /* the index may not have its base yet */
    NODE_IN_DOUBT = 1 << 4,  /* an upload that was later skipped may have landed */
    NODE_NEW = 1 << 5,       /* a directory where the source had none; until it is retired */
    NODE_BEGUN = 1 << 6,     /* a directory whose marker, or a file below it, has begun to go up */
    NODE_OPENED_BLINDLY = 1 << 7, /* O_TRUNC took it for a new name, and the source was not asked */
    NODE_HAS_MET_LINK = 1 << 8,   /* and a check has since found a link there */
};

enum base_kind { BASE_UNKNOWN, BASE_ABSENT, BASE_FILE, BASE_DIRECTORY };

/* What the source has under a key, before any upload that is pending. */
struct base {
    uint32_t kind, checked;
    uint64_t size;
    int64_t mtime;
    uint64_t content;   /* the content id of the upload that put it there; or 0 */
    struct attr stored; /* whether a BASE_FILE is a link, and the attributes that the source has */
};

/* Nodes wait to be retired, and then to be forgotten, on these lists. Each is in order of age. */
enum node_age_list { AGE_NONE, AGE_ACTIVE, AGE_REMOVED, AGE_RETIRED, N_AGE_LISTS };

struct overlay_node {
    struct node_state {
        uint32_t kind, flags;
        uint32_t opened; /* the wall time at which it began to be replaced */
        struct attr attributes;
        struct base base;
        uint64_t key_hash; /* see inodes.h */
    } saved;
    char *tag; /* of its base; never NULL */
    struct staged_file *file;
    struct overlay_node *target, *redirected_from;
    struct writer *writer;
    struct overlay_node *parent, *children, *prev_sibling, *next_sibling;
    struct overlay_node *prev, *next; /* on its age list */
    uint64_t active_at;               /* in nanoseconds, so that no two are equal */
    int64_t changed_at;  /* of a directory: the wall time of the last change to its names */
    uint64_t emptied_by; /* the process that last removed a name from this directory */
    bool is_moving;      /* it is part of the rename that is under way */

    /* upload/ keeps these. */
    bool is_busy, is_checking, has_skipped;
    struct upload *uploads, *readers; /* of this key, and that copy from it; oldest first */
    struct overlay_node *busy_children, *prev_busy, *next_busy; /* with uploads at or below them */
    uint64_t last_store, last_save; /* the latest store at or below it, and the latest save at it */

    /* These are private to overlay/. */
    enum node_age_list age_list;
    bool is_unsaved, is_unshown, awaits_showing, awaits_sweep, is_building;
    uint8_t filtered_shapes; /* a bit for each enum upper_shape */
    bool is_unsearchable;    /* it is counted in the filter */
    uint64_t shown_access;   /* a hash of the mode and owner that its real directory was given */
    int watch;               /* of inotify; 0 for none */
    struct overlay_node *next_unsaved, *next_to_show;
    UT_hash_handle hh, by_watch;

    const char *name; /* the last part of the key */
    char key[];
};

void overlay_open(struct writer *writer);
void overlay_close(struct writer *writer);

struct overlay_node *overlay_root(const struct writer *writer);
struct overlay_node *overlay_find_node(const struct writer *writer, const char *key, size_t length);
struct overlay_node *overlay_get_node(struct writer *writer, const char *key,
                                      size_t length); /* a new one is clear */

/* Readies a key to be changed: each directory above it is shown, and its base is known as far as
 * the index knows it. What the index has there becomes a redirect or a directory. */
struct overlay_node *overlay_activate(struct writer *writer, const char *key);

/* Whoever changes a node calls one of these, and the next batch journals it. With the first, the
 * batch also shows it anew. The functions below do that themselves. */
void overlay_mark_changed(struct overlay_node *node);
void overlay_mark_unsaved(struct overlay_node *node);

void overlay_show(struct overlay_node *node,
                  enum node_kind kind); /* clear, whiteout or directory */
void overlay_show_file(struct overlay_node *node, struct staged_file *file);
void overlay_show_redirect(struct overlay_node *node, struct overlay_node *target);
void overlay_show_base(struct overlay_node *node); /* what the source has */
void overlay_touch_directory(struct overlay_node *directory);
void overlay_set_base(struct overlay_node *node, enum base_kind kind, const struct ufs_attr *attr,
                      uint32_t checked);

void overlay_enqueue(struct overlay_node *node, enum node_age_list list);
void overlay_keep_active(struct overlay_node *node);
void overlay_note_uploaded(struct overlay_node *node); /* one of its uploads has ended */
void overlay_mark_retired(struct overlay_node *node);
void overlay_supersede(struct overlay_node *node); /* somebody else has changed the object since */
struct overlay_node *overlay_oldest(const struct writer *writer, enum node_age_list list);
size_t overlay_retired_count(const struct writer *writer);

/* Of what the node shows, with the kind. A staged file's times are as of its last probe. */
struct attr overlay_attributes(const struct overlay_node *node);

/* Whether it, or a directory above it, is closed (ipc/posix.h). NULL is fine. */
bool overlay_is_closed(const struct overlay_node *node);

/* Looks at some more nodes, and takes what other nodes have since changed of their attributes. */
void overlay_review(struct writer *writer);

struct ufs_attr overlay_base_attr(const struct overlay_node *node);
uint64_t overlay_identity(const struct overlay_node *redirect);

/* Whether nothing is left to do for it, or for anything below it. */
bool overlay_is_idle(const struct overlay_node *node);

/* Whether this daemon has just made the directory and is still filling it. NULL is fine. */
bool overlay_is_own_directory(const struct overlay_node *node);

/* A key for a file beside it, with its name cut to fit. It is empty if the path is too long. */
struct path_text overlay_key_beside(const struct overlay_node *node, const char *prefix,
                                    const char *suffix, uint64_t id);

/* Frees the nodes that earlier batches have left needless, for a slice of time. */
void overlay_sweep(struct writer *writer);

/* Before a batch, the second adds the changed nodes to the journal's frame. */
bool overlay_has_unsaved(const struct writer *writer);
void overlay_save(struct writer *writer);

static inline bool node_is_active(const struct overlay_node *node)
{
    return node && node->saved.kind != NODE_CLEAR && !(node->saved.flags & NODE_RETIRED);
}

static inline bool node_is_link(const struct overlay_node *node)
{
    return node->file ? node->file->target != NULL
                      : node->target && node->target->saved.base.stored.kind == ENTRY_LINK;
}

static inline bool node_is_in_use(const struct overlay_node *node)
{
    return node->uploads || node->readers || node->is_checking || node->is_moving ||
           (node->redirected_from && node->redirected_from != node);
}

static inline void attr_take_access(struct attr *attr, const struct attr *from)
{
    attr->mode = from->mode;
    attr->uid = from->uid;
    attr->gid = from->gid;
}

/* In seconds. A stored time says nothing of when the object was written. */
static inline int64_t upload_time_of(const struct ufs_attr *attr)
{
    return attr_seconds(attr->mode & ATTR_HAS_TIMES ? attr->uploaded_ns : attr->mtime_ns);
}

static inline enum base_kind base_kind_of(const struct ufs_attr *attr) /* NULL for nothing */
{
    return !attr ? BASE_ABSENT : attr->kind == ENTRY_DIRECTORY ? BASE_DIRECTORY : BASE_FILE;
}

#define EACH_CHILD(above, child)                                     \
    for (struct overlay_node * (child) = (above)->children; (child); \
         (child) = (child)->next_sibling)

/* In no order. */
#define EACH_NODE(writer, node) \
    for (struct overlay_node * (node) = overlay_root(writer); (node); (node) = (node)->hh.next)
