#include "ufs/core/directories.h"

#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/path.h"
#include "ufs/core/directory_table.h"
#include "ufs/core/source.h"
#include "ufs/core/stored.h"
#include "ufs/core/upload.h"

enum {
    FLAG_TRUSTED_MS = 30000, /* by a writer; another node may have removed the directory since */
};

struct waiting {
    struct directory_wait *wait;
    struct waiting *next;
};

/* One request about a directory, for all who wait for its answer. */
struct probe {
    struct ufs *ufs;
    struct directory *directory;
    struct fact *fact;
    uint64_t asked_ms;
    char *key;
    struct ufs_op op;
    struct ufs_change change;
    struct waiting *waiting;
};

/* The length of the key's next directory after the one of `length`. */
static size_t step_down(const char *key, size_t length, size_t whole)
{
    const char *slash = memchr(key + length + 1, '/', whole - length - 1);
    return slash ? (size_t)(slash - key) : whole;
}

static void note_evidence(struct ufs *ufs, const char *key, size_t length)
{
    for (; length > 0; length = path_parent_length(key, length))
        directory_get(ufs, key, length)->has_evidence = true;
    directory_get(ufs, key, 0)->has_evidence = true;
}

void ufs_expect_attributes(struct ufs *ufs, const char *key)
{
    note_evidence(ufs, key, path_parent_length(key, strlen(key)));
}

/* A file system's own directories cost little to ask about, so it needs no flags. */
static bool is_flagged(const struct ufs *ufs, const struct directory *directory)
{
    return ufs->backend->is_file_system || (directory && directory->has_evidence);
}

bool directory_is_flagged(const struct ufs *ufs, const char *key, size_t length)
{
    return is_flagged(ufs, directory_find(ufs, key, length));
}

void directory_note_flag(struct ufs *ufs, const char *key, size_t length, bool is_there,
                         uint64_t asked_ms)
{
    if (is_there)
        note_evidence(ufs, key, length);
    else if (length > 0 && !directory_is_flagged(ufs, key, path_parent_length(key, length)))
        return;
    struct directory *directory = directory_get(ufs, key, length);
    if (asked_ms < directory->flag.asked_ms)
        return;
    directory->flag.asked_ms = asked_ms;
    directory->has_flag = is_there;
}

static void set_marker(struct ufs *ufs, struct directory *directory, const struct ufs_attr *attr,
                       uint64_t asked_ms)
{
    if (asked_ms < directory->marker.asked_ms)
        return;
    directory->marker.asked_ms = asked_ms;
    directory->attributes = *(const struct attr *)attr;
    if (attr->mode & ATTR_HAS_ANY)
        ufs_expect_attributes(ufs, directory->key);
}

void directory_note_marker(struct ufs *ufs, const char *key, size_t length,
                           const struct ufs_attr *attr, uint64_t asked_ms)
{
    if (length > 0 && (attr->mode & ATTR_HAS_ANY ||
                       directory_is_flagged(ufs, key, path_parent_length(key, length))))
        set_marker(ufs, directory_get(ufs, key, length), attr, asked_ms);
}

void directory_note_removal(struct ufs *ufs, const char *key)
{
    struct directory *directory = directory_find(ufs, key, strlen(key));
    if (!directory)
        return;
    directory->has_flag = directory->has_evidence = false;
    directory->attributes = (struct attr){ 0 };
    directory->tree_outdated_ms = clock_ms() + 1;
}

uint64_t directory_sampled_at(const struct ufs *ufs, const char *key, size_t length)
{
    const struct directory *directory = directory_find(ufs, key, length);
    return directory && directory->sampled_ms >= directory->tree_outdated_ms ? directory->sampled_ms
                                                                             : 0;
}

void directory_note_sample(struct ufs *ufs, const char *key, size_t length, uint64_t asked_ms)
{
    struct directory *directory = directory_get(ufs, key, length);
    directory->sampled_ms = MAX(directory->sampled_ms, asked_ms);
}

/* Old facts stay readable, since a result that relies on them may be on its way to the index. Only
 * the key's own marker can have changed, and the flags above it that were missing. */
void ufs_outdate(struct ufs *ufs, const char *key, bool is_tree)
{
    uint64_t now = clock_ms() + 1;
    size_t length = strlen(key);
    struct directory *directory = directory_find(ufs, key, length);
    if (directory)
        *(is_tree ? &directory->tree_outdated_ms : &directory->outdated_ms) = now;
    while (length > 0)
        if ((directory = directory_find(ufs, key, length = path_parent_length(key, length))) &&
            !directory->has_evidence)
            directory->outdated_ms = now;
}

void directory_wait_end(struct directory_wait *wait, const struct ufs_result *result)
{
    if (result->error && !wait->failure.error)
        wait->failure = (struct ufs_result){ result->error, xstrdup_or_null(result->why),
                                             .timed_out = result->timed_out };
    if (--wait->pending == 0)
        wait->done(wait);
}

static void end_probe(struct probe *probe, const struct ufs_result *result)
{
    struct waiting *waiting, *next;
    probe->fact->probe = NULL;
    LL_FOREACH_SAFE(probe->waiting, waiting, next) {
        directory_wait_end(waiting->wait, result);
        free(waiting);
    }
    ufs_result_free(&probe->op.result);
    ufs_result_free(&probe->change.result);
    free(probe->key);
    free(probe);
}

static void on_flag_written(struct ufs_change *change)
{
    struct probe *probe = CONTAINER_OF(change, struct probe, change);
    close(change->fd);
    if (!change->result.error)
        directory_note_flag(probe->ufs, probe->directory->key, probe->directory->length, true,
                            clock_ms());
    end_probe(probe, &change->result);
}

static void write_flag(struct probe *probe)
{
    probe->change = (struct ufs_change){ UFS_STORE, probe->key, .id = random_id(),
                                         .fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
                                         .done = on_flag_written };
    upload_submit(probe->ufs, &probe->change);
}

/* A store that lets nobody list says "denied" where it means "no such key". */
static void on_probed(struct ufs_op *op)
{
    struct probe *probe = CONTAINER_OF(op, struct probe, op);
    struct directory *directory = probe->directory;
    int error = op->result.error;
    if (error && error != -ENOENT && error != -EACCES) {
        end_probe(probe, &op->result);
        return;
    }
    if (probe->fact == &directory->marker) {
        set_marker(probe->ufs, directory, error ? &(struct ufs_attr){ 0 } : &op->result.attr,
                   probe->asked_ms);
    } else if (probe->asked_ms >= directory->flag.asked_ms) {
        directory->flag.asked_ms = probe->asked_ms;
        directory_note_flag(probe->ufs, directory->key, directory->length, !error, probe->asked_ms);
    }
    if (probe->fact == &directory->writing && error)
        write_flag(probe);
    else
        end_probe(probe, &(struct ufs_result){ 0 });
}

static void await(struct ufs *ufs, struct directory *directory, struct fact *fact,
                  struct directory_wait *wait)
{
    struct probe *probe = fact->probe;
    if (!probe) {
        bool is_marker = fact == &directory->marker;
        probe = fact->probe = NEW(struct probe);
        /* Whatever has been outdated by now counts as before this request. */
        *probe = (struct probe){ ufs, directory, fact, .asked_ms = clock_ms() + 1 };
        probe->key = is_marker
                         ? xstrdup(directory->key)
                         : xformat("%s%s" FLAG_NAME, directory->key, directory->length ? "/" : "");
        probe->op = (struct ufs_op){
            .request = { UFS_STAT, probe->key, .subject = is_marker ? UFS_MARKER : UFS_OBJECT },
            .done = on_probed,
        };
        if (fact == &directory->writing && !directory->has_flag)
            write_flag(probe);
        else
            task_submit(ufs, &probe->op);
    }
    struct waiting *waiting = NEW(struct waiting);
    waiting->wait = wait;
    LL_PREPEND(probe->waiting, waiting);
    wait->pending++;
}

static bool is_known(const struct directory *directory, const struct fact *fact, uint64_t since_ms)
{
    return fact->asked_ms && fact->asked_ms >= MAX(since_ms, directory->outdated_ms);
}

/* Below a flagged directory it asks about all levels at once, without waiting for their flags. */
static enum directory_state examine(struct ufs *ufs, const char *key, size_t whole, bool wants_flag,
                                    struct directory_wait *wait)
{
    unsigned before = wait->pending;
    uint64_t since_ms = wait->since_ms;
    bool is_plain = false;
    for (size_t length = 0;; length = step_down(key, length, whole)) {
        struct directory *directory = directory_get(ufs, key, length);
        since_ms = MAX(since_ms, directory->tree_outdated_ms);
        if (length > 0 && !is_known(directory, &directory->marker, since_ms))
            await(ufs, directory, &directory->marker, wait);
        if (!is_flagged(ufs, directory) && (length < whole || wants_flag)) {
            is_plain = is_known(directory, &directory->flag, since_ms);
            if (!is_plain)
                await(ufs, directory, &directory->flag, wait);
            if (is_plain || length == 0)
                break;
        }
        if (length == whole)
            break;
    }
    return wait->pending > before ? DIRECTORY_PENDING
           : is_plain             ? DIRECTORY_PLAIN
                                  : DIRECTORY_FLAGGED;
}

enum directory_state directory_examine(struct ufs *ufs, const char *key, size_t length,
                                       struct directory_wait *wait)
{
    return examine(ufs, key, length, true, wait);
}

bool directory_describe(struct ufs *ufs, const char *key, size_t length,
                        struct directory_wait *wait)
{
    return examine(ufs, key, length, false, wait) != DIRECTORY_PENDING;
}

void directory_sample_marker(struct ufs *ufs, const char *key, size_t length,
                             struct directory_wait *wait)
{
    struct directory *directory = directory_get(ufs, key, length);
    if (!is_known(directory, &directory->marker, directory->tree_outdated_ms))
        await(ufs, directory, &directory->marker, wait);
}

struct ufs_attr ufs_directory_attr(const struct ufs *ufs, const char *key, size_t whole)
{
    struct ufs_attr attr = { .kind = ENTRY_DIRECTORY,
                             .is_described = ufs->attributes.shown == UFS_ATTRIBUTES_OFF };
    const struct directory *directory = attr.is_described ? NULL : directory_find(ufs, key, 0);
    for (size_t length = 0; directory && length < whole;) {
        if (!is_flagged(ufs, directory)) {
            attr.is_described = directory->flag.asked_ms != 0;
            return attr;
        }
        directory = directory_find(ufs, key, length = step_down(key, length, whole));
    }
    if (directory && directory->marker.asked_ms)
        stored_copy(&attr, &directory->attributes);
    return attr;
}

void directories_flag_above(struct ufs *ufs, const char *key, struct directory_wait *wait)
{
    for (size_t length = strlen(key); length > 0 && !ufs->backend->is_file_system;) {
        struct directory *directory =
            directory_get(ufs, key, length = path_parent_length(key, length));
        if (!directory->has_flag || directory->flag.asked_ms + FLAG_TRUSTED_MS < clock_ms() ||
            directory->flag.asked_ms < directory->outdated_ms)
            await(ufs, directory, &directory->writing, wait);
    }
}
