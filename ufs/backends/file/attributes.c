#include "ufs/backends/file/attributes.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/files.h"
#include "ufs/backends/file/stat.h"
#include "ufs/core/stored.h"

#define ATTRIBUTES_XATTR "user.accel.attributes"

enum { OWNER_BITS = 07700 };

static int read_stored(int directory, const char *name, struct ufs_attr *attr)
{
    char text[STORED_TEXT_MAX] = "";
    ssize_t size = *name ? lgetxattr(PATH_OF("/proc/self/fd/%d/%s", directory, name),
                                     ATTRIBUTES_XATTR, text, sizeof text - 1)
                         : fgetxattr(directory, ATTRIBUTES_XATTR, text, sizeof text - 1);
    int err = size < 0 ? -errno : 0;
    stored_parse_text(text, attr);
    return err;
}

static void add_real(const struct stat *st, struct ufs_attr *attr)
{
    stored_copy(attr, &(struct attr){ .mtime_ns = time_in_ns(st->st_mtim),
                                      .mode = ATTR_HAS_ANY | (st->st_mode & ATTR_PERMISSIONS),
                                      .uid = st->st_uid,
                                      .gid = st->st_gid,
                                      .atime_ns = time_in_ns(st->st_mtim) });
}

/* What was changed in the source since, by a chmod, a chown or a write, wins over what is stored.
 */
void local_add_attributes(int directory, const char *name, const struct stat *st,
                          enum ufs_attributes shown, struct ufs_attr *attr)
{
    if (shown == UFS_ATTRIBUTES_OFF)
        return;
    int err = read_stored(directory, name, attr);
    if (!(attr->mode & ATTR_HAS_ANY)) {
        /* Where there are no extended attributes, any private entry may be one that accel made. */
        if (shown == UFS_ATTRIBUTES_ALL || (err == -ENOTSUP && !(st->st_mode & S_IROTH)))
            add_real(st, attr);
        return;
    }
    if (st->st_uid != geteuid() && attr->mode & ATTR_HAS_OWNER) {
        attr->uid = st->st_uid;
        attr->gid = st->st_gid;
    }
    if (attr->mode & ATTR_HAS_MODE)
        attr->mode = (attr->mode & (ATTR_HAS_ANY | OWNER_BITS)) | (st->st_mode & 077);
    if (attr->mode & ATTR_HAS_TIMES && time_of_ns(attr->mtime_ns).tv_sec != st->st_mtime) {
        attr->mode &= ~ATTR_HAS_TIMES;
        attr->mtime_ns = attr->uploaded_ns;
    }
}

int local_give_owner(int directory, const char *name, const struct attr *attr)
{
    if (geteuid() != 0)
        return -EPERM;
    return local_outcome(
        fchownat(directory, name, attr->uid, attr->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
}

/* No real file becomes setuid. Not every file system keeps a mode, an owner or the xattr. */
int local_set_attributes(int fd, const struct ufs_write *write)
{
    const struct attr *attr = &write->attributes;
    char buffer[STORED_TEXT_MAX];
    struct text text = TEXT_ON(buffer);
    struct stat st;
    if (fstat(fd, &st) < 0)
        return local_failure();
    stored_format_text(write, &text);
    if (!(st.st_mode & S_IWUSR))
        fchmod(fd, (st.st_mode & 01777) | S_IWUSR);
    int err = local_outcome(text.length ? fsetxattr(fd, ATTRIBUTES_XATTR, buffer, text.length, 0)
                                        : fremovexattr(fd, ATTRIBUTES_XATTR));
    if (attr->mode & ATTR_HAS_OWNER && local_give_owner(fd, "", attr) == -EDQUOT)
        err = -EDQUOT;
    mode_t mode = (attr->mode & ATTR_HAS_MODE ? attr->mode : st.st_mode) & 01777;
    fchmod(fd, mode | (S_ISDIR(st.st_mode) ? S_IRWXU | (st.st_mode & S_ISGID) : S_IRUSR));
    if (attr->mode & ATTR_HAS_TIMES)
        futimens(fd, (struct timespec[]){ time_of_ns(attr->atime_ns), time_of_ns(attr->mtime_ns) });
    return err == -ENOTSUP || err == -ENODATA ? 0 : err;
}

void local_inherit_attributes(int fd, int origin, const struct ufs_write *write)
{
    struct stat st;
    struct ufs_attr attr = { 0 };
    if (fstat(origin, &st) < 0 || fgetxattr(origin, ATTRIBUTES_XATTR, NULL, 0) <= 0)
        return;
    local_add_attributes(origin, "", &st, UFS_ATTRIBUTES_OWN, &attr);
    if (!write->keeps_bytes)
        attr.mode &= ~ATTR_HAS_TIMES;
    local_set_attributes(fd, &(struct ufs_write){ .attributes = *(struct attr *)&attr });
}
