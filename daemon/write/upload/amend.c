#include "daemon/write/upload/amend.h"

#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/queue.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/stored.h"

static bool amend(struct upload *upload, const struct attr *attr)
{
    struct attr before = upload->saved.attributes;
    bool differs = !stored_is_same(attr, &before);
    upload->saved.attributes = *attr;
    if (differs && upload->saved.flags & UPLOAD_IN_DOUBT)
        upload->saved.flags |= UPLOAD_AMENDED;
    if (differs && upload->attempt && upload->saved.kind == UFS_STORE &&
        !stored_is_within(&before, attr))
        attempt_withdraw(upload);
    upload_save(upload);
    return differs;
}

bool amend_attributes(struct overlay_node *node, struct upload_client client, bool sets_times)
{
    const struct staged_file *file = node->file;
    if (!node->parent || (file && staged_is_unpublished(file)))
        return false;
    struct attr attr = stored_of_node(node, stored_bits(node) | (sets_times ? ATTR_HAS_TIMES : 0));
    struct upload *latest = stored_latest_upload(node);
    /* The same bytes may still be on their way to a name that the file had before. */
    for (struct upload *each = file ? file->uploads : NULL; each; each = each->next_of_file)
        if (each != latest && !stored_is_within(&each->saved.attributes, &attr))
            amend(each, &attr);
    if (latest)
        return !is_removal(latest->saved.kind) && amend(latest, &attr);
    if (!writer_stores_attributes(node->writer) || stored_is_same(&attr, &node->saved.base.stored))
        return false;
    uploads_add(
        node, client,
        (struct upload_request){ UFS_SET_ATTRIBUTES, UPLOAD_UNORDERED, .attributes = &attr });
    return true;
}
