#include "preload/read/upper.h"

#include "base/path.h"
#include "preload/read/closed.h"
#include "preload/runtime/procfs.h"

enum { RACES_MAX = 100 };

int upper_path(const struct name *name, struct text *path)
{
    overlay_upper_tree(path, process.run_dir, name->mount->id);
    text_add(path, "/");
    text_add(path, name->key);
    return path->overflow ? -ENAMETOOLONG : 0;
}

const char *upper_parse_stub(const char *text, struct overlay_entry *entry)
{
    struct stub stub;
    if (!stub_parse(text, &stub))
        return NULL;
    *entry = (struct overlay_entry){ stub.kind == STUB_WHITEOUT   ? OVERLAY_WHITEOUT
                                     : stub.kind == STUB_METACOPY ? OVERLAY_METACOPY
                                     : stub.kind == STUB_REDIRECT ? OVERLAY_REDIRECT
                                                                  : OVERLAY_LINK,
                                     stub.attributes, .key_hash = stub.key_hash };
    entry->attr.size = stub.size;
    entry->attr.version = stub.version;
    return stub.source;
}

/* The stub's text overwrites the path. -EAGAIN means that the link has just been replaced. */
static int read_stub(char *path, struct overlay_entry *entry, const char **source)
{
    if (read_link(AT_FDCWD, path, path) < 0)
        return -EAGAIN;
    *source = upper_parse_stub(path, entry);
    return 0;
}

/* After ENOTDIR, finds the file or stub that is in place of one of the path's directories. */
static int read_obstacle(struct text *path, struct overlay_entry *entry)
{
    struct stat st;
    int err = -ENOTDIR;
    while (err == -ENOTDIR && path->length) {
        text_cut(path, path_parent_length(path->data, path->length));
        err = sys_stat(AT_FDCWD, path->data, &st, AT_SYMLINK_NOFOLLOW);
    }
    if (err < 0 || S_ISDIR(st.st_mode) ||
        (S_ISLNK(st.st_mode) && read_stub(path->data, entry, &(const char *){ 0 }) < 0))
        return -EAGAIN;
    *entry =
        (struct overlay_entry){ .kind = entry->kind == OVERLAY_WHITEOUT   ? OVERLAY_WHITEOUT
                                        : entry->kind == OVERLAY_METACOPY ? OVERLAY_NOTHING
                                                                          : OVERLAY_BELOW_FILE };
    return 0;
}

static int read_once(struct text *path, struct overlay_entry *entry)
{
    struct stat st;
    int err = sys_stat(AT_FDCWD, path->data, &st, AT_SYMLINK_NOFOLLOW);
    if (err < 0)
        return err == -ENOTDIR ? read_obstacle(path, entry) : err == -ENOENT ? 0 : err;
    if (S_ISLNK(st.st_mode))
        return read_stub(path->data, entry, &(const char *){ 0 });
    /* What a program has just made without the library has no xattr yet, and shows as it is. */
    struct xattr_meta meta = { .atime_ns = time_in_ns(st.st_atim),
                               time_in_ns(st.st_mtim),
                               st.st_mode & 0777,
                               st.st_uid,
                               st.st_gid };
    long size = sys(lgetxattr, path->data, XATTR_META_NAME, &meta, sizeof meta);
    if (size == -EACCES)
        return -EACCES;
    if (S_ISREG(st.st_mode) && size != sizeof meta && st.st_mode & STAGED_FILE_MARK)
        return -EAGAIN;
    if (S_ISREG(st.st_mode)) {
        *entry = overlay_staged_entry(&st, &meta);
    } else if (S_ISDIR(st.st_mode)) {
        entry->kind = meta.is_retired ? OVERLAY_METACOPY : OVERLAY_DIRECTORY;
        entry->attr = xattr_meta_attr(&meta);
        entry->attr.kind = ENTRY_DIRECTORY;
        entry->key_hash = meta.key_hash;
    }
    return 0;
}

int upper_read(const struct name *name, struct overlay_entry *entry)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    for (int races = 0; races < RACES_MAX; races++, text_cut(&path, 0)) {
        *entry = (struct overlay_entry){ 0 };
        int err = upper_path(name, &path) < 0 ? 0 : read_once(&path, entry);
        if (err != -EAGAIN)
            return err == -EACCES ? ERROR_CLOSED : err;
    }
    return -EIO;
}

/* The name may have been given to another file since this one was opened. */
void upper_describe(const struct name *name, const struct attr *attr, struct overlay_entry *entry)
{
    struct found found;
    int err = upper_read(name, entry);
    if (err == ERROR_CLOSED && (err = closed_stat(name, 0, &found, NULL)) == 0)
        *entry = found.entry;
    if (err < 0 || entry->kind == OVERLAY_STAGED || !overlay_holds_for(entry, attr))
        *entry = (struct overlay_entry){ .attr = *attr };
    entry->attr.size = attr->size;
}

void upper_describe_staged(int fd, struct overlay_entry *entry)
{
    struct stat st;
    struct xattr_meta meta;
    if (sys_fstat(fd, &st) == 0 && staged_meta(fd, "", &meta))
        *entry = overlay_staged_entry(&st, &meta);
}

const char *upper_stub_source(const struct name *name, uint64_t version, struct text *buffer)
{
    struct overlay_entry entry;
    const char *source = NULL;
    bool is_read = upper_path(name, buffer) == 0 && read_stub(buffer->data, &entry, &source) == 0;
    return is_read && source && entry.attr.version == version ? source : NULL;
}

int upper_follow_redirect(const struct name *name, uint64_t version, struct text *key,
                          struct name *source)
{
    const char *source_key = upper_stub_source(name, version, key);
    struct found found;
    if (!source_key && closed_stat(name, 0, &found, key->data) == 0 &&
        found.entry.kind == OVERLAY_REDIRECT && found.entry.attr.version == version)
        source_key = key->data;
    if (!source_key)
        return -EAGAIN;
    *source = name_of(name->mount, source_key, strlen(source_key));
    return 0;
}

static dev_t upper_device(struct mount *mount)
{
    if (mount->upper_device)
        return mount->upper_device;
    SCRATCH_OR_RETURN(path, 0);
    overlay_upper_tree(&path, process.run_dir, mount->id);
    struct stat st;
    if (sys_stat(AT_FDCWD, path.data, &st, 0) == 0)
        mount->upper_device = st.st_dev;
    return mount->upper_device;
}

bool upper_may_hold(mode_t mode, dev_t device)
{
    const struct mount_set *set = mounts_now();
    bool is_marked = S_ISLNK(mode) || (S_ISREG(mode) && mode & STAGED_FILE_MARK) ||
                     (S_ISDIR(mode) && mode & UPPER_DIRECTORY_MARK);
    for (size_t i = 0; is_marked && set && i < set->count; i++)
        if (set->mounts[i]->is_writable && upper_device(set->mounts[i]) == device)
            return true;
    return false;
}

/* The name of a staged file, by the path that it was opened with, which `link` is for. */
static bool name_staged_file(int fd, char *link, struct name *name)
{
    const struct staged_head *writer = in_vfork() ? NULL : fd_entry_object(fd_entry(fd), FD_STAGED);
    if (writer) {
        *name = writer->name;
        return true;
    }
    const char *rest =
        read_descriptor_link(fd, link) > 0 ? strstr(link, "/" CODE_DIR_PREFIX) : NULL;
    uint64_t id;
    rest = rest ? text_after(rest, "/" CODE_DIR_PREFIX) : NULL;
    if (!rest || !text_take_hex(&rest, &id) || *rest != '/' || !id)
        return false;
    *name = name_of(mount_with_id(id), rest + 1, strlen(rest + 1));
    return name->mount;
}

/* The kernel shows the xattr only to a process that may read the file now. */
static struct mount *ask_for_meta(int fd, struct xattr_meta *meta)
{
    SCRATCH_OR_RETURN(link, NULL);
    struct name name;
    struct found found;
    struct stat st;
    if (!name_staged_file(fd, link.data, &name) || closed_stat(&name, 0, &found, NULL) < 0 ||
        found.entry.kind != OVERLAY_STAGED || sys_fstat(fd, &st) < 0 ||
        st.st_ino != found.entry.inode)
        return NULL;
    *meta = xattr_meta_of(name.mount->id, &found.entry.attr);
    meta->file = found.entry.attr.version;
    meta->key_hash = found.entry.key_hash;
    return name.mount;
}

struct mount *staged_meta(int fd, const char *path, struct xattr_meta *meta)
{
    *meta = (struct xattr_meta){ 0 };
    long size = *path ? sys(getxattr, path, XATTR_META_NAME, meta, sizeof *meta)
                      : sys(fgetxattr, fd, XATTR_META_NAME, meta, sizeof *meta);
    if (size == -EACCES && !*path)
        return ask_for_meta(fd, meta);
    return size == sizeof *meta && meta->mount && meta->file ? mount_with_id(meta->mount) : NULL;
}

struct mount *staged_meta_of_fd(int fd, struct xattr_meta *meta)
{
    struct stat st;
    struct xattr_meta unwanted;
    bool is_marked = mounts_are_writable() && sys_fstat(fd, &st) == 0 && S_ISREG(st.st_mode) &&
                     upper_may_hold(st.st_mode, st.st_dev);
    return is_marked ? staged_meta(fd, "", meta ? meta : &unwanted) : NULL;
}
