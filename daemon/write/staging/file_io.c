#include "daemon/write/staging/file_io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/staging/real_access.h"
#include "daemon/write/staging/records.h"
#include "daemon/write/staging/table.h"

#define SMALL_FILE_MAX (64 * KiB)
#define CLOCK_STEP_NS (SECOND_NS / 20) /* more than that of the kernel's time stamps */

enum { PROBE_VALID_MS = 50 };

enum {
    DO_CREATE = 1,
    DO_TRUNCATE = 2,
    DO_ACCESS = 4,
    DO_META = 8,
    DO_TIMES = 1 << 4,
    DO_JOURNAL_BYTES = 1 << 5,
};

static const struct timespec unchanged = { .tv_nsec = UTIME_OMIT };

static struct file_request *request_for(struct staged_file *file)
{
    struct file_entry *entry = entry_of(file);
    if (!entry->has_request) {
        entry->request = (struct file_request){ .times = { unchanged, unchanged } };
        DL_APPEND2(file->writer->staging->requests, entry, prev_request, next_request);
    }
    entry->has_request = true;
    return &entry->request;
}

static void ask_for(struct staged_file *file, unsigned actions)
{
    request_for(file)->actions |= actions;
    file->writer->staging->has_actions = true;
    if (actions & (DO_TRUNCATE | DO_TIMES)) /* the stamp is about to change */
        file->probe.asked = 0;
}

struct staged_file *staged_create(struct writer *writer, const struct attr *attributes)
{
    struct file_state state = { .id = random_id(), .attributes = *attributes };
    struct staged_file *file = staged_add(writer, &state);
    ask_for(file, DO_CREATE | DO_ACCESS | DO_META);
    writer->staging->is_creating = true;
    return staged_hold(file);
}

struct staged_file *staged_create_link(struct writer *writer, const struct attr *attributes,
                                       const char *target)
{
    struct staged_file *file = staged_create(writer, attributes);
    file->target = xstrdup(target);
    file->saved.flags |= FILE_IS_LINK;
    staged_remeasure(file, strlen(target));
    staged_restore_attributes(file, attributes);
    return file;
}

void staged_truncate(struct staged_file *file)
{
    ask_for(file, DO_TRUNCATE);
}

void staged_write_meta(struct staged_file *file)
{
    staged_mark_unsaved(file);
    ask_for(file, DO_META | (staging_dir_is_shared(file->writer->dir) ? DO_ACCESS : 0));
}

void staged_apply_access(struct staged_file *file)
{
    ask_for(file, DO_ACCESS | DO_META);
}

void staged_revoke(struct staged_file *file, uint64_t grantee)
{
    struct staging *staging = file->writer->staging;
    if (!staged_is_granted_to(file, grantee))
        APPEND(staging->revocations, staging->revocation_count) =
            (struct revocation){ file->saved.id, grantee };
    ask_for(file, DO_ACCESS);
}

void staged_set_times(struct staged_file *file, const struct timespec times[2])
{
    if (times[0].tv_nsec != UTIME_OMIT) {
        request_for(file)->times[0] = times[0];
        file->atime_ns = time_in_ns(times[0]);
    }
    if (times[1].tv_nsec != UTIME_OMIT) {
        request_for(file)->times[1] = times[1];
        file->saved.flags |= staged_is_changed(file) ? FILE_CHANGED : 0;
        file->saved.published.mtime_ns = file->stamp.mtime_ns = time_in_ns(times[1]);
        staged_mark_unsaved(file);
    }
    ask_for(file, DO_TIMES);
}

void staged_restore_attributes(struct staged_file *copy, const struct attr *attributes)
{
    const struct timespec times[] = { time_of_ns(attributes->atime_ns),
                                      time_of_ns(attributes->mtime_ns) };
    copy->saved.attributes = *attributes;
    staged_set_times(copy, times);
    staged_write_meta(copy);
    copy->saved.published = copy->stamp;
    copy->saved.flags &= ~(uint64_t)FILE_CHANGED;
}

bool staged_fits_in_journal(const struct staged_file *file)
{
    const struct writer *writer = file->writer;
    return writer->mode == WRITE_BACK && file->stamp.size <= SMALL_FILE_MAX &&
           journal_takes_files(writer->journal);
}

void staged_keep_in_journal(struct staged_file *file, bool keeps)
{
    if (keeps)
        ask_for(file, DO_JOURNAL_BYTES);
    else if (file->saved.flags & FILE_IN_JOURNAL)
        record_bytes(journal_frame(file->writer->journal), file, NULL, 0);
    file->saved.flags &= ~(uint64_t)FILE_IN_JOURNAL;
    file->saved.flags |= keeps ? FILE_IN_JOURNAL : 0;
}

void staged_open_later(const struct staged_file *file, int flags, int *fd)
{
    struct staging *staging = file->writer->staging;
    APPEND(staging->opens, staging->open_count) =
        (struct open_request){ file->saved.id, flags, fd };
    staging->has_actions = true;
}

void staging_close_later(struct writer *writer, int fd)
{
    struct staging *staging = writer->staging;
    if (fd < 0)
        return;
    APPEND(staging->closes, staging->close_count) = fd;
    staging->has_actions = true;
}

bool staged_probe(struct staged_file *file, unsigned questions, uint64_t after)
{
    const struct probe *probe = &file->probe;
    if (!(questions & ~probe->asked) && probe->batch > after &&
        clock_ms() < probe->at + PROBE_VALID_MS)
        return true;
    request_for(file)->probes |= questions | PROBE_SIZE;
    return false;
}

void staged_remeasure(struct staged_file *file, uint64_t size)
{
    file->stamp.size = size;
    request_for(file)->probes |= PROBE_SIZE;
}

bool staging_has_actions(const struct writer *writer)
{
    return writer->staging->has_actions;
}

bool staging_has_probes(const struct writer *writer)
{
    return writer->staging->requests != NULL;
}

bool staging_is_creating(const struct writer *writer)
{
    return writer->staging->is_creating;
}

bool staged_is_being_created(const struct staged_file *file)
{
    return entry_of(file)->has_request && entry_of(file)->request.actions & DO_CREATE;
}

int staged_open_now(const struct writer *writer, uint64_t id, int flags)
{
    char name[17];
    snprintf(name, sizeof name, "%016" PRIx64, id);
    int fd = openat(writer->dir->data, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : fd;
}

/* A program may hold a lease on the file, and a batch must not wait for it to let go. */
static int open_in_batch(const struct staged_file *file, int flags)
{
    return staged_open_now(file->writer, file->saved.id, flags | O_NONBLOCK);
}

static bool record_published_bytes(struct frame *frame, const struct staged_file *file, int fd)
{
    uint64_t size = MIN(file->saved.published.size, SMALL_FILE_MAX);
    char *bytes = xmalloc(size + 1);
    bool fits = pread_fully(fd, bytes, size, 0) == 0 && frame_may_hold(bytes, size);
    record_bytes(frame, file, fits ? bytes : NULL, size);
    free(bytes);
    return fits;
}

void staged_record_bytes_again(struct frame *frame, const struct staged_file *file)
{
    int fd = file->saved.flags & FILE_IN_JOURNAL ? open_in_batch(file, O_RDONLY) : -1;
    if (fd < 0)
        return;
    record_published_bytes(frame, file, fd);
    close(fd);
}

static int write_meta(const struct staged_file *file, int fd)
{
    struct xattr_meta meta = xattr_meta_of(file->writer->config.mount_id, &file->saved.attributes);
    meta.file = file->saved.id;
    meta.key_hash = file->saved.key_hash;
    meta.is_spilled = file->saved.spilled.id != 0;
    return fsetxattr(fd, XATTR_META_NAME, &meta, sizeof meta, 0);
}

static int apply_through(struct file_entry *entry, int fd)
{
    const struct staged_file *file = &entry->file;
    struct file_request *request = &entry->request;
    struct journal *journal = file->writer->journal;
    unsigned actions = request->actions;
    /* The attribute comes before the ACL, since ext4 has room in the inode for just one. */
    int err = actions & DO_META && write_meta(file, fd) < 0 ? -errno : 0;
    if (err == 0 && actions & DO_ACCESS)
        err = real_access_of_file(file, fd);
    if (err == 0 && actions & DO_CREATE && file->target)
        err = pwrite_fully(fd, file->target, strlen(file->target), 0);
    if (err < 0)
        return err;
    if ((actions & DO_TIMES && futimens(fd, request->times) < 0) ||
        (actions & (DO_CREATE | DO_TIMES) && fstat(fd, &request->st) < 0))
        return -errno;
    request->mtime_ns = time_in_ns(request->st.st_mtim);
    if (!(actions & DO_JOURNAL_BYTES) || record_published_bytes(journal_frame(journal), file, fd))
        return 0;
    journal_note_new_file(journal); /* the journal cannot hold these bytes, so the file must last */
    return fdatasync(fd) < 0 ? -errno : 0;
}

static int apply(struct file_entry *entry)
{
    unsigned actions = entry->request.actions;
    int access = actions & DO_TRUNCATE                       ? O_WRONLY | O_TRUNC
                 : actions & DO_CREATE && entry->file.target ? O_WRONLY
                                                             : O_RDONLY;
    int fd = open_in_batch(&entry->file, access | (actions & DO_CREATE ? O_CREAT | O_EXCL : 0));
    if (fd < 0) /* a new access has nothing to protect in a file that is missing */
        return fd == -ENOENT && !(actions & ~(unsigned)(DO_ACCESS | DO_META)) ? 0 : fd;
    int err = apply_through(entry, fd);
    if (err == 0 && actions & DO_CREATE)
        entry->file.inode = entry->request.st.st_ino;
    close(fd);
    return err;
}

void staging_apply_actions(struct writer *writer)
{
    const struct staging *staging = writer->staging;
    for (size_t i = 0; i < staging->close_count; i++)
        close(staging->closes[i]);
    for (size_t i = 0; i < staging->revocation_count; i++)
        real_access_revoke(writer->dir, staging->revocations[i].file,
                           staging->revocations[i].grantee);
    for (struct file_entry *entry = staging->requests; entry; entry = entry->next_request)
        entry->request.error = entry->request.actions ? apply(entry) : 0;
    for (size_t i = 0; i < staging->open_count; i++) {
        const struct open_request *open = &staging->opens[i];
        *open->fd = staged_open_now(writer, open->file, open->flags | O_NONBLOCK);
    }
}

static bool process_is_alive(const struct writer *writer, uint64_t process_id)
{
    struct flock byte = { F_WRLCK, .l_start = overlay_process_byte(process_id), .l_len = 1 };
    return fcntl(writer->dir->process_locks, F_OFD_GETLK, &byte) < 0 || byte.l_type != F_UNLCK;
}

/* A lease is granted only while nobody has the file open in a way that conflicts with it. That
 * counts mappings, forked children, programs without the library and the daemon's own threads. */
static bool is_leasable(int fd, int type)
{
    if (fd < 0)
        return fd == -ENOENT;
    bool granted = fcntl(fd, F_SETLEASE, type) == 0;
    if (granted)
        fcntl(fd, F_SETLEASE, F_UNLCK);
    return granted;
}

static bool is_range_locked(int fd, off_t start, off_t length)
{
    struct flock range = { F_WRLCK, .l_start = start, .l_len = length };
    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

static bool is_locked(int fd)
{
    return is_range_locked(fd, 0, STAGED_READER_BYTE) || flock(fd, LOCK_EX | LOCK_NB) < 0;
}

/* The library refuses a write to a freed range, but another process or a bare system call can make
 * one. It would be lost, since the upload takes that part from the source. */
static void probe_spill(const struct staged_file *file, int fd, struct probe *probe)
{
    const struct spilled *spilled = &file->saved.spilled;
    if (probe->asked & PROBE_SPILL) {
        off_t hole = lseek(fd, (off_t)MAX(spilled->end, spilled->part_size), SEEK_HOLE);
        probe->filled_to = (uint64_t)MAX(hole, 0);
        probe->has_readers = is_range_locked(fd, STAGED_READER_BYTE, 1);
    }
    if (spilled->end && !(file->saved.flags & FILE_IS_FREEING)) {
        off_t data = lseek(fd, (off_t)spilled->part_size, SEEK_DATA);
        probe->has_stray_bytes = data >= 0 && (uint64_t)data < spilled->end;
    }
}

static struct stamp stamp_of(const struct stat *st)
{
    return (struct stamp){ (uint64_t)st->st_size, time_in_ns(st->st_mtim) };
}

/* A write in the same tick of the kernel's clock would leave the stamp as it is. */
static void make_stamp_distinct(const struct staged_file *file, int fd, struct stat *st)
{
    struct staged_file measured = *file;
    measured.stamp = stamp_of(st);
    int64_t age = clock_wall_ns() - measured.stamp.mtime_ns;
    if (age < 0 || age > CLOCK_STEP_NS || !staged_is_changed(&measured))
        return;
    futimens(fd, (struct timespec[]){ unchanged, time_of_ns(measured.stamp.mtime_ns - 1) });
    fstat(fd, st);
}

/* Owners come first and the size last, so that the size includes all that a dead owner wrote. */
static void probe_file(struct staged_file *file, struct file_request *request)
{
    struct probe *probe = &request->probe;
    unsigned asked = request->probes;
    size_t alive = 0;
    bool has_lost_owner = false;
    for (struct owner *owner = file->owners; owner < file->owners + file->owner_count; owner++) {
        owner->is_gone = owner->process_id && !process_is_alive(file->writer, owner->process_id);
        alive += owner->process_id && !owner->is_gone;
    }
    if (staged_is_open(file) &&
        (alive == 0 || alive < file->owner_count || file->may_have_lost_closes))
        asked |= PROBE_WRITERS;
    int fd = open_in_batch(file, O_RDONLY);
    *probe = (struct probe){ asked, .has_users = true };
    probe->has_writers = !(asked & PROBE_WRITERS) || !is_leasable(fd, F_RDLCK);
    for (struct owner *owner = file->owners; owner < file->owners + file->owner_count; owner++) {
        owner->is_gone |= (!owner->process_id || file->may_have_lost_closes) && !probe->has_writers;
        has_lost_owner |= owner->is_gone;
    }
    request->st = (struct stat){ 0 };
    if (fd >= 0)
        fstat(fd, &request->st);
    else
        stat(staged_path(file).text, &request->st);
    if (has_lost_owner && request->st.st_size <= LOCK_FILE_MAX)
        asked |= PROBE_LOCKS;
    if (asked & (PROBE_USERS | PROBE_LOCKS))
        probe->has_users = !is_leasable(fd, F_WRLCK);
    if (fd < 0)
        return;
    if (asked & PROBE_DISTINCT_STAMP)
        make_stamp_distinct(file, fd, &request->st);
    probe->is_locked = asked & PROBE_LOCKS && probe->has_users && is_locked(fd);
    probe_spill(file, fd, probe);
    close(fd);
}

void staging_probe_files(struct writer *writer, bool (*is_in_place)(const struct overlay_node *))
{
    for (struct file_entry *entry = writer->staging->requests; entry; entry = entry->next_request) {
        struct staged_file *file = &entry->file;
        if (entry->request.probes)
            probe_file(file, &entry->request);
        if (entry->request.probes & PROBE_PLACE && file->node)
            entry->request.probe.is_misplaced = !is_in_place(file->node);
    }
}

static void take_stat(struct staged_file *file, const struct stat *st)
{
    file->stamp = stamp_of(st);
    file->atime_ns = time_in_ns(st->st_atim);
    file->space = (uint64_t)st->st_blocks * 512;
    staged_charge(file);
}

void staged_measure_now(struct staged_file *file)
{
    struct stat st = { 0 };
    lstat(staged_path(file).text, &st);
    file->inode = st.st_ino;
    take_stat(file, &st);
}

/* A file system may round or clamp a time, which must not make the file look changed. */
static void take_stored_mtime(struct staged_file *file, const struct file_request *request)
{
    if (request->times[1].tv_nsec == UTIME_OMIT || !request->mtime_ns ||
        request->mtime_ns == file->saved.published.mtime_ns)
        return;
    file->saved.published.mtime_ns = file->stamp.mtime_ns = request->mtime_ns;
    staged_mark_unsaved(file);
}

void staging_end_batch(struct writer *writer, bool has_probed)
{
    struct staging *staging = writer->staging;
    struct file_entry *entry, *next, *requests = staging->requests;
    staging->requests = NULL;
    staging->open_count = staging->close_count = staging->revocation_count = 0;
    staging->has_actions = staging->is_creating = false;
    DL_FOREACH_SAFE2(requests, entry, next, next_request) {
        struct staged_file *file = &entry->file;
        unsigned probes = entry->request.probes;
        entry->has_request = false;
        if (entry->request.error) {
            file->error = entry->request.error;
            file->failed_batch = writer->batches;
        }
        take_stored_mtime(file, &entry->request);
        if (probes && has_probed) {
            file->probe = entry->request.probe;
            file->probe.batch = writer->batches;
            file->probe.at = clock_ms();
            file->may_have_lost_closes = false;
            take_stat(file, &entry->request.st);
        } else if (probes) {
            request_for(file)->probes = probes;
        }
    }
}
