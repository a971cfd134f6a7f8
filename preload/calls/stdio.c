/* preload/calls/stdio.c: opening streams. Once open, they work through streams.h. */
#include "preload/calls/call.h"
#include "preload/calls/streams.h"
#include "preload/path/open.h"
#include "preload/read/real_copy.h"

/* -EINVAL for a mode that glibc refuses. */
static int flags_of(const char *mode)
{
    int flags = *mode == 'r'   ? O_RDONLY
                : *mode == 'w' ? O_WRONLY | O_CREAT | O_TRUNC
                : *mode == 'a' ? O_WRONLY | O_CREAT | O_APPEND
                               : -EINVAL;
    while (flags >= 0 && *++mode && *mode != ',')
        flags = *mode == '+'   ? (flags & ~O_ACCMODE) | O_RDWR
                : *mode == 'x' ? flags | O_EXCL
                : *mode == 'e' ? flags | O_CLOEXEC
                               : flags;
    return flags;
}

static int routing_of(const char *mode)
{
    return route_flags_for_open(MAX(flags_of(mode), 0));
}

static int prepare_for_stream(int fd)
{
    if (streams_are_ours())
        return 0;
    HELD_FILE file = descriptor_get(fd);
    int err = file && !file_is_directory(file) ? real_copy_install(file, fd) : 0;
    return err < 0 ? err : staged_stop_tracking(fd);
}

static int open_for_stream(struct route *route, const char *mode)
{
    int flags = flags_of(mode), fd = flags < 0 ? flags : open_on_mount(route, flags, 0666);
    int err = fd < 0 ? 0 : prepare_for_stream(fd);
    if (err < 0)
        descriptor_close(fd);
    else if (fd >= 0 && (flags & (O_APPEND | O_ACCMODE)) == (O_APPEND | O_WRONLY))
        sys(lseek, fd, 0, SEEK_END); /* for ftell */
    return err < 0 ? err : fd;
}

static FILE *host_stream(FILE *stream)
{
    if (stream)
        descriptor_forget(stream->_fileno);
    return stream;
}

/* glibc's freopen overwrites the stream's number with an internal call. */
static FILE *reopen_in_libc(const char *path, const char *mode, FILE *stream)
{
    if (fd_entry(stream->_fileno))
        fflush(stream);
    struct description *staged = fd_table_take_staged(stream->_fileno);
    descriptor_forget(stream->_fileno);
    FILE *reopened = host_stream(next.freopen(path, mode, stream));
    description_close(staged);
    return reopened;
}

/* glibc sets up a stream on /dev/null, with all that the mode asks for, and the file then takes
 * over its number. `fd` may be an error. With no `old` stream it is a new one. */
static long open_by_way_of_null(int fd, const char *mode, FILE *old)
{
    int saved_errno = errno;
    char inclusive[strlen(mode) + 1];
    mode = memcpy(inclusive, mode, sizeof inclusive);
    for (char *letter = inclusive; *letter && *letter != ','; letter++)
        if (*letter == 'x') /* /dev/null exists */
            *letter = 'b';
    const char *path = fd < 0 ? "" : "/dev/null"; /* a freopen that fails must close the stream */
    FILE *stream = old ? reopen_in_libc(path, mode, old) : next.fopen(path, mode);
    long result = fd < 0 ? fd : (long)stream;
    if (fd >= 0 && (!stream || dup3(fd, stream->_fileno, flags_of(mode) & O_CLOEXEC) < 0))
        result = -errno;
    if (fd >= 0)
        descriptor_close(fd);
    errno = saved_errno;
    return result;
}

static long open_stream(struct route *route, const char *mode)
{
    int fd = open_for_stream(route, mode);
    if (strchr(mode, ',')) /* fdopen knows no ",ccs=" */
        return open_by_way_of_null(fd, mode, NULL);
    FILE *stream = fd < 0 ? NULL : next.fdopen(fd, descriptor_is_ours(fd) ? "r" : mode);
    if (!stream && fd >= 0)
        descriptor_close(fd);
    return stream ? (long)stream : fd < 0 ? fd : -ENOMEM;
}

static bool close_if_internal(FILE *stream)
{
    return opened_internal_file(stream->_fileno, 0) && (next.fclose(stream), true);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    return BY_PATH_WITH(AT_FDCWD, path, routing_of(mode), open_stream(route, mode),
                        host_stream(next.fopen(path, mode)), NULL, close_if_internal(outcome));
}
ALIAS(fopen64, fopen);
ALIAS(_IO_fopen, fopen);

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    library_enter();
    /* The kernel cannot be tried first: a freopen that fails closes the stream. */
    struct route route;
    if (!(path ? route_fully(&route, AT_FDCWD, path, routing_of(mode))
               : route_first(&route, stream->_fileno, "", AT_EMPTY_PATH)))
        return reopen_in_libc(path, mode, stream);
    struct trace_span span = trace_begin();
    if (fd_entry(stream->_fileno))
        fflush(stream);
    long result = THROUGH_LINKS(&route, open_for_stream(&route, mode));
    if (route.name.mount) {
        result = open_by_way_of_null((int)result, mode, stream);
        trace_end(span, __func__, &route.name, result);
    } else {
        FILE *opened = reopen_in_libc(route.error ? "" : route.path, mode, stream);
        result = opened ? (long)opened : route.error ? route.error : -errno;
    }
    route_end(&route);
    return libc_result(result) == -1 ? NULL : (FILE *)result;
}
ALIAS(freopen64, freopen);

EXPORT FILE *fdopen(int fd, const char *mode)
{
    library_enter();
    if (!descriptor_is_ours(fd)) {
        FILE *stream = libc_result(prepare_for_stream(fd)) < 0 ? NULL : next.fdopen(fd, mode);
        staged_note_flags(fd); /* it may have set O_APPEND */
        return stream;
    }
    int flags = flags_of(mode);
    int err = flags < 0 || flags & O_ACCMODE ? -EINVAL : prepare_for_stream(fd);
    return libc_result(err) < 0 ? NULL : next.fdopen(fd, "r");
}
ALIAS(_IO_fdopen, fdopen);

EXPORT int fclose(FILE *stream)
{
    library_enter();
    if (!process.has_descriptors || streams_are_ours())
        return next.fclose(stream);
    struct description *staged = fd_table_take_staged(stream->_fileno);
    descriptor_forget(stream->_fileno);
    int result = next.fclose(stream);
    return libc_result(description_close(staged)) < 0 ? EOF : result;
}
