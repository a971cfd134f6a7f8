#include "preload/read/directory.h"

#include "base/path.h"
#include "preload/read/lookup.h"
#include "preload/read/upper.h"
#include "preload/read/upper_listing.h"

enum { DOTS = 2 };

/* The last name that was given out. A read goes on from this name rather than from a count, so a
 * listing that is renewed midway neither skips nor repeats the names that stayed. */
struct bookmark {
    int64_t position;
    size_t length;
    char name[NAME_MAX];
};

struct batch {
    const struct name *directory;
    char *buffer;
    size_t size, used;
    bool full, must_be_fresh;
    int64_t position;
    struct text key;                   /* the directory's key and a slash */
    const struct upper_listing *upper; /* or NULL */
    struct dirent64 *last;
};

static void put(struct batch *batch, const struct dir_entry *entry, uint64_t hash)
{
    size_t size = ALIGN_UP(offsetof(struct dirent64, d_name) + entry->length + 1, 8);
    batch->full = batch->used + size > batch->size;
    if (batch->full)
        return;
    struct dirent64 *out = batch->last = (struct dirent64 *)(batch->buffer + batch->used);
    out->d_ino = entry->inode ? entry->inode : posix_inode(batch->directory->mount->id, hash);
    out->d_off = ++batch->position;
    out->d_reclen = (unsigned short)size;
    out->d_type = entry->type;
    *(char *)mempcpy(out->d_name, entry->name, entry->length) = '\0';
    batch->used += size;
}

static void put_child(struct batch *batch, const struct dir_entry *entry)
{
    size_t start = batch->key.length;
    text_add_bytes(&batch->key, entry->name, entry->length);
    put(batch, entry, index_hash(batch->key.data, batch->key.length));
    text_cut(&batch->key, start);
}

static void put_dots(struct batch *batch)
{
    const struct name *self = batch->directory;
    if (batch->position == 0)
        put(batch, &(struct dir_entry){ ".", 0, 1, DT_DIR },
            batch->upper && batch->upper->key_hash ? batch->upper->key_hash : self->hash);
    if (batch->position == 1)
        put(batch, &(struct dir_entry){ "..", 0, 2, DT_DIR },
            index_hash(self->key, path_parent_length(self->key, self->length)));
}

/* The part of a mount's path that comes next below the ancestor `key`, or NULL. */
static const char *step_towards(const struct mount *mount, const char *key, size_t *length)
{
    const char *rest = path_below(mount->path + 1, key);
    *length = rest ? strcspn(rest, "/") : 0;
    return *length ? rest : NULL;
}

static void put_mounts(struct batch *batch)
{
    const struct mount_set *set = mounts_now();
    int64_t position = DOTS;
    for (size_t i = 0; i < set->count && !batch->full; i++) {
        size_t length, other_length;
        const char *name = step_towards(set->mounts[i], batch->directory->key, &length);
        for (size_t j = 0; name && j < i; j++) {
            const char *other = step_towards(set->mounts[j], batch->directory->key, &other_length);
            if (other && compare_names(name, length, other, other_length) == 0)
                name = NULL;
        }
        if (name && position++ >= batch->position)
            put_child(batch, &(struct dir_entry){ name, 0, (uint8_t)length, DT_DIR });
    }
}

static void put_names(struct batch *batch, const struct index *ix, const struct listing *listing,
                      const struct bookmark *mark)
{
    struct dir_cursor cursor = { ix, listing, batch->upper ? batch->upper->entries : NULL,
                                 .overlay_count = batch->upper ? batch->upper->count : 0 };
    if (mark && mark->position == batch->position && mark->position > DOTS)
        dir_cursor_seek(&cursor, mark->name, mark->length);
    else
        dir_cursor_skip(&cursor, (uint64_t)(batch->position - DOTS));
    for (struct dir_entry entry; !batch->full && dir_cursor_next(&cursor, &entry);)
        if (entry.type == DT_UNKNOWN)
            batch->position++;
        else
            put_child(batch, &entry);
}

/* Sets *listing to NULL for a directory that only the upper tree has. */
static int find_listing(const struct name *name, bool stands_alone, bool must_be_fresh,
                        struct view **view, const struct listing **listing)
{
    struct found found = { .entry.attr.kind = ENTRY_DIRECTORY };
    int err = !stands_alone   ? 0
              : must_be_fresh ? metadata_find(name, OP_LOOKUP, &found)
                              : metadata_find_again(name, &found);
    if (err == 0)
        err = found.entry.attr.kind == ENTRY_DIRECTORY
                  ? metadata_listing(name, must_be_fresh, view, listing)
                  : -ENOTDIR;
    if (!stands_alone || (err != -ENOENT && err != -ENOTDIR))
        return err;
    *listing = NULL;
    return 0;
}

static bool may_have_overlay(const struct file *file)
{
    return file->name.mount->is_writable && !lookup_is_plain_directory(&file->name);
}

int directory_prepare(struct file *file, bool must_be_fresh)
{
    struct view *view;
    const struct listing *listing;
    struct overlay_entry entry = { 0 };
    if (may_have_overlay(file))
        upper_describe(&file->name, &file->attr, &entry);
    int err = file->name.mount == &ancestors
                  ? 0
                  : find_listing(&file->name, entry.kind != OVERLAY_NOTHING, must_be_fresh, &view,
                                 &listing);
    file->fetched = err == 0;
    return err == ERROR_CLOSED ? 0 : err;
}

static int fill(struct batch *batch, const struct bookmark *mark)
{
    if (batch->directory->mount == &ancestors) {
        put_dots(batch);
        put_mounts(batch);
        return 0;
    }
    for (const struct batch empty = *batch;; *batch = empty) {
        struct view *view;
        const struct listing *listing = NULL;
        int err = batch->upper && batch->upper->is_whole
                      ? 0
                      : find_listing(batch->directory, batch->upper && batch->upper->stands_alone,
                                     batch->must_be_fresh, &view, &listing);
        if (err < 0) /* readdir would take ENOENT for the end */
            return err == -ENOENT || err == -ENOTDIR ? -ESTALE : err;
        put_dots(batch);
        if (!batch->full)
            put_names(batch, listing ? &view->ix : NULL, listing, mark);
        if (!listing || index_is_live(&view->ix))
            return 0;
    }
}

/* The copy of the upper tree is out of the file while it is used, so no other thread frees it. */
static int fill_with_overlay(struct file *file, struct batch *batch, bool is_closed)
{
    struct region *upper = atomic_exchange(&file->upper_listing, NULL);
    int err = 0;
    if (!upper || batch->position == 0 || is_closed) {
        region_free(upper);
        if ((err = (is_closed ? upper_listing_ask : upper_listing_read)(&file->name, &upper)) < 0) {
            region_free(upper);
            return err;
        }
    }
    batch->upper = (const struct upper_listing *)upper;
    err = fill(batch, file->bookmark);
    region_free(atomic_exchange(&file->upper_listing, upper));
    return err;
}

static void leave_bookmark(struct file *file, const struct dirent64 *last)
{
    struct bookmark *mark = atomic_exchange(&file->bookmark, NULL);
    if (!mark && !(mark = scratch_take()))
        return;
    mark->position = last->d_off;
    mark->length = strlen(last->d_name);
    memcpy(mark->name, last->d_name, mark->length);
    scratch_give(atomic_exchange(&file->bookmark, mark));
}

ssize_t directory_read(struct file *file, int fd, void *buffer, size_t size)
{
    int64_t position = file_seek(file, fd, 0, SEEK_CUR);
    if (position < 0)
        return position;
    if (!file_is_directory(file))
        return -ENOTDIR;
    if (!buffer)
        return -EFAULT;
    SCRATCH_OR_RETURN(key, -ENOMEM);
    struct batch batch = { .directory = &file->name,
                           .buffer = buffer,
                           .size = size,
                           .must_be_fresh =
                               !atomic_exchange(&file->fetched, false) && position == 0,
                           .position = position,
                           .key = key };
    text_add(&batch.key, file->name.key);
    text_add(&batch.key, file->name.length ? "/" : "");
    /* The overlay counts as it was at the start, so that positions hold for seekdir. */
    if (position == 0)
        file->began_without_overlay = !may_have_overlay(file);
    int err = !file->began_without_overlay &&
                      (position == 0 || file->upper_listing || file->name.mount->is_writable)
                  ? fill_with_overlay(file, &batch, false)
                  : fill(&batch, file->bookmark);
    if (err == ERROR_CLOSED) {
        file->began_without_overlay = false;
        err = fill_with_overlay(file, &batch, true);
    }
    if (err < 0 || !batch.last)
        return err < 0 ? err : batch.full ? -EINVAL : 0;
    leave_bookmark(file, batch.last);
    file_seek(file, fd, batch.last->d_off, SEEK_SET);
    return (ssize_t)batch.used;
}
