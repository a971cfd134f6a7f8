#include "daemon/write/upload/stored.h"

#include "daemon/write/upload/queue.h"

static bool has_defaults(const struct posix_mount *mount, const struct attr *attr)
{
    uint32_t mode = attr->kind == ENTRY_DIRECTORY ? posix_directory_mode(mount) : mount->file_mode;
    return attr->uid == mount->uid && attr->gid == mount->gid &&
           (attr->kind == ENTRY_LINK || attr->mode == mode);
}

struct attr stored_of_node(const struct overlay_node *node, uint32_t bits)
{
    struct attr attr = overlay_attributes(node);
    attr.identity = 0;
    if (!has_defaults(&node->writer->posix, &attr))
        bits |= ATTR_HAS_OWNER | (attr.kind == ENTRY_LINK ? 0 : ATTR_HAS_MODE);
    attr.mode |= writer_stores_attributes(node->writer) ? bits : 0;
    return attr;
}

struct upload *stored_latest_upload(const struct overlay_node *node)
{
    struct upload *last = last_upload_of(node);
    for (struct upload *each = last ? NULL : node->uploads; each; each = each->next_of_key)
        last = each->saved.kind == UFS_SET_ATTRIBUTES ? each : last;
    return last;
}

uint32_t stored_bits(const struct overlay_node *node)
{
    const struct upload *latest = stored_latest_upload(node);
    uint32_t queued = latest && !is_removal(latest->saved.kind) ? latest->saved.attributes.mode : 0;
    return (node->saved.base.stored.mode | queued) & ATTR_HAS_ANY;
}

/* An object that inherits would keep a stored mode, though the file now has the default one. */
struct attr stored_for_upload(const struct overlay_node *node, const struct upload_request *request)
{
    uint32_t inherited = request->from                      ? stored_bits(request->from)
                         : request->flags & UPLOAD_INHERITS ? stored_bits(node) & ~ATTR_HAS_TIMES
                                                            : 0;
    return stored_of_node(node, inherited | (request->has_times ? ATTR_HAS_TIMES : 0));
}

bool stored_closes(const struct upload *upload)
{
    const struct attr *attr = &upload->saved.attributes;
    return attr->mode & ATTR_HAS_MODE && posix_attr_is_closed(&upload->node->writer->posix, attr);
}

static bool has_same_owner(const struct attr *a, const struct attr *b)
{
    return a->uid == b->uid && a->gid == b->gid;
}

bool stored_is_same(const struct attr *a, const struct attr *b)
{
    uint32_t bits = a->mode & ATTR_HAS_ANY;
    return bits == (b->mode & ATTR_HAS_ANY) && (!(bits & ATTR_HAS_MODE) || a->mode == b->mode) &&
           (!(bits & ATTR_HAS_OWNER) || has_same_owner(a, b)) &&
           (!(bits & ATTR_HAS_TIMES) || (a->mtime_ns == b->mtime_ns && a->atime_ns == b->atime_ns));
}

bool stored_is_within(const struct attr *a, const struct attr *b)
{
    return has_same_owner(a, b) && !(a->mode & ~b->mode & ATTR_PERMISSIONS);
}
