#include "daemon/metadata/manifest.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/manifest_lines.h"
#include "daemon/metadata/merge.h"

#define CHUNK_SIZE (2 * MiB)
#define MANIFEST_SIZE_MAX (64 * GiB)

enum manifest_state { MANIFEST_UNREAD, MANIFEST_LOADING, MANIFEST_PUBLISHING, MANIFEST_LOADED };

/* One attempt to load a manifest. */
struct manifest_reader {
    struct merge merge;
    char tag[UFS_TAG_MAX + 1];
    uint64_t lines, entries;
    bool had_records;
    bool ended;
    char *added, *cut; /* what the keys gain or lose at their start; NULL for nothing */
    size_t length;     /* of the unfinished line */
    char line[MANIFEST_LINE_MAX + 1];
};

struct manifest {
    struct metadata *metadata;
    enum manifest_state state;
    char *url, *source;
    struct ufs *ufs; /* for the directory that holds it */
    struct ufs_op op;
    struct manifest_reader reader;
    struct waiter turn; /* while its listings are being published */
    struct waiter *waiters;
    bool has_warned;
};

static void clear_reader(struct manifest_reader *reader)
{
    merge_clear(&reader->merge);
    free(reader->added);
    free(reader->cut);
    *reader = (struct manifest_reader){ 0 };
}

/* A manifest may describe a part of the source, or more than all of it. One that describes another
 * source, such as the original of a copy, is taken to describe the whole of this one. */
static void relate(struct manifest_reader *reader, const char *listed, const char *mounted)
{
    const char *added = path_below(listed, mounted), *cut = path_below(mounted, listed);
    if (added && *added)
        reader->added = xformat("%s/", added);
    else if (cut && *cut)
        reader->cut = xformat("%s/", cut);
}

static bool take_entry(struct manifest_reader *reader, const struct manifest_line *line,
                       struct error_text *why)
{
    const char *rest = reader->cut ? text_after(line->text, reader->cut) : line->text;
    char buffer[PATH_MAX];
    struct text key = TEXT_ON(buffer);
    text_add(&key, reader->added ? reader->added : "");
    text_add(&key, rest ? rest : "");
    reader->entries++;
    return !rest || key.overflow || merge_add(&reader->merge, buffer, &line->attr, why);
}

static const char *check_line(struct manifest_reader *reader, struct manifest_line *line)
{
    char *text = reader->line;
    reader->length -= reader->length > 0 && text[reader->length - 1] == '\r';
    text[reader->length] = '\0';
    if (strlen(text) != reader->length)
        return "it is not text";
    bool has_mark = reader->lines == 1 && text_after(text, "\xef\xbb\xbf");
    const char *problem = manifest_parse_line(text + (has_mark ? 3 : 0), line);
    if (reader->lines == 1)
        return problem || line->kind != MANIFEST_START ? "it does not start as a manifest does"
               : line->number - 1 >= MANIFEST_VERSION ? "it is of a newer format than this acceld's"
                                                      : NULL;
    if (!problem && (reader->ended || line->kind == MANIFEST_START ||
                     (line->kind == MANIFEST_SOURCE) != (reader->lines == 2)))
        return "that line is out of place";
    if (!problem && line->kind == MANIFEST_END && line->number != reader->entries)
        return "its count is not that of the lines before it";
    return problem;
}

static bool refuse(const struct manifest_reader *reader, const char *problem,
                   struct error_text *why)
{
    error_set(why, 0, "line %" PRIu64 ": %s; write it again with `accel ls --manifest`",
              MAX(reader->lines, 1), problem);
    return false;
}

static bool take_line(struct manifest *manifest, struct error_text *why)
{
    struct manifest_reader *reader = &manifest->reader;
    struct manifest_line line = { 0 };
    reader->lines++;
    const char *problem = reader->ended && reader->length <= 1 ? NULL : check_line(reader, &line);
    reader->length = 0;
    if (problem)
        return refuse(reader, problem, why);
    if (line.kind == MANIFEST_SOURCE)
        relate(reader, line.text, manifest->source);
    reader->ended |= line.kind == MANIFEST_END;
    if (manifest->metadata->attributes == UFS_ATTRIBUTES_OFF) {
        line.attr.mtime_ns = line.attr.mode ? line.attr.uploaded_ns : line.attr.mtime_ns;
        line.attr.mode = 0;
    }
    return line.kind != MANIFEST_ENTRY || take_entry(reader, &line, why);
}

static bool take_chunk(struct manifest *manifest, const char *data, size_t size,
                       struct error_text *why)
{
    struct manifest_reader *reader = &manifest->reader;
    while (size > 0) {
        const char *newline = memchr(data, '\n', size);
        size_t length = newline ? (size_t)(newline - data) : size;
        if (reader->length + length > MANIFEST_LINE_MAX) {
            reader->lines++;
            return refuse(reader, "it is too long", why);
        }
        memcpy(reader->line + reader->length, data, length);
        reader->length += length;
        if (!newline)
            break;
        if (!take_line(manifest, why))
            return false;
        data += length + 1;
        size -= length + 1;
    }
    return true;
}

static void remove_if_unnamed(void *context, struct record *record, const char *key UNUSED)
{
    struct merge *merge = context;
    if (record->checked != merge->checked)
        index_writer_remove(&merge->metadata->index, record);
}

static bool take_end(struct manifest *manifest, struct error_text *why)
{
    struct manifest_reader *reader = &manifest->reader;
    if (reader->length > 0 && !take_line(manifest, why))
        return false;
    return reader->ended || refuse(reader, "it is cut off there", why);
}

static void finish(struct manifest *manifest, const char *cause)
{
    struct error_text why;
    manifest->state = cause ? MANIFEST_UNREAD : MANIFEST_LOADED;
    clear_reader(&manifest->reader);
    if (cause)
        error_set(&why, 0, "cannot load the manifest %s: %s", manifest->url, cause);
    if (cause && !manifest->has_warned)
        log_error("mount %s: %s", manifest->metadata->name, why.text);
    manifest->has_warned |= cause != NULL;
    waiters_wake(&manifest->waiters,
                 &(struct outcome){ cause ? -EIO : 0, cause ? why.text : NULL });
}

static void publish(struct waiter *turn, const struct outcome *outcome UNUSED)
{
    struct manifest *manifest = CONTAINER_OF(turn, struct manifest, turn);
    struct merge *merge = &manifest->reader.merge;
    struct index_writer *index = &manifest->metadata->index;
    struct error_text why;
    int err = merge_publish(merge, &why);
    if (err == -EINPROGRESS) {
        manifest->state = MANIFEST_PUBLISHING;
        turn->wake = publish;
        turns_wait(manifest->metadata->turns, turn);
        return;
    }
    if (err == 0 && manifest->reader.had_records)
        index_writer_each(index, remove_if_unnamed, merge);
    index->ix.header->frozen = err == 0;
    finish(manifest, err ? why.text : NULL);
}

static void on_chunk(struct ufs_op *op)
{
    struct manifest *manifest = CONTAINER_OF(op, struct manifest, op);
    struct ufs_result chunk = op->result;
    struct error_text why;
    op->result = (struct ufs_result){ 0 };
    op->request.offset += chunk.size;
    if (chunk.error == -ECANCELED) {
        clear_reader(&manifest->reader);
    } else if (chunk.error) {
        finish(manifest, chunk.why                ? chunk.why
                         : chunk.error == -ENOENT ? "there is no such file; check `manifest`"
                                                  : "it changed while it was read; try again");
    } else if (chunk.attr.size > MANIFEST_SIZE_MAX) {
        finish(manifest, "it is over 64 GiB; is it the right file?");
    } else if (!take_chunk(manifest, chunk.data, chunk.size, &why) ||
               (op->request.offset >= chunk.attr.size && !take_end(manifest, &why))) {
        finish(manifest, why.text);
    } else if (op->request.offset < chunk.attr.size) {
        op->request.tag = memcpy(manifest->reader.tag, chunk.attr.tag, sizeof chunk.attr.tag);
        ufs_submit(manifest->ufs, op);
    } else {
        publish(&manifest->turn, NULL);
    }
    ufs_result_free(&chunk);
}

static void start_reading(struct manifest *manifest)
{
    manifest->state = MANIFEST_LOADING;
    manifest->metadata->index.ix.header->frozen = 0;
    manifest->reader.had_records = manifest->metadata->index.used_slots > 0;
    /* Its entries are marked by a random time in the distant past. They have thus expired if the
     * manifest is taken away. */
    manifest->reader.merge = (struct merge){ .metadata = manifest->metadata,
                                             .checked = (uint32_t)(random_id() % 1000000000),
                                             .is_whole = true };
    manifest->op = (struct ufs_op){
        .request = { .verb = UFS_READ, .key = basename(manifest->url), .length = CHUNK_SIZE },
        .done = on_chunk,
    };
    ufs_submit(manifest->ufs, &manifest->op);
}

bool metadata_is_ready(const struct metadata *metadata)
{
    return !metadata->manifest || metadata->manifest->state == MANIFEST_LOADED;
}

bool manifest_makes_wait(struct metadata *metadata, struct waiter *waiter)
{
    struct manifest *manifest = metadata->manifest;
    if (metadata_is_ready(metadata))
        return false;
    if (manifest->state == MANIFEST_UNREAD)
        start_reading(manifest);
    waiters_add(&manifest->waiters, waiter);
    return true;
}

/* Returns the waiters of the manifest that it frees. */
static struct waiter *discard(struct metadata *metadata)
{
    struct manifest *manifest = metadata->manifest;
    if (!manifest)
        return NULL;
    struct waiter *waiters = manifest->waiters;
    metadata->manifest = NULL;
    ufs_close(manifest->ufs);
    if (manifest->state == MANIFEST_PUBLISHING) {
        waiter_give_up(&manifest->turn);
        clear_reader(&manifest->reader);
    }
    free(manifest->url);
    free(manifest->source);
    free(manifest);
    return waiters;
}

void manifest_close(struct metadata *metadata)
{
    struct waiter *waiters = discard(metadata);
    waiters_wake(&waiters, &(struct outcome){ .error = -ECANCELED });
}

void manifest_open(struct metadata *metadata, const char *url, const struct ufs_config *source)
{
    if (metadata->closed)
        manifest_open(metadata->closed, url, source);
    struct waiter *waiters = discard(metadata);
    if (!url) {
        metadata->index.ix.header->frozen = 0;
        waiters_wake(&waiters, &(struct outcome){ 0 });
        return;
    }
    list_flat_abandon_all(metadata);
    struct manifest *manifest = metadata->manifest = NEW(struct manifest);
    manifest->metadata = metadata;
    manifest->url = xstrdup(url);
    manifest->source = xstrdup(source->url);
    manifest->waiters = waiters;

    struct error_text why;
    struct ufs_config config = *source;
    char *directory = xstrndup(url, (size_t)(strrchr(url, '/') - url));
    config.url = directory;
    config.follows_links = true;
    if (ufs_open(&config, &manifest->ufs, &why) < 0)
        abort(); /* it is a local file, or has the settings that the source was opened with */
    free(directory);
    if (!metadata->open || waiters) /* most mounts never ask for a closed name */
        start_reading(manifest);
}
