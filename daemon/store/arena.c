#include "daemon/store/arena.h"

#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/sys.h"
#include "daemon/store/extent.h"

enum {
    SEGMENTS_MAX = ARENA_EXTENTS_MAX / SEGMENT_EXTENTS,
    STAMP_NS = 1, /* of the file's mtime; see arena_stamp */
};

/* This is far more than can be used up while one copy lasts. */
#define MAPPED_COPIES_NEED_FREE (256 * MiB)

struct arena_start {
    uint64_t magic, version, id, epoch, mapped_copies_ok;
};
_Static_assert(sizeof(struct arena_start) == offsetof(struct arena_header, reserved), "");

/* Clients may have a damaged file mapped, so it is replaced and never truncated. */
static int open_file(const char *path, struct error_text *why)
{
    struct arena_start start = { 0 };
    int fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return error_set(why, -errno, "cannot open %s: %s; check the tier's disk", path,
                         strerror(errno));
    if (fd >= 0) {
        bool ours = pread_fully(fd, &start, sizeof start, 0) == 0 && start.magic == ARENA_MAGIC;
        if (ours && start.version == ARENA_VERSION && start.id &&
            lseek(fd, 0, SEEK_END) >= (off_t)ARENA_DATA_START)
            return fd;
        close(fd);
        if (ours && start.version > ARENA_VERSION && start.version < 256)
            return error_set(why, -EPROTO,
                             "%s has format %u, and this acceld knows format %d; "
                             "upgrade it, or remove the file",
                             path, (unsigned)start.version, ARENA_VERSION);
        log_warning("%s is damaged; its blocks will be fetched again", path);
        unlink(path);
    }
    start =
        (struct arena_start){ .magic = ARENA_MAGIC, .version = ARENA_VERSION, .id = random_id() };
    fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    int err = fd < 0 || ftruncate(fd, ARENA_DATA_START) < 0
                  ? -errno
                  : pwrite_fully(fd, &start, sizeof start, 0);
    if (err == 0)
        return fd;
    if (fd >= 0)
        close(fd);
    return error_set(why, err, "cannot create %s: %s; check the tier's permissions and free space",
                     path, strerror(-err));
}

/* On a network file system a lock is a request to a server, which may hang. */
static bool has_local_locks(int fd)
{
    /* The types of NFS, 9p, CIFS, SMB2, FUSE, Ceph, Lustre, GPFS and GFS2. */
    static const uint32_t remote[] = { 0x6969,   0x1021997, 0xff534d42, 0xfe534d42, 0x65735546,
                                       0xc36400, 0xbd00bd0, 0x47504653, 0x1161970 };
    struct statfs fs = { 0 };
    fstatfs(fd, &fs);
    for (size_t i = 0; i < ARRAY_LEN(remote); i++)
        if ((uint32_t)fs.f_type == remote[i])
            return false;
    return true;
}

int arena_file_open(const char *path, uint64_t epoch, struct arena_file *out,
                    struct error_text *why)
{
    int fd = open_file(path, why);
    if (fd < 0)
        return fd;
    struct stat st = { 0 };
    struct arena_start start = { 0 };
    int err = fstat(fd, &st) < 0 ? -errno : pread_fully(fd, &start, sizeof start, 0);
    if (err == 0)
        err = pwrite_fully(fd, &epoch, sizeof epoch, offsetof(struct arena_header, epoch));
    if (err < 0) {
        close(fd);
        return error_set(why, err, "cannot use %s: %s; check the tier's disk", path,
                         strerror(-err));
    }
    *out = (struct arena_file){ fd,
                                start.id,
                                (uint64_t)st.st_size,
                                .allows_mapped_copies = start.mapped_copies_ok,
                                .is_stamped = st.st_mtim.tv_nsec == STAMP_NS,
                                .has_local_locks = has_local_locks(fd) };
    return 0;
}

bool arena_is_whole(const struct arena *arena)
{
    uint64_t length = arena->file.length;
    return lseek(arena->file.fd, 0, SEEK_END) >= (off_t)length;
}

void arena_stamp(const struct arena *arena)
{
    if (arena->tier->number == 0 && arena->volume->is_recovered)
        futimens(arena->file.fd,
                 (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { time(NULL), STAMP_NS } });
}

struct extent *arena_find(const struct arena *arena, uint32_t number)
{
    size_t segment = number / SEGMENT_EXTENTS;
    return segment < arena->segment_count
               ? arena->segments[segment]->extents[number % SEGMENT_EXTENTS]
               : NULL;
}

static uint32_t first_of_new_segment(const struct arena *arena)
{
    return arena->segment_count < SEGMENTS_MAX ? (uint32_t)arena->segment_count * SEGMENT_EXTENTS
                                               : NO_EXTENT;
}

uint32_t arena_free_number(struct arena *arena)
{
    for (size_t *i = &arena->first_with_room; *i < arena->segment_count; ++*i) {
        const struct segment *segment = arena->segments[*i];
        if (!segment->is_run && ~segment->used)
            return (uint32_t)*i * SEGMENT_EXTENTS + (uint32_t)__builtin_ctzll(~segment->used);
    }
    return first_of_new_segment(arena);
}

uint32_t arena_free_run(struct arena *arena)
{
    for (size_t i = 0; i < arena->segment_count; i++)
        if (!arena->segments[i]->used)
            return (uint32_t)i * SEGMENT_EXTENTS;
    return first_of_new_segment(arena);
}

static off_t generation_position(uint32_t number)
{
    return (off_t)(offsetof(struct arena_header, generations) + number * sizeof(uint64_t));
}

static bool is_backed(const struct arena *arena, uint32_t number)
{
    return number / SEGMENT_EXTENTS < arena->file.backed_segments;
}

/* Clients read generations through a mapping, and a hole in a full tmpfs would be a SIGBUS. */
static int back(struct arena *arena, uint32_t number)
{
    struct arena_file *file = &arena->file;
    for (; !is_backed(arena, number); file->backed_segments++) {
        uint32_t first = (uint32_t)file->backed_segments * SEGMENT_EXTENTS;
        off_t end = (off_t)extent_position(first + SEGMENT_EXTENTS);
        int err = !arena_is_whole(arena) ? -ENODATA
                                         : -posix_fallocate(file->fd, generation_position(first),
                                                            SEGMENT_EXTENTS * sizeof(uint64_t));
        if (err < 0 || (lseek(file->fd, 0, SEEK_END) < end && ftruncate(file->fd, end) < 0))
            return err < 0 ? err : -errno;
        file->length = MAX(file->length, (uint64_t)end);
    }
    return 0;
}

struct extent *arena_add(struct arena *arena, uint32_t number)
{
    if (number >= SEGMENTS_MAX * SEGMENT_EXTENTS ||
        (arena->tier->runs_inline && back(arena, number) < 0))
        return NULL;
    while (number / SEGMENT_EXTENTS >= arena->segment_count)
        APPEND(arena->segments, arena->segment_count) = NEW(struct segment);
    struct segment *segment = arena->segments[number / SEGMENT_EXTENTS];
    struct extent *extent = segment->extents[number % SEGMENT_EXTENTS] = NEW(struct extent);
    segment->used |= UINT64_C(1) << number % SEGMENT_EXTENTS;
    extent->arena = arena;
    extent->number = number;
    extent->size = BLOCK_SIZE;
    arena->tier->extent_bytes += extent->size;
    return extent;
}

void arena_remove(struct extent *extent)
{
    struct arena *arena = extent->arena;
    size_t at = extent->number / SEGMENT_EXTENTS;
    struct segment *segment = arena->segments[at];
    segment->extents[extent->number % SEGMENT_EXTENTS] = NULL;
    segment->used &= ~(UINT64_C(1) << extent->number % SEGMENT_EXTENTS);
    segment->is_run &= segment->used != 0;
    if (!segment->is_run)
        arena->first_with_room = MIN(arena->first_with_room, at);
    arena->tier->extent_bytes -= extent->size;
    arena->tier->huge_count -= extent->is_huge;
    free(extent);
}

const char *arena_view(const struct extent *extent)
{
    const struct arena *arena = extent->arena;
    uint32_t within = extent->number % SEGMENT_EXTENTS;
    struct segment *segment = arena->segments[extent->number / SEGMENT_EXTENTS];
    if (!segment->view)
        segment->view = sys_map_aligned(SEGMENT_EXTENTS * BLOCK_SIZE, PROT_READ, arena->file.fd,
                                        (off_t)extent_position(extent->number - within));
    return segment->view ? segment->view + within * BLOCK_SIZE : NULL;
}

void arena_free_segment(struct segment *segment)
{
    if (segment->view)
        munmap(segment->view, SEGMENT_EXTENTS * BLOCK_SIZE);
    free(segment);
}

/* Readers only ask whether the number is still the same, so they may see it half written. */
static int change_generation(const struct extent *extent, uint64_t clear, uint64_t add)
{
    int fd = extent->arena->file.fd;
    uint64_t generation, position = (uint64_t)generation_position(extent->number);
    int err = pread_fully(fd, &generation, sizeof generation, position);
    return err < 0 ? err
                   : pwrite_fully(fd, &(uint64_t){ (generation & ~clear) + add }, sizeof generation,
                                  position);
}

/* Forbidding mapped copies means waiting for those under way. Allowing them again takes twice the
 * free space, so that this wait is rare. */
static void review_mapped_copies(struct arena *arena)
{
    struct statvfs st;
    uint64_t was = arena->file.allows_mapped_copies;
    uint64_t allows = fstatvfs(arena->file.fd, &st) == 0 &&
                      st.f_bavail * st.f_frsize >= MAPPED_COPIES_NEED_FREE * (was ? 1 : 2);
    if (allows != was && pwrite_fully(arena->file.fd, &allows, sizeof allows,
                                      offsetof(struct arena_header, mapped_copies_ok)) == 0)
        arena->file.allows_mapped_copies = allows;
    if (was && !allows)
        usleep(MAPPED_COPY_MS_MAX * 1000);
}

void arena_mark_huge(struct extent *extent)
{
    extent->is_huge = true;
    extent->arena->tier->huge_count++;
    change_generation(extent, GENERATION_HUGE, GENERATION_HUGE);
    review_mapped_copies(extent->arena);
}

uint32_t arena_next_with_data(const struct arena *arena, uint32_t number)
{
    off_t found = lseek(arena->file.fd, (off_t)extent_position(number), SEEK_DATA);
    return found < 0 ? NO_EXTENT
                     : (uint32_t)MIN(((uint64_t)found - ARENA_DATA_START) / BLOCK_SIZE, NO_EXTENT);
}

static int set_lock(const struct extent *extent, short type)
{
    return sys_lock_range(extent->arena->file.fd, F_OFD_SETLK, type,
                          (off_t)extent_position(extent->number), BLOCK_SIZE);
}

bool arena_is_mapped(const struct extent *extent)
{
    const struct arena_file *file = &extent->arena->file;
    struct flock lock = { F_WRLCK, SEEK_SET, (off_t)extent_position(extent->number), BLOCK_SIZE,
                          0 };
    return (file->has_local_locks || extent->arena->tier->runs_inline) &&
           (fcntl(file->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
}

/* No address leads to the bytes that are about to change. So a program that locks the extent after
 * this will not map them, and one that has it mapped makes this fail. */
static int renew(const struct extent *extent, uint64_t clear)
{
    if (set_lock(extent, F_WRLCK) < 0)
        return -EBUSY;
    atomic_thread_fence(memory_order_seq_cst);
    int err = change_generation(extent, clear, 1);
    atomic_thread_fence(memory_order_seq_cst); /* the bytes change only after the generation */
    set_lock(extent, F_UNLCK);
    return err;
}

int arena_prepare(struct extent *extent)
{
    struct arena *arena = extent->arena;
    if (!extent->needs_renewal && is_backed(arena, extent->number))
        return 0;
    pthread_mutex_lock(&arena->preparing);
    int err = back(arena, extent->number);
    if (err == 0 && extent->needs_renewal && (err = renew(extent, 0)) == 0)
        extent->needs_renewal = false;
    pthread_mutex_unlock(&arena->preparing);
    return err;
}

static bool punch_from(const struct extent *extent, uint32_t offset)
{
    struct arena *arena = extent->arena;
    if (!is_backed(arena, extent->number))
        return true;
    if (renew(extent, GENERATION_HUGE) < 0)
        return false;
    if (arena->tier->number == 0)
        review_mapped_copies(arena);
    fallocate(arena->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)(extent_position(extent->number) + offset), (off_t)(BLOCK_SIZE - offset));
    arena_stamp(arena);
    return true;
}

/* Zeros are written and no hole is punched, so that a huge page stays one. */
bool arena_wipe(const struct extent *extent, struct extent_range range, bool may_write)
{
    static const char zeros[16 * KiB];
    char bytes[sizeof zeros];
    struct arena *arena = extent->arena;
    bool is_renewed = false;
    for (uint32_t at = range.start, size; at < range.end; at += size) {
        uint64_t position = extent_position(extent->number) + at;
        size = MIN(range.end - at, (uint32_t)sizeof zeros);
        if (pread_fully(arena->file.fd, bytes, size, position) < 0)
            return false;
        if (memcmp(bytes, zeros, size) == 0)
            continue;
        if (!is_renewed && may_write) {
            pthread_mutex_lock(&arena->preparing);
            is_renewed = renew(extent, 0) == 0;
            pthread_mutex_unlock(&arena->preparing);
        }
        if (!is_renewed || pwrite_fully(arena->file.fd, zeros, size, position) < 0)
            return false;
    }
    return true;
}

bool arena_punch(const struct extent *extent)
{
    return punch_from(extent, 0);
}

bool arena_has_data(const struct extent *extent, uint32_t offset)
{
    uint64_t start = extent_position(extent->number);
    off_t found = lseek(extent->arena->file.fd, (off_t)(start + offset), SEEK_DATA);
    return found >= 0 && (uint64_t)found < start + BLOCK_SIZE;
}

/* On a tmpfs with `huge=always`, the first write would make a huge page after the punch, so a page
 * is allocated before it. While somebody reads a huge page, the kernel may fail to split it, and
 * then zeroes the range and reports success. */
bool arena_trim(const struct extent *extent, uint32_t offset)
{
    struct arena *arena = extent->arena;
    if (arena->tier->number == 0) {
        fallocate(arena->file.fd, FALLOC_FL_KEEP_SIZE, (off_t)extent_position(extent->number), 1);
        return punch_from(extent, offset) && !arena_has_data(extent, offset);
    }
    if (!arena_has_data(extent, offset))
        return true;
    pthread_mutex_lock(&arena->preparing); /* a write may be renewing the extent */
    bool is_punched = punch_from(extent, offset);
    pthread_mutex_unlock(&arena->preparing);
    return is_punched;
}
