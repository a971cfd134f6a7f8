#include "daemon/write/staging/real_access.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "daemon/store/access_dir.h"

enum { USERS_MAX = 256, OTHER_ENTRIES = 5, ALL = R_OK | W_OK | X_OK };

struct acl {
    struct posix_acl_xattr_header header;
    struct posix_acl_xattr_entry entries[USERS_MAX + OTHER_ENTRIES];
    size_t count;
};

/* Entries must come in the order of their tags. A second one for a user adds to the first. */
static void add_entry(struct acl *acl, unsigned tag, uint32_t id, unsigned rights)
{
    struct posix_acl_xattr_entry *entry = acl->entries, *end = entry + acl->count;
    while (entry < end && (entry->e_tag != htole16(tag) || entry->e_id != htole32(id)))
        entry++;
    if (entry == end && tag == ACL_USER && acl->count > USERS_MAX)
        return;
    if (entry == end)
        acl->entries[acl->count++] = (struct posix_acl_xattr_entry){ htole16(tag), 0, htole32(id) };
    entry->e_perm |= htole16(rights & ALL);
}

static bool lets_all_write(const struct access_scope *access)
{
    mode_t readers = access->mode & 0444;
    return (access->mode << 1 & readers) == readers;
}

/* The bits of a mode that the real file may have. A write to a file must pass the daemon if it is
 * not the owner's, or has a setuid bit to clear. */
static mode_t safe_bits(const struct access_scope *access, const struct attr *shown,
                        bool is_directory)
{
    mode_t writes = shown->uid == access->owner ? access->mode & S_IWUSR
                    : access->mode & 0022       ? S_IWUSR
                                                : 0;
    if (!is_directory && shown->mode & (S_ISUID | S_ISGID))
        writes = 0;
    else if (is_directory && lets_all_write(access))
        writes = 0222;
    else if (is_directory && shown->gid == access->group)
        writes |= access->mode & S_IWGRP;
    return shown->mode & (0555 | writes);
}

static unsigned rights_of_grant(const struct owner *owner, const struct attr *shown)
{
    bool reads = owner->flags & (OWNER_READS | OWNER_MAY_READ) || owner->grantee - 1 == shown->uid;
    return (reads ? R_OK : 0) | (owner->flags & OWNER_MAY_WRITE ? W_OK : 0);
}

/* Those in the real group would not count as others, so they get what both classes have. */
static int set_acl(int fd, mode_t bits, const struct attr *shown, const struct staged_file *file,
                   bool names_owner)
{
    struct acl acl;
    acl.header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
    acl.count = 0;
    add_entry(&acl, ACL_USER_OBJ, UINT32_MAX, ALL);
    if (names_owner)
        add_entry(&acl, ACL_USER, shown->uid, bits >> 6);
    for (size_t i = 0; file && i < file->owner_count; i++)
        if (file->owners[i].grantee)
            add_entry(&acl, ACL_USER, (uint32_t)(file->owners[i].grantee - 1),
                      rights_of_grant(&file->owners[i], shown));
    add_entry(&acl, ACL_GROUP_OBJ, UINT32_MAX, bits >> 3 & bits);
    if (names_owner)
        add_entry(&acl, ACL_GROUP, shown->gid, bits >> 3);
    add_entry(&acl, ACL_MASK, UINT32_MAX, ALL);
    add_entry(&acl, ACL_OTHER, UINT32_MAX, names_owner ? bits : bits >> 3 & bits);
    size_t size = sizeof acl.header + acl.count * sizeof *acl.entries;
    return fsetxattr(fd, ACL_XATTR_NAME, &acl, size, 0) < 0 ? -errno : 0;
}

/* `file` is NULL for a directory. Setting the ACL is one step, so nobody is refused meanwhile. */
static int apply(const struct staging_dir *dir, int fd, const struct attr *shown,
                 const struct staged_file *file, mode_t marks)
{
    struct stat st;
    if (fstat(fd, &st) < 0 ||
        (st.st_uid != dir->daemon_uid && fchown(fd, dir->daemon_uid, getegid()) < 0) ||
        ((st.st_mode & 07000) != marks && fchmod(fd, marks | (st.st_mode & 0777) | S_IRWXU) < 0))
        return -errno;
    mode_t bits = safe_bits(&dir->access, shown, !file);
    int err = set_acl(fd, bits, shown, file, true);
    /* The daemon's user namespace may have no such owner, and then neither has any client. */
    return err == -EINVAL ? set_acl(fd, bits, shown, file, false) : err;
}

static struct path_text link_of(uint64_t file, uint64_t grantee)
{
    return format_path("%" PRIu64 "/%016" PRIx64, grantee - 1, file);
}

static int make_user_directory(const struct staging_dir *dir, uint64_t grantee)
{
    struct path_text name = format_path("%" PRIu64, grantee - 1);
    int fd = mkdirat(dir->grants, name.text, 0700) < 0 ? -errno
                                                       : open_subdirectory(dir->grants, name.text);
    if (fd < 0)
        return fd;
    int err = access_dir_apply(
        fd, &(struct access_scope){ (uid_t)(grantee - 1), getegid(), S_IRUSR }, false, 0);
    close(fd);
    if (err < 0)
        unlinkat(dir->grants, name.text, AT_REMOVEDIR);
    return err;
}

static int grant(const struct staging_dir *dir, uint64_t file, uint64_t grantee)
{
    struct path_text from = format_path("%016" PRIx64, file), to = link_of(file, grantee);
    if (linkat(dir->data, from.text, dir->grants, to.text, 0) == 0 || errno == EEXIST)
        return 0;
    int err = errno == ENOENT ? make_user_directory(dir, grantee) : -errno;
    return err == 0 && linkat(dir->data, from.text, dir->grants, to.text, 0) < 0 ? -errno : err;
}

int real_access_of_file(const struct staged_file *file, int fd)
{
    const struct staging_dir *dir = file->writer->dir;
    if (file->target) /* only the daemon reads it */
        return 0;
    if (!staging_dir_is_shared(dir))
        return access_dir_apply(fd, &dir->access, true, STAGED_FILE_MARK);
    int err = apply(dir, fd, &file->saved.attributes, file, STAGED_FILE_MARK);
    for (size_t i = 0; err == 0 && i < file->owner_count; i++)
        if (file->owners[i].grantee)
            err = grant(dir, file->saved.id, file->owners[i].grantee);
    return err;
}

int real_access_of_directory(const struct staging_dir *dir, int fd, const struct attr *shown)
{
    return staging_dir_is_shared(dir)
               ? apply(dir, fd, shown, NULL, UPPER_DIRECTORY_MARK | (shown->mode & S_ISVTX))
               : access_dir_apply(fd, &dir->access, true, UPPER_DIRECTORY_MARK);
}

void real_access_revoke(const struct staging_dir *dir, uint64_t file, uint64_t grantee)
{
    unlinkat(dir->grants, link_of(file, grantee).text, 0);
}

static void sweep_user(const struct writer *writer, const char *name)
{
    uint64_t grantee = strtoull(name, NULL, 10) + 1, id;
    DIR *links = open_listing(writer->dir->grants, name);
    for (const struct dirent *entry; links && (entry = readdir(links));) {
        const char *rest = entry->d_name;
        const struct staged_file *file = text_take_hex(&rest, &id) ? staged_find(writer, id) : NULL;
        if (!file || !staged_is_granted_to(file, grantee))
            unlinkat(dirfd(links), entry->d_name, 0);
    }
    if (links)
        closedir(links);
    unlinkat(writer->dir->grants, name, AT_REMOVEDIR);
}

void real_access_sweep(const struct writer *writer)
{
    DIR *users = open_listing(writer->dir->grants, ".");
    for (const struct dirent *entry; users && (entry = readdir(users));)
        if (entry->d_name[0] != '.')
            sweep_user(writer, entry->d_name);
    if (users)
        closedir(users);
}
