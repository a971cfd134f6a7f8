#include "daemon/frontends/fuse/notices.h"

#include <linux/fuse.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"

/* libfuse 3.14 cannot ask for a resend, and its releases differ in how they expire an entry. */
enum { NOTIFY_RESEND = 7, ENTRY_EXPIRE_ONLY = 1, NOTIFIERS_MAX = 8 };

struct notices {
    struct kernel_mount *km;
    struct work work;
    struct notice {
        uint32_t id;
        char *name; /* in the directory `id`; or NULL for the attributes of `id` */
    } * items;
    size_t count;
    void (*done)(void *context);
    void *context;
    bool has_names, is_sent, awaits_earlier;
    struct notices *prev, *next; /* among those that have been submitted */
};

/* It fails if the kernel has forgotten the inode meanwhile, which is just as good. */
static void send_notice(const struct kernel_mount *km, int code, const void *body, size_t size,
                        const char *name)
{
    size_t name_size = name ? strlen(name) + 1 : 0;
    struct fuse_out_header header = { (uint32_t)(sizeof header + size + name_size), code, 0 };
    struct iovec parts[] = { { &header, sizeof header },
                             { (void *)body, size },
                             { (void *)name, name_size } };
    (void)!writev(km->device.fd, parts, ARRAY_LEN(parts));
}

void notice_resend(const struct kernel_mount *km)
{
    send_notice(km, NOTIFY_RESEND, NULL, 0, NULL);
}

/* An entry that only expires stays the working directory of those who are in it. Before Linux 6.2
 * the flag is ignored. */
static void send_expiry(const struct kernel_mount *km, const struct notice *notice)
{
    struct {
        uint64_t parent;
        uint32_t length, flags;
    } body = { notice->id, (uint32_t)strlen(notice->name), ENTRY_EXPIRE_ONLY };
    send_notice(km, FUSE_NOTIFY_INVAL_ENTRY, &body, sizeof body, notice->name);
}

static void send_all(struct work *work)
{
    const struct notices *notices = CONTAINER_OF(work, struct notices, work);
    const struct kernel_mount *km = notices->km;
    for (size_t i = 0; i < notices->count; i++) {
        if (notices->items[i].name)
            send_expiry(km, &notices->items[i]);
        else
            fuse_lowlevel_notify_inval_inode(km->session, notices->items[i].id, -1, 0);
    }
}

static void end_batch(struct kernel_mount *km, struct notices *notices)
{
    LIST_TAKE_OUT(km->submitted, notices);
    if (notices->done)
        notices->done(notices->context);
    for (size_t i = 0; i < notices->count; i++)
        free(notices->items[i].name);
    free(notices->items);
    free(notices);
}

static void after_sending(struct work *work)
{
    struct notices *notices = CONTAINER_OF(work, struct notices, work);
    struct kernel_mount *km = notices->km;
    notices->is_sent = true;
    struct notices *next;
    DL_FOREACH_SAFE(km->submitted, notices, next)
        if (notices->is_sent && (!notices->awaits_earlier || notices == km->submitted))
            end_batch(km, notices);
}

static void submit(struct kernel_mount *km, bool awaits_earlier, void (*done)(void *context),
                   void *context)
{
    struct notices *notices = km->notices;
    if (!notices && !(awaits_earlier && km->submitted)) {
        if (done)
            done(context);
        return;
    }
    notices = notices ?: NEW(struct notices);
    km->notices = NULL;
    notices->km = km;
    notices->work = (struct work){ send_all, .done = after_sending };
    notices->awaits_earlier = awaits_earlier;
    notices->done = done;
    notices->context = context;
    DL_APPEND(km->submitted, notices);
    thread_pool_submit(km->notifiers, &notices->work);
}

void notices_submit(struct kernel_mount *km)
{
    submit(km, false, NULL, NULL);
}

bool notices_may_await_requests(const struct kernel_mount *km)
{
    for (const struct notices *notices = km->submitted; notices; notices = notices->next)
        if (notices->has_names && !notices->is_sent)
            return true;
    return false;
}

static void queue(struct kernel_mount *km, uint32_t id, const char *name)
{
    if (kernel_mount_is_closing(km))
        return;
    km->notices = km->notices ?: NEW(struct notices);
    km->notices->has_names |= name != NULL;
    APPEND(km->notices->items, km->notices->count) = (struct notice){ id, xstrdup_or_null(name) };
}

/* A needless one does harm: the kernel ignores a reply that it overtakes, and then keeps pages that
 * the reply would have shown to be stale. */
void notice_attributes(struct kernel_mount *km, struct inode *inode)
{
    if (inode->has_cached_attributes)
        queue(km, inode_id(&km->inodes, inode), NULL);
}

void notice_all_attributes(struct kernel_mount *km)
{
    for (uint32_t id = 1; id <= state_end(&km->state, TABLE_INODES); id++)
        if (inode_by_id(&km->inodes, id)->shown.mode)
            queue(km, id, NULL);
}

void notice_attributes_then(struct kernel_mount *km, struct inode *inode,
                            void (*done)(void *context), void *context)
{
    notices_submit(km);
    queue(km, inode_id(&km->inodes, inode), NULL);
    submit(km, false, done, context);
}

static void notice_name(struct kernel_mount *km, const struct inode *inode)
{
    if (inode->parent && !inode->is_displaced && caches_name_of(km, inode->shown.mode))
        queue(km, inode->parent, inode_name(&km->inodes, inode));
}

void notice_lost_name(struct kernel_mount *km, struct inode *inode)
{
    notice_name(km, inode);
    inode_displace(&km->inodes, inode);
}

/* Visits `top` and all that is below it. */
static struct inode *next_in_tree(const struct inodes *inodes, const struct inode *top,
                                  struct inode *inode)
{
    if (inode->children)
        return inode->children;
    while (inode != top && !inode->next)
        inode = inode_by_id(inodes, inode->parent);
    return inode == top ? NULL : inode->next;
}

/* Each upload of a directory is heard as a change at the source. On a writable mount it is enough
 * that the kernel asks for the attributes, which it needs to enter one; see attributes.c. */
static void notice_tree(struct kernel_mount *km, struct inode *top)
{
    for (struct inode *inode = top; inode; inode = next_in_tree(&km->inodes, top, inode)) {
        if (!km->traits.is_writable)
            notice_name(km, inode);
        notice_attributes(km, inode);
    }
}

static void notice_removal(struct kernel_mount *km, struct inode *inode)
{
    if (inode) {
        notice_attributes(km, inode);
        notice_lost_name(km, inode);
    }
}

static void notice_parent(struct kernel_mount *km, const char *key)
{
    struct inode *parent = inode_at(&km->inodes, key, path_parent_length(key, strlen(key)));
    if (parent && km->traits.is_writable)
        notice_attributes(km, parent);
}

/* A program that works in a renamed directory goes on doing so. The directories above its new name
 * get inodes if they have none. */
static void follow_rename(struct kernel_mount *km, struct inode *inode, const char *new_key)
{
    notice_name(km, inode);
    struct inode *parent = inode_at(&km->inodes, "", 0);
    char *copy = xstrdup(new_key), *rest = copy, *name = strsep(&rest, "/");
    for (; rest && parent; name = strsep(&rest, "/"))
        parent =
            inode_child(&km->inodes, parent, name) ?: inode_new(&km->inodes, parent, name, S_IFDIR);
    inode_move(&km->inodes, inode, parent, name);
    free(copy);
}

static void on_change(struct vfs_watcher *watcher, const struct vfs_change *change)
{
    struct kernel_mount *km = CONTAINER_OF(watcher, struct kernel_mount, watcher);
    struct inode *inode = inode_at(&km->inodes, change->key, strlen(change->key));
    switch (change->kind) {
    case VFS_RENAMED:
        notice_removal(km, inode_at(&km->inodes, change->new_key, strlen(change->new_key)));
        if (inode)
            follow_rename(km, inode, change->new_key);
        notice_parent(km, change->new_key);
        notice_parent(km, change->key);
        break;
    case VFS_REMOVED:
        notice_removal(km, inode);
        notice_parent(km, change->key);
        break;
    case VFS_CREATED:
    case VFS_REPLACED:
        notice_tree(km, inode);
        notice_parent(km, change->key);
        break;
    case VFS_ATTRIBUTES_SET:
    case VFS_OPENED:
    case VFS_MODIFIED:
    case VFS_CLOSED:
        if (inode) {
            inode->has_stale_pages |= change->kind != VFS_ATTRIBUTES_SET;
            inode->has_other_writer |= change->kind == VFS_OPENED;
            notice_attributes(km, inode);
        }
    }
}

static void settle(struct vfs_watcher *watcher, void (*done)(void *context), void *context)
{
    submit(CONTAINER_OF(watcher, struct kernel_mount, watcher), true, done, context);
}

void notices_start(struct kernel_mount *km)
{
    km->notifiers = thread_pool_open(km->poll.loop, NOTIFIERS_MAX);
    km->watcher = (struct vfs_watcher){ .changed = on_change, .settle = settle };
    vfs_watch(km->vfs, &km->watcher);
}

void notices_stop(struct kernel_mount *km)
{
    vfs_unwatch(km->vfs, &km->watcher);
    notices_submit(km);
}
