/* ufs/core/link.h: a symbolic link in a store that has none. It is the object NAME.rclonelink, with
 * the target as its bytes, as rclone keeps it. Any thread may call. */
#pragma once

#include <string.h>

#include "ufs/ufs.h"

#define LINK_SUFFIX ".rclonelink"

enum { LINK_SUFFIX_LENGTH = sizeof LINK_SUFFIX - 1 };

static inline bool link_is_tag(const char *tag)
{
    return tag && *tag == UFS_LINK_MARK;
}

/* Whether the key's last part is some name and the suffix. */
static inline bool link_is_key(const char *key)
{
    const char *name = basename(key);
    size_t length = strlen(name);
    return length > LINK_SUFFIX_LENGTH &&
           strcmp(name + length - LINK_SUFFIX_LENGTH, LINK_SUFFIX) == 0;
}

/* Turns the attr of an object with such a key into that of its link. An object whose bytes cannot
 * be a target stays a file under its own name, and then this returns false. */
static inline bool link_from_object(struct ufs_attr *attr)
{
    size_t length = strlen(attr->tag);
    if (attr->kind == ENTRY_DIRECTORY || attr->size == 0 || attr->size > LINK_TARGET_MAX ||
        length == UFS_TAG_MAX)
        return false;
    memmove(attr->tag + 1, attr->tag, length + 1);
    attr->tag[0] = UFS_LINK_MARK;
    attr->kind = ENTRY_LINK;
    return true;
}
