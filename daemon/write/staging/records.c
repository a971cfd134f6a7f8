#include "daemon/write/staging/records.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"

LAYOUT(file_state, 72, FIELD(file_state, id, 0), FIELD(file_state, job, 8),
       FIELD(file_state, flags, 16), FIELD(file_state, published.size, 24),
       FIELD(file_state, published.mtime_ns, 32), ATTRIBUTES(file_state, 40),
       FIELD(file_state, state, NOT_IN_1), FIELD(file_state, use, NOT_IN_1),
       FIELD(file_state, refusal, NOT_IN_1), FIELD(file_state, content, NOT_IN_1),
       FIELD(file_state, digest, NOT_IN_1), FIELD(file_state, key_hash, NOT_IN_1),
       FIELD(file_state, spilled.id, NOT_IN_1), FIELD(file_state, spilled.part_size, NOT_IN_1),
       FIELD(file_state, spilled.end, NOT_IN_1));

LAYOUT(owner, 24, FIELD(owner, process_id, 0), FIELD(owner, handle, 8), FIELD(owner, flags, 16),
       FIELD(owner, pid, NOT_IN_1), FIELD(owner, grantee, NOT_IN_1));

void record_file(struct frame *frame, const struct staged_file *file, bool exists)
{
    frame_add(frame, 'b', &file->saved.id, sizeof file->saved.id);
    if (!exists)
        return;
    encode_fields(frame, &file_state_layout, &file->saved);
    encode_string(frame, file->target ? file->target : file->interim_key);
    for (size_t i = 0; i < file->owner_count; i++)
        encode_fields(frame, &owner_layout, &file->owners[i]);
}

void record_bytes(struct frame *frame, const struct staged_file *file, const char *bytes,
                  size_t size)
{
    frame_add(frame, 'd', &file->saved.id, sizeof file->saved.id);
    if (!bytes)
        return;
    encode_number(frame, staged_id(file));
    frame_extend(frame, bytes, size);
}

/* Version 1 had two flags in place of the state, and took each file for a save. */
static void migrate_file(struct staged_file *file)
{
    enum { WAS_FRESH = 2, WAS_ABANDONED = 1 << 6 };
    struct file_state *saved = &file->saved;
    saved->state = !staged_is_open(file)          ? STAGED_CLOSED
                   : saved->flags & WAS_ABANDONED ? STAGED_FAILED
                   : saved->flags & WAS_FRESH     ? STAGED_NEW
                                                  : STAGED_OPEN;
    saved->use = saved->flags & FILE_REWRITABLE ? USE_SAVE : USE_APPEND;
    saved->flags &= ~(uint64_t)(WAS_FRESH | WAS_ABANDONED);
    for (struct owner *owner = file->owners; owner < file->owners + file->owner_count; owner++)
        owner->flags |= OWNER_SAVES | (owner->flags & OWNER_INHERITED ? 0 : OWNER_OPENED);
}

static bool is_sound(const struct spilled *spilled)
{
    return spilled->id ? spilled->part_size >= MiB && spilled->end % spilled->part_size == 0 &&
                             spilled->end <= INT64_MAX
                       : !spilled->end;
}

/* Writes the first bytes of a file back, if a power cut has lost them. */
static void write_back(const struct staged_file *file, const char *bytes, size_t size)
{
    int fd = staged_open_now(file->writer, file->saved.id, O_RDWR | O_CREAT);
    if (fd < 0)
        return;
    char *found = xmalloc(size + 1);
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
                                      time_of_ns(file->saved.published.mtime_ns) };
    if ((pread_fully(fd, found, size, 0) < 0 || memcmp(found, bytes, size) != 0) &&
        pwrite_fully(fd, bytes, size, 0) == 0)
        futimens(fd, times);
    free(found);
    close(fd);
}

void restore_file(struct writer *writer, struct record_reader *reader)
{
    struct file_state state;
    decode_fields(reader, &file_state_layout, &state);
    const char *text = reader->is_version_1 ? "" : decode_string(reader);
    bool is_link = state.flags & FILE_IS_LINK;
    if (is_link && (!*text || strlen(text) > LINK_TARGET_MAX))
        return;
    if (!reader->is_whole || !state.id || staged_find(writer, state.id) ||
        state.state >= N_STAGED_STATES || state.use >= N_STAGED_USES || !is_sound(&state.spilled))
        return;
    struct staged_file *file = staged_add(writer, &state);
    if (is_link) {
        file->target = xstrdup(text);
        write_back(file, text, strlen(text));
        return;
    }
    if (*text && is_valid_key(text, strlen(text)))
        file->interim_key = xstrdup(text);
    for (struct owner owner; decode_fields(reader, &owner_layout, &owner), reader->is_whole;)
        owner_add(file, owner);
    if (reader->is_version_1)
        migrate_file(file);
}

/* While an upload refers to the file, its first bytes cannot have been written again. */
void restore_bytes(struct writer *writer, struct record_reader *reader)
{
    const struct staged_file *file = staged_find(writer, decode_number(reader));
    if (file && reader->is_whole && file->uploads && file->saved.flags & FILE_IN_JOURNAL)
        write_back(file, reader->at, (size_t)(reader->end - reader->at));
}
