#include "daemon/write/recover.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/write/commit.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/inotify.h"
#include "daemon/write/overlay/records.h"
#include "daemon/write/partial.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/staging/real_access.h"
#include "daemon/write/staging/records.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/problems.h"
#include "daemon/write/upload/restore.h"
#include "daemon/write/upload/spill.h"
#include "daemon/write/writer_state.h"

static uint64_t this_boot(void)
{
    char text[64];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text);
    if (fd >= 0)
        close(fd);
    return length > 0 ? index_hash(text, (size_t)length) : random_id();
}

/* Uploads are sorted by their numbers and tokens by their age, since a rewrite can mix up either.
 */
static uint64_t rank_of(const struct journal_record *record)
{
    uint64_t number = 0;
    if (record->type == 'c' && record->name_size == sizeof number)
        memcpy(&number, record->name, sizeof number);
    return record->type == 't' ? record->frame : number;
}

static int compare_ranks(const struct journal_record *a, const struct journal_record *b)
{
    return (rank_of(a) > rank_of(b)) - (rank_of(a) < rank_of(b));
}

static void restore_all(struct writer *writer, struct journal_records *records)
{
    static const struct {
        char type;
        void (*restore)(struct writer *writer, struct record_reader *reader);
    } order[] = { { 'w', restore_writer }, { 'b', restore_file },  { 'i', restore_node },
                  { 'c', restore_upload }, { 'd', restore_bytes }, { 'n', restore_problem },
                  { 't', restore_token },  { 'e', restore_early }, { 's', restore_spill } };
    HASH_SORT(records->all, compare_ranks);
    for (size_t i = 0; i < ARRAY_LEN(order); i++)
        for (const struct journal_record *record = records->all; record; record = record->hh.next)
            if (record->type == order[i].type && record->value_size > 0)
                order[i].restore(writer,
                                 &(struct record_reader){ record, record->value,
                                                          record->value + record->value_size,
                                                          records->version == 1, true });
    restore_upper_tree(writer, records);
}

/* Returns whether it is missing or damaged. */
static int read_journal(struct writer *writer, struct error_text *why)
{
    struct path_text path = format_path("%s/" JOURNAL_NAME, writer->dir->path);
    char *text = NULL;
    size_t size;
    struct journal_records records = { 0 };
    int err = read_whole_file(path.text, JOURNAL_SIZE_MAX, &text, &size);
    if (err == 0 && (err = journal_records_parse(text, size, &records)) == 0)
        restore_all(writer, &records);
    journal_records_free(&records);
    free(text);
    if (err == -EPROTO)
        return error_set(why, err,
                         "%s was written by a newer acceld; run that one until `accel flush` "
                         "returns, then remove %s",
                         path.text, writer->dir->path);
    if (err < 0 && err != -ENOENT && err != -EBADMSG)
        return error_set(why, err, "cannot read %s: %s; check that disk", path.text,
                         strerror(-err));
    if (err != -EBADMSG && !records.is_damaged)
        return err == -ENOENT;
    log_warning("%s is damaged; what can be read of it is carried out, and a copy is kept as "
                "%s.damaged",
                path.text, path.text);
    unlink(PATH_OF("%s.damaged", path.text));
    if (link(path.text, PATH_OF("%s.damaged", path.text)) < 0)
        log_warning("cannot keep that copy: %s", strerror(errno));
    return true;
}

/* A file that the journal does not know is litter, unless the journal has lost something. */
static void sweep_data(struct writer *writer, bool keeps)
{
    DIR *directory = open_listing(writer->dir->data, ".");
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const char *rest = entry->d_name;
        uint64_t id;
        if (!text_take_hex(&rest, &id) || *rest || !id)
            continue;
        struct staged_file *file = staged_find(writer, id);
        if (file && (staged_is_held(file) || !keeps))
            continue;
        if (!keeps) {
            journal_defer_unlink(writer->journal, id);
            continue;
        }
        if (!file)
            file = staged_add(writer,
                              &(struct file_state){ id, .attributes.mode = 0600,
                                                    .attributes.uid = writer->dir->daemon_uid });
        staged_measure_now(file);
        problems_report_stray(file, "", "the journal has lost what was to become of a staged file");
    }
    if (directory)
        closedir(directory);
}

static void recover_file(struct staged_file *file, bool has_rebooted, bool has_lost,
                         bool rewrites_meta)
{
    bool exists = file->inode != 0;
    if (exists && rewrites_meta)
        staged_apply_access(file);
    /* With `local`, a close is answered before the journal has it. */
    file->may_have_lost_closes = file->writer->is_local;
    bool was_open = staged_is_open(file);
    bool is_doubtful = writer_publishes(file->writer) &&
                       (has_rebooted || (has_lost && (!was_open || file->saved.spilled.id)));
    bool is_changed = exists && was_open && staged_is_changed(file);
    file->period_at = file->published_at = clock_ms();
    file->period_size = file->stamp.size;
    file->told = file->unwritten = file->stamp;
    if (has_rebooted)
        file->owner_count = 0;
    /* What was not synced may be anything, so even a stream's name keeps what it had. */
    if (exists && file->node &&
        (file->saved.state == STAGED_FAILED || (is_doubtful && is_changed))) {
        lifecycle_fail(file,
                       has_rebooted ? 0 : file->saved.refusal); /* the first tick sets it aside */
        return;
    }
    if (has_rebooted || !was_open)
        lifecycle_close(file);
    if (!file->node || (exists && !is_doubtful))
        return;
    if (!exists || !file->uploads)
        partial_revert(file);
    else
        file->saved.published = file->stamp;
}

bool writer_holds_anything(const struct writer *writer)
{
    const struct overlay_node *node = overlay_root(writer);
    while (node && (!node_is_active(node) || node->saved.kind == NODE_DIRECTORY))
        node = node->hh.next;
    return writer->figures.pending_changes || (node && writer->state->is_local);
}

static int check_mode(struct writer *writer, struct error_text *why)
{
    bool is_local = writer->is_local;
    if (is_local == (bool)writer->state->is_local)
        return 0;
    if (writer_holds_anything(writer))
        return error_set(why, -EBUSY,
                         "write: %s holds %s; go back to that setting and run `accel %s`, or "
                         "remove that directory",
                         writer->dir->path,
                         is_local ? "changes that have not reached the source"
                                  : "files that were written with \"write: local\"",
                         is_local ? "flush" : "free");
    EACH_NODE(writer, node)
        if (node->parent)
            overlay_show(node, NODE_CLEAR);
    writer->state->is_local = is_local;
    return 0;
}

int recover(struct writer *writer, struct error_text *why)
{
    writer->state->is_local = writer->is_local;
    int has_lost = read_journal(writer, why);
    int err = has_lost < 0 ? has_lost : check_mode(writer, why);
    if (err < 0)
        return err;
    struct stat data = { 0 };
    fstat(writer->dir->data, &data);
    uint64_t boot = this_boot();
    bool has_rebooted = writer->state->boot != boot || writer->state->data_inode != data.st_ino;
    uint64_t access = hash_of_access(&writer->access);
    bool rewrites_meta = has_rebooted || writer->state->ipc_version != IPC_VERSION ||
                         writer->state->access != access;
    writer->state->access = access;
    writer->state->ipc_version = IPC_VERSION;
    writer->state->boot = boot;
    writer->state->data_inode = data.st_ino;

    EACH_STAGED_FILE(writer, file)
        staged_measure_now(file);
    uploads_drop_unsound(writer, has_rebooted);
    EACH_STAGED_FILE(writer, file)
        recover_file(file, has_rebooted, has_lost, rewrites_meta);
    sweep_data(writer, has_lost);
    real_access_sweep(writer);
    if (has_rebooted || has_lost)
        remove_below(writer->dir->upper);
    EACH_NODE(writer, node) {
        if (rewrites_meta || has_lost)
            overlay_mark_changed(node);
        if (node->saved.flags & NODE_RETIRED && !node_is_in_use(node))
            overlay_enqueue(node, AGE_RETIRED);
        else
            overlay_enqueue(node, node->parent ? AGE_ACTIVE : AGE_NONE);
        node->active_at = clock_ns();
    }
    overlay_activate(writer, "");
    commit_request_rewrite(writer);
    if ((err = staging_dir_note_mode(writer->dir, writer->is_local)) < 0 ||
        (err = commit_now(writer)) < 0)
        return error_set(why, err, "cannot write in %s: %s; check that disk and its free space",
                         writer->dir->path, strerror(-err));
    inotify_request_scan(writer->inotify, "");
    return 0;
}
