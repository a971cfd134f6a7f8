#include "daemon/metadata/merge.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/children.h"
#include "daemon/metadata/learn.h"

struct merge_directory {
    struct ref_list children;
    bool is_invalid;
    UT_hash_handle hh;
    size_t length;
    char key[];
};

static const struct ufs_attr a_directory = { .kind = ENTRY_DIRECTORY };

static bool is_ours(const struct merge *merge, size_t directory_length)
{
    return merge->is_whole || directory_length > merge->top_length;
}

/* Returns NULL if the directory has been replaced meanwhile. */
static struct record *record_of(const struct merge *merge, const struct merge_directory *directory)
{
    struct record *record =
        index_writer_find(&merge->metadata->index, directory->key, directory->length);
    return record && record->kind == ENTRY_DIRECTORY ? record : NULL;
}

/* There is no record below a closed directory. */
static void add_child(struct merge *merge, struct merge_directory *directory,
                      const struct record *child)
{
    directory->is_invalid |= !child;
    if (child)
        APPEND(directory->children.refs, directory->children.count) =
            index_ref_of(&merge->metadata->index.ix, child);
}

static struct merge_directory *find(struct merge *merge, const char *key, size_t length)
{
    struct merge_directory *directory = merge->latest;
    if (!directory || directory->length != length || memcmp(directory->key, key, length) != 0)
        HASH_FIND(hh, merge->directories, key, length, directory);
    return directory;
}

/* Finds a directory, or adds it and those above it. Returns NULL if the index cannot grow. */
static struct merge_directory *directory_at(struct merge *merge, const char *key, size_t length,
                                            struct error_text *why)
{
    struct merge_directory *directory = find(merge, key, length), *parent = NULL;
    if (directory)
        return merge->latest = directory;
    size_t above = path_parent_length(key, length);
    if (length > 0 && is_ours(merge, above) && !(parent = directory_at(merge, key, above, why)))
        return NULL;
    directory = xzalloc(sizeof *directory + length + 1);
    directory->length = length;
    memcpy(directory->key, key, length);
    HASH_ADD_KEYPTR(hh, merge->directories, directory->key, length, directory);
    DL_APPEND(merge->metadata->index.lists, &directory->children);
    if (metadata_learn(merge->metadata, directory->key, &a_directory, merge->checked, 0, why) < 0)
        return NULL;
    if (parent)
        add_child(merge, parent, record_of(merge, directory));
    return directory;
}

/* The length of the directories at the start of a key that a file system could hold. */
static size_t valid_directories(const char *key)
{
    size_t length = 0;
    for (const char *part = key, *slash;
         (slash = strchr(part, '/')) && path_name_is_valid(part, (size_t)(slash - part));
         part = slash + 1)
        length = (size_t)(slash - key);
    return length;
}

bool merge_add(struct merge *merge, const char *key, const struct ufs_attr *attr,
               struct error_text *why)
{
    struct index_writer *index = &merge->metadata->index;
    size_t length = strlen(key), above = valid_directories(key);
    bool is_valid = path_is_key(key, length) && attr->size <= OBJECT_SIZE_MAX;
    if (is_valid && attr->kind == ENTRY_DIRECTORY) {
        const struct merge_directory *marked = directory_at(merge, key, length, why);
        if (marked && merge->is_whole &&
            metadata_learn(merge->metadata, key, attr, merge->checked, 0, why) < 0)
            return false;
        struct record *record = marked ? record_of(merge, marked) : NULL;
        if (record && !record->stored_time)
            index_writer_note_time(record, attr_seconds(attr->mtime_ns), 0);
        return marked;
    }
    if (!is_ours(merge, above))
        return true;
    struct merge_directory *directory = directory_at(merge, key, above, why);
    if (!directory || metadata_make_room(merge->metadata, 1, RECORD_SIZE_MAX, why) < 0)
        return false;
    if (length == above + 1 && key[above] == '/') /* the directory's own marker */
        return true;

    /* A bad name, or one that is of two kinds, is left to a listing of that
     * directory alone, which warns of it or decides. */
    struct record *parent = record_of(merge, directory);
    const struct record *old = is_valid ? index_writer_find(index, key, length) : NULL;
    bool is_both = record_wins_over(old, attr) && (!merge->is_whole || find(merge, key, length));
    if (is_valid && record_is_listable(parent) && !is_both) {
        add_child(merge, directory,
                  index_writer_put(index, parent, key, length, attr, merge->checked, 0));
        metadata_pass_on(merge->metadata, key, length);
    } else {
        directory->is_invalid = !merge->is_whole;
    }
    return true;
}

static void drop_first(struct merge *merge)
{
    struct merge_directory *directory = merge->directories;
    publication_free(merge->publication);
    merge->publication = NULL;
    merge->latest = NULL;
    TABLE_REMOVE(merge->directories, directory);
    index_writer_free_list(&merge->metadata->index, &directory->children);
    free(directory);
}

static bool may_publish(const struct merge *merge, const struct merge_directory *directory)
{
    const struct listing *old =
        index_listing(&merge->metadata->index.ix, record_of(merge, directory));
    return !directory->is_invalid && (merge->is_whole || !old || old->checked <= merge->checked);
}

/* Each directory is freed once it is published, since there may be many. */
int merge_publish(struct merge *merge, struct error_text *why)
{
    if (merge->is_whole && !merge->is_publishing && !directory_at(merge, "", 0, why))
        return -EIO;
    merge->is_publishing = true;
    struct merge_directory *directory = merge->directories;
    if (!directory)
        return 0;
    if (!merge->publication)
        merge->publication =
            publication_new(&merge->metadata->index, directory->key, &directory->children);
    int err =
        may_publish(merge, directory) ? publication_advance(merge->publication, merge->checked) : 0;
    if (err < 0)
        return err == -EINPROGRESS ? err : metadata_explain_room(merge->metadata, err, why);
    drop_first(merge);
    return merge->directories ? -EINPROGRESS : 0;
}

void merge_clear(struct merge *merge)
{
    while (merge->directories)
        drop_first(merge);
}
