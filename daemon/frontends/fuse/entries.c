#include "daemon/frontends/fuse/entries.h"

#include "daemon/frontends/fuse/handles.h"
#include "daemon/frontends/fuse/notices.h"

enum { TIME_OFFSETS = 100003 };

bool inode_takes(const struct kernel_mount *km, struct inode *inode, const struct stat *st,
                 const struct vfs_facts *facts)
{
    if ((inode->shown.mode ^ st->st_mode) & S_IFMT)
        return false;
    if (S_ISDIR(st->st_mode) || inode->identity == facts->identity)
        return true;
    if (!km->traits.is_writable || handle_with(inode, 0))
        return false;
    inode->identity = facts->identity;
    inode->has_stale_pages = true;
    return true;
}

/* What was written here is handed over to the index in time, and expires from then on. */
static double seconds_fresh(const struct kernel_mount *km, const struct vfs_facts *facts)
{
    if (facts->is_open_for_writing || kernel_mount_is_closing(km))
        return 0;
    return MIN(facts->fresh_for, (double)mount_config(km->mount)->metadata_ttl_ms / 1000);
}

/* Without allow_other the kernel itself lets nobody else in. */
static void show_access(const struct kernel_mount *km, struct stat *root)
{
    const struct access_scope *access = &mount_config(km->mount)->access;
    root->st_uid = access->owner;
    root->st_gid = access->group;
    root->st_mode &=
        ~(mode_t)((access->mode & S_IRGRP ? 0 : S_IRWXG) | (access->mode & S_IROTH ? 0 : S_IRWXO));
}

/* The kernel drops a file's pages when it is shown another time. Two writes within one tick of the
 * clock leave the same time, and the library does not announce its writes. So while the time of a
 * file that it has open is recent, no two replies give the same nanosecond. */
static void vary_recent_time(struct kernel_mount *km, struct inode *inode,
                             const struct vfs_facts *facts, struct stat *st)
{
    const struct handle *writer = inode->handles;
    while (writer && !handle_writes(writer))
        writer = writer->next;
    inode->has_other_writer = facts->is_open_for_writing && (inode->has_other_writer || !writer);
    int64_t time = time_in_ns(st->st_mtim);
    if (inode->has_other_writer && llabs(clock_wall_ns() - time) < SECOND_NS)
        st->st_mtim = time_of_ns(time + 1 + km->time_offset++ % TIME_OFFSETS);
}

struct inode *entry_make(struct kernel_mount *km, struct inode *parent, const char *name,
                         const struct stat *st, const struct vfs_facts *facts,
                         struct fuse_entry_param *entry)
{
    struct inode *inode = parent ? inode_child(&km->inodes, parent, name) : NULL;
    if (!inode || !inode_takes(km, inode, st, facts)) {
        if (!(inode = inode_new(&km->inodes, parent, name, st->st_mode)))
            return NULL;
        inode->identity = facts->identity;
    }
    inode->lookups++;
    inode_note_shown(inode, st);
    double seconds = seconds_fresh(km, facts);
    inode->has_cached_attributes = seconds > 0;
    *entry =
        (struct fuse_entry_param){ .ino = inode_id(&km->inodes, inode),
                                   .attr = *st,
                                   .attr_timeout = seconds,
                                   .entry_timeout = caches_name_of(km, st->st_mode) ? seconds : 0 };
    vary_recent_time(km, inode, facts, &entry->attr);
    return inode;
}

void reply_with_entry(struct call *call, const struct vfs_result *result)
{
    struct kernel_mount *km = call->km;
    struct fuse_entry_param entry;
    struct inode *inode = NULL;
    if (result->error < 0) {
        call_end_with_result(call, result);
    } else if (!(inode = entry_make(km, call->inode, call->name, &result->st, &result->facts,
                                    &entry))) {
        call_end(call, -ENFILE);
    } else {
        if (fuse_reply_entry(call->request, &entry) < 0)
            inode_forget(&km->inodes, inode, 1);
        call_free(call);
    }
}

void reply_with_attributes(struct call *call, const struct vfs_result *result)
{
    struct kernel_mount *km = call->km;
    if (result->error < 0 || kernel_mount_is_closing(km)) {
        call_end_with_result(call, result->error < 0 ? result
                                                     : &(struct vfs_result){ .error = -ECANCELED });
        return;
    }
    struct stat st = result->st;
    if (inode_id(&km->inodes, call->inode) == FUSE_ROOT_ID && km->traits.allows_others)
        show_access(km, &st);
    st.st_nlink = inode_has_name(&km->inodes, call->inode);
    inode_note_shown(call->inode, &st);
    vary_recent_time(km, call->inode, &result->facts, &st);
    double seconds = st.st_nlink ? seconds_fresh(km, &result->facts) : 0;
    call->inode->has_cached_attributes = seconds > 0;
    fuse_reply_attr(call->request, &st, seconds);
    call_free(call);
}

void reply_with_last_attributes(struct call *call)
{
    struct stat st = inode_last_shown(call->inode);
    st.st_nlink = !call->km->traits.is_writable || inode_has_name(&call->km->inodes, call->inode);
    fuse_reply_attr(call->request, &st, 0);
    call_free(call);
}
