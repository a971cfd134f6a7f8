#include "preload/read/upper_listing.h"

#include "base/path.h"
#include "preload/read/closed.h"
#include "preload/read/upper.h"
#include "preload/runtime/procfs.h"

enum { NOT_AN_ENTRY = 0xff }; /* in place of a type, for a metacopy or a stray file */

struct gathering {
    const struct name *directory;
    struct region **region;
    size_t count;
    struct text path; /* of the entry in the upper tree; it ends with the entry's key */
    size_t key_at;
};

/* A metacopy decides nothing but the inode number, and that only while it holds. */
static bool holds(const struct gathering *gathering, const struct overlay_entry *metacopy)
{
    const char *key = gathering->path.data + gathering->key_at;
    struct name name = name_of(gathering->directory->mount, key, strlen(key));
    int err;
    struct view *view = metacopy->key_hash ? view_of(name.mount, &err) : NULL;
    const struct record *record = view ? index_find(&view->ix, key, name.length, name.hash) : NULL;
    struct attr attr = record ? record_attr(record) : (struct attr){ 0 };
    return record && overlay_holds_for(metacopy, &attr);
}

/* The attribute may be closed to this user, who then gets no better inode number than the key's. */
static void read_real(const char *path, bool is_directory, struct overlay_entry *entry)
{
    struct xattr_meta meta = { 0 };
    sys(lgetxattr, path, XATTR_META_NAME, &meta, sizeof meta);
    entry->kind = !is_directory     ? OVERLAY_STAGED
                  : meta.is_retired ? OVERLAY_METACOPY
                                    : OVERLAY_DIRECTORY;
    entry->attr.kind = attr_kind(is_directory);
    entry->key_hash = meta.key_hash;
}

static void classify(const struct gathering *gathering, uint8_t type, char *text,
                     struct dir_entry *listed)
{
    const char *path = gathering->path.data;
    struct stat st;
    struct overlay_entry entry = { 0 };
    if (type == DT_UNKNOWN && sys_stat(AT_FDCWD, path, &st, AT_SYMLINK_NOFOLLOW) == 0)
        type = (uint8_t)IFTODT(st.st_mode);
    if (type == DT_LNK && read_link(AT_FDCWD, path, text) == -EINVAL)
        type = DT_REG; /* a staged file has just replaced the stub */
    if (type == DT_REG || type == DT_DIR)
        read_real(path, type == DT_DIR, &entry);
    else if (type == DT_LNK)
        upper_parse_stub(text, &entry);
    if (entry.kind == OVERLAY_NOTHING ||
        (entry.kind == OVERLAY_METACOPY && !holds(gathering, &entry)))
        return;
    listed->type =
        entry.kind == OVERLAY_WHITEOUT ? DT_UNKNOWN : (uint8_t)IFTODT(posix_type(entry.attr.kind));
    listed->inode =
        entry.key_hash ? posix_inode(gathering->directory->mount->id, entry.key_hash) : 0;
}

/* Appends the entry with its name behind it. The region may move, so `name` is set at the end. */
static int keep(void *context, const struct dir_entry *entry)
{
    struct gathering *gathering = context;
    struct dir_entry *kept =
        region_append(gathering->region, sizeof *entry + ALIGN_UP((size_t)entry->length, 8));
    if (!kept)
        return -ENOMEM;
    *kept = *entry;
    memcpy(kept + 1, entry->name, entry->length);
    gathering->count++;
    return 0;
}

static int gather(struct gathering *gathering, int directory)
{
    SCRATCH_OR_RETURN(buffer, -ENOMEM);
    SCRATCH_OR_RETURN(text, -ENOMEM);
    struct dir_reader reader = { directory, .buffer = buffer.data };
    size_t length = gathering->path.length;
    for (const struct dirent64 *real; (real = dir_reader_next(&reader));) {
        struct dir_entry entry = { real->d_name, 0, (uint8_t)strlen(real->d_name), NOT_AN_ENTRY };
        text_cut(&gathering->path, length);
        text_add(&gathering->path, real->d_name);
        if (path_name_is_valid(entry.name, entry.length))
            classify(gathering, real->d_type, text.data, &entry);
        if (entry.type != NOT_AN_ENTRY && keep(gathering, &entry) < 0)
            return -ENOMEM;
    }
    return reader.size == -ENOENT ? 0 : (int)reader.size;
}

/* `head` has the fields that the gathering does not give. */
static int finish(const struct gathering *gathering, struct upper_listing head)
{
    size_t count = gathering->count;
    struct dir_entry *entries = region_append(gathering->region, count * sizeof *entries);
    if (!entries)
        return -ENOMEM;
    struct upper_listing *listing = (struct upper_listing *)*gathering->region;
    head.region = listing->region;
    head.count = count;
    head.entries = entries;
    *listing = head;
    const char *at = (const char *)(listing + 1);
    for (size_t i = 0; i < count; i++) {
        entries[i] = *(const struct dir_entry *)at;
        entries[i].name = at + sizeof *entries;
        at = entries[i].name + ALIGN_UP((size_t)entries[i].length, 8);
    }
    dir_entries_sort(entries, count);
    return 0;
}

int upper_listing_read(const struct name *directory, struct region **out)
{
    *out = region_new(sizeof(struct upper_listing));
    SCRATCH_OR_RETURN(path, -ENOMEM);
    if (!*out || upper_path(directory, &path) < 0)
        return *out ? 0 : -ENOMEM;
    TEMP_FD fd = temp_open(path.data, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
    if (fd < 0)
        return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0
               : fd == -EACCES                                 ? ERROR_CLOSED
                                                               : fd;
    if (sys_stat(fd, ".", &(struct stat){ 0 }, 0) ==
        -EACCES) /* it may be listed, but not searched */
        return ERROR_CLOSED;
    struct xattr_meta meta = { 0 };
    sys(fgetxattr, fd, XATTR_META_NAME, &meta, sizeof meta);
    struct gathering gathering = { directory, out, 0, path, path.length - directory->length };
    text_add(&gathering.path, directory->length ? "/" : "");
    return gather(&gathering, fd)
               ?: finish(&gathering, (struct upper_listing){ .stands_alone = !meta.is_retired,
                                                             .key_hash = meta.key_hash });
}

int upper_listing_ask(const struct name *directory, struct region **out)
{
    if (!(*out = region_new(sizeof(struct upper_listing))))
        return -ENOMEM;
    struct gathering gathering = { directory, .region = out };
    return closed_list(directory, keep, &gathering)
               ?: finish(&gathering, (struct upper_listing){ .is_whole = true });
}
