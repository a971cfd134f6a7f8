/* preload/calls/dirent.c: directory streams. */
#include "preload/calls/call.h"
#include "preload/path/open.h"
#include "preload/read/directory.h"

/* glibc's DIR starts with its descriptor, which is never negative. */
enum { STREAM_MARK = -0xacce1 };

struct stream {
    int mark, fd;
    size_t at, size;
    long position;
    char entries[8192];
    struct dirent slack; /* programs copy a whole struct dirent, even from the last entry */
};

static struct slab streams = { .size = ALIGN_UP(sizeof(struct stream), 64) };

static struct stream *ours(DIR *directory)
{
    library_enter();
    struct stream *stream = (struct stream *)directory;
    return stream && stream->mark == STREAM_MARK ? stream : NULL;
}

/* The directory is listed now, because many programs take a failed readdir for the end of it. */
static long stream_over(struct file *file, int fd, bool must_be_fresh)
{
    int err = file_is_directory(file) ? directory_prepare(file, must_be_fresh) : -ENOTDIR;
    struct stream *stream = err < 0 ? NULL : slab_take(&streams);
    if (!stream)
        return err < 0 ? err : -ENOMEM;
    stream->mark = STREAM_MARK;
    stream->fd = fd;
    stream->at = stream->size = 0;
    stream->position = 0;
    return (long)stream;
}

static long open_stream(struct route *route)
{
    int fd = open_on_mount(route, O_RDONLY | O_NONBLOCK | O_DIRECTORY | O_CLOEXEC, 0);
    HELD_FILE file = descriptor_get(fd);
    if (fd < 0)
        return fd;
    long result = file ? stream_over(file, fd, true) : (long)next.fdopendir(fd) ?: -errno;
    if (sys_failed(result))
        descriptor_close(fd);
    return result;
}

static bool close_if_internal(DIR *directory)
{
    int fd = host_descriptor(next.dirfd(directory));
    return opened_internal_file(fd, O_DIRECTORY) && (next.closedir(directory), true);
}

EXPORT DIR *opendir(const char *path)
{
    return BY_PATH_WITH(AT_FDCWD, path, 0, open_stream(route), next.opendir(path), NULL,
                        close_if_internal(outcome));
}

/* rm, find and rmtree stat a directory and then read it this way, so the listing that the stat has
 * just fetched is used again. */
static long adopt(struct file *file, int fd)
{
    long result = stream_over(file, fd, !metadata_was_just_listed(&file->name));
    if (!sys_failed(result))
        sys(fcntl, fd, F_SETFD, FD_CLOEXEC);
    return result;
}

EXPORT DIR *fdopendir(int fd)
{
    long result = BY_DESCRIPTOR(fd, adopt(file, fd), (long)next.fdopendir(fd));
    return result == -1 ? NULL : (DIR *)result;
}

EXPORT int closedir(DIR *directory)
{
    struct stream *stream = ours(directory);
    if (!stream) {
        if (directory)
            descriptor_forget(next.dirfd(directory));
        return next.closedir(directory);
    }
    int fd = stream->fd;
    slab_give(&streams, stream);
    return close(fd);
}

EXPORT int dirfd(DIR *directory)
{
    struct stream *stream = ours(directory);
    return stream ? stream->fd : next.dirfd(directory);
}

EXPORT ssize_t getdents64(int fd, void *buffer, size_t size)
{
    return BY_DESCRIPTOR(fd, directory_read(file, fd, buffer, size),
                         next.getdents64(fd, buffer, size));
}

EXPORT ssize_t getdirentries(int fd, char *buffer, size_t size, off_t *position)
{
    off_t before = lseek(fd, 0, SEEK_CUR);
    ssize_t result = getdents64(fd, buffer, size);
    if (result >= 0)
        *position = before;
    return result;
}
ALIAS(getdirentries64, getdirentries);

EXPORT struct dirent *readdir(DIR *directory)
{
    struct stream *stream = ours(directory);
    if (!stream)
        return next.readdir(directory);
    if (stream->at == stream->size) {
        ssize_t size = getdents64(stream->fd, stream->entries, sizeof stream->entries);
        if (size <= 0)
            return NULL;
        stream->at = 0;
        stream->size = (size_t)size;
    }
    struct dirent *entry = (struct dirent *)(stream->entries + stream->at);
    stream->at += entry->d_reclen;
    stream->position = entry->d_off;
    return entry;
}
ALIAS(readdir64, readdir);

EXPORT int readdir_r(DIR *directory, struct dirent *room, struct dirent **out)
{
    if (!ours(directory))
        return next.readdir_r(directory, room, out);
    int saved_errno = errno;
    errno = 0;
    const struct dirent *entry = readdir(directory);
    *out = entry ? memcpy(room, entry, offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1)
                 : NULL;
    int error = errno;
    errno = saved_errno;
    return error;
}
ALIAS(readdir64_r, readdir_r);

EXPORT long telldir(DIR *directory)
{
    struct stream *stream = ours(directory);
    return stream ? stream->position : next.telldir(directory);
}

EXPORT void seekdir(DIR *directory, long position)
{
    struct stream *stream = ours(directory);
    if (!stream) {
        next.seekdir(directory, position);
        return;
    }
    lseek(stream->fd, position, SEEK_SET);
    stream->at = stream->size = 0;
    stream->position = position;
}

EXPORT void rewinddir(DIR *directory)
{
    if (ours(directory))
        seekdir(directory, 0);
    else
        next.rewinddir(directory);
}
