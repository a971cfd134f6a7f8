#include "ufs/backends/file/link.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/path.h"
#include "ufs/backends/file/attributes.h"

/* A link can have no extended attribute, so the fraction of its time is the mark. The second also
 * says that its owner is a stored one. */
enum { MADE_HERE_NS = 7000, OWNED_HERE_NS = 8000 };

static bool leaves_source(const char *key, const char *target)
{
    int depth = 0;
    for (; *key; key++)
        depth += *key == '/';
    for (const char *part = target; *target != '/' && *part && depth >= 0;
         part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        bool is_dots = length <= 2 && strspn(part, ".") == length;
        depth += is_dots ? 1 - (int)length : 1;
        part += length;
    }
    return depth < 0;
}

/* No directory of the key is a link, so each ".." at the start takes one part off the real path. */
static void make_absolute(const struct local_link *link, char target[PATH_MAX])
{
    char buffer[PATH_MAX];
    if (!realpath(*link->root ? link->root : "/", buffer))
        return;
    struct text path = { buffer, strlen(buffer), sizeof buffer, false };
    text_add(&path, "/");
    text_add(&path, link->key);
    text_cut(&path, path_parent_length(buffer, path.length));
    const char *rest = target;
    while (text_after(rest, "../") || strcmp(rest, "..") == 0) {
        text_cut(&path, path_parent_length(buffer, path.length));
        rest += 2 + strspn(rest + 2, "/");
    }
    text_add(&path, *rest || path.length == 0 ? "/" : "");
    text_add(&path, rest);
    if (!path.overflow)
        memcpy(target, buffer, path.length + 1);
}

int local_read_link(const struct local_link *link, const struct stat *st, enum ufs_attributes shown,
                    char target[PATH_MAX], struct ufs_attr *attr)
{
    const char *name = basename(link->key);
    ssize_t length = readlinkat(link->directory, name, target, LINK_TARGET_MAX);
    if (length <= 0)
        return length == 0 || errno == EINVAL ? -ENOENT : -errno;
    target[length] = '\0';
    bool has_owner = st->st_mtim.tv_nsec == OWNED_HERE_NS;
    bool is_made_here = has_owner || st->st_mtim.tv_nsec == MADE_HERE_NS;
    if (!is_made_here && leaves_source(link->key, target) &&
        (faccessat(link->directory, name, F_OK, AT_EACCESS) == 0 || errno == EACCES))
        make_absolute(link, target);
    attr->size = strlen(target);
    attr->is_described = true;
    if (shown == UFS_ATTRIBUTES_ALL || (shown && has_owner)) {
        attr->mode = ATTR_HAS_OWNER;
        attr->uid = st->st_uid;
        attr->gid = st->st_gid;
    }
    return 0;
}

void local_mark_link(int directory, const char *name, const struct ufs_write *write)
{
    const struct attr *attr = &write->attributes;
    struct timespec time = { attr->mode & ATTR_HAS_TIMES ? attr_seconds(attr->mtime_ns)
                                                         : clock_wall(),
                             MADE_HERE_NS };
    if (attr->mode & ATTR_HAS_OWNER && local_give_owner(directory, name, attr) == 0)
        time.tv_nsec = OWNED_HERE_NS;
    utimensat(directory, name, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW);
}
