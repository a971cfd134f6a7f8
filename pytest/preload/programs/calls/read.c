/* Reading and seeking, and the calls that move bytes from one descriptor to another. */
#include <aio.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

/* Three pieces, one of them empty, that together fill the start of `buffer`. */
static const struct iovec pieces[] = { { buffer, 10 }, { buffer + 10, 0 }, { buffer + 10, 5000 } };

CASE(every_name)
{
    int fd = open_in_tree("large.bin");
    READS(read(fd, buffer, 100));
    READS(read_chk(fd, buffer, 100, sizeof buffer));
    READS(readv(fd, pieces, 3));
    READS(pread(fd, buffer, 100, 7));
    READS(pread64(fd, buffer, 100, 8));
    READS(pread_chk(fd, buffer, 100, 9, sizeof buffer));
    READS(pread64_chk(fd, buffer, 100, 10, sizeof buffer));
    READS(preadv(fd, pieces, 3, BLOCK - 5));
    READS(preadv64(fd, pieces, 3, LARGE - 15));
    READS(preadv2(fd, pieces, 3, 11, 0));
    READS(preadv2(fd, pieces, 3, -1, 0));
    READS(preadv64v2(fd, pieces, 3, -1, RWF_HIPRI));
    SHOW(lseek64(fd, 0, SEEK_CUR));
}

CASE(through_syscall)
{
    int fd = open_in_tree("large.bin");
    SHOW(syscall(SYS_lseek, fd, (off_t)BLOCK - 50, SEEK_SET));
    READS(syscall(SYS_read, fd, buffer, 100L));
    READS(syscall(SYS_readv, fd, pieces, 3));
    READS(syscall(SYS_pread64, fd, buffer, 100L, 5L));
    READS(syscall(SYS_preadv, fd, pieces, 3, 6L, 0L));
    READS(syscall(SYS_preadv2, fd, pieces, 3, -1L, 0L, 0));
    SHOW(syscall(SYS_lseek, fd, 0L, SEEK_CUR));
    SHOW(syscall(SYS_readahead, fd, 0L, 100L));
    SHOW(syscall(SYS_fadvise64, fd, 0L, 0L, POSIX_FADV_WILLNEED));
}

CASE(never_short)
{
    int fd = open_in_tree("large.bin");
    READS(pread(fd, buffer, 2, BLOCK - 1));
    READS(read(fd, buffer, sizeof buffer));
    READS(read(fd, buffer, 1));
    READS(pread(fd, buffer, 100, LARGE - 1));
    READS(pread(fd, buffer, 100, LARGE));
    READS(pread(fd, buffer, 100, (off_t)1 << 40));
    READS(pread(fd, buffer, 0, 0));
    READS(read(open_in_tree("empty"), buffer, 1));
}

CASE(bad_arguments)
{
    static struct iovec too_many[IOV_MAX + 1];
    int fd = open_in_tree("small.bin"), directory = open_in_tree("dir");
    char *forbidden = mmap(NULL, PAGES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    volatile int negative = -1;
    SHOW(read(fd, forbidden, 10));
    SHOW(read(fd, forbidden, 0));
    SHOW(pread(fd, buffer, 1, -1));
    SHOW(pread(fd, buffer, 2, INT64_MAX));
    SHOW(preadv(fd, pieces, 3, -1));
    SHOW(preadv2(fd, pieces, 3, -2, 0));
    SHOW(preadv2(fd, pieces, 3, 0, 1 << 30));
    SHOW(readv(fd, pieces, 0));
    SHOW(readv(fd, pieces, negative));
    SHOW(readv(fd, too_many, IOV_MAX + 1));
    SHOW(lseek(fd, 0, SEEK_CUR));
    SHOW(read(directory, buffer, 1));
    SHOW(pread(directory, buffer, 1, 0));
    SHOW(readv(directory, pieces, 3));
}

static void read_past_the_buffer(void)
{
    close(STDERR_FILENO);
    read_chk(open_in_tree("small.bin"), buffer, 11, 10);
}

CASE(fortified_reads_still_check)
{
    WAITS(in_child(read_past_the_buffer));
}

CASE(writes_to_a_reader)
{
    int fd = open_in_tree("hello.txt");
    SHOW(write(fd, "x", 1));
    SHOW(pwrite(fd, "x", 1, 0));
    SHOW(writev(fd, pieces, 3));
    SHOW(ftruncate(fd, 0));
    SHOW(fallocate(fd, 0, 0, 1));
    SHOW(posix_fallocate(fd, 0, 1));
    SHOW(fsync(fd));
    SHOW(fdatasync(fd));
    SHOW(sync_file_range(fd, 0, 0, 0));
    OPENS(fd);
}

CASE(seeking)
{
    static const off_t offsets[] = { 0, 5, -5, SMALL - 1, SMALL, SMALL + 5, -SMALL - 1 };
    int fd = open_in_tree("small.bin");
    for (int whence = SEEK_SET; whence <= SEEK_HOLE + 1; whence++) {
        for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
            say("whence %d, offset %ld", whence, (long)offsets[i]);
            NEED(lseek(fd, 100, SEEK_SET) == 100);
            SHOW(lseek(fd, offsets[i], whence));
            READS(read(fd, buffer, 3));
        }
    }
    SHOW(lseek(fd, INT64_MAX, SEEK_END));
    SHOW(lseek(open_in_tree("empty"), 0, SEEK_DATA));
}

CASE(hints)
{
    int fd = open_in_tree("large.bin");
    for (int advice = POSIX_FADV_NORMAL; advice <= POSIX_FADV_NOREUSE; advice++)
        SHOW(posix_fadvise(fd, 1, BLOCK, advice));
    SHOW(posix_fadvise64(fd, (off_t)2 * LARGE, 0, POSIX_FADV_WILLNEED));
    SHOW(posix_fadvise(fd, 0, 0, 99));
    SHOW(posix_fadvise(fd, 0, -1, POSIX_FADV_WILLNEED));
    SHOW(readahead(fd, 0, LARGE));
    SHOW(readahead(open_in_tree("dir"), 0, 1));
    OPENS(fd);
}

static void show_copy(int copy)
{
    NEED(lseek(copy, 0, SEEK_SET) == 0);
    OPENS(copy);
}

CASE(sendfile)
{
    int fd = open_in_tree("large.bin"), copy = open_scratch();
    off_t offset = BLOCK - 10;
    SHOW(sendfile(copy, fd, &offset, 20));
    SHOW(offset);
    SHOW(sendfile64(copy, fd, NULL, 30));
    SHOW(syscall(SYS_sendfile, copy, fd, NULL, 40L));
    SHOW(lseek(fd, 0, SEEK_CUR));
    ssize_t count;
    while ((count = sendfile(copy, fd, NULL, 1 << 30)) > 0)
        continue;
    SHOW(count);
    show_copy(copy);
    SHOW(sendfile(fd, open_in_tree("hello.txt"), NULL, 1));
    SHOW(sendfile(-1, open_in_tree("hello.txt"), NULL, 1));
}

/* The offset must move by what the pipe took, not by what was read for it. */
CASE(into_a_full_pipe)
{
    int fd = open_in_tree("large.bin"), ends[2];
    NEED(pipe2(ends, O_NONBLOCK) == 0);
    ssize_t sent = sendfile(ends[1], fd, NULL, BLOCK);
    SHOW(sent > 0 && sent < BLOCK && lseek(fd, 0, SEEK_CUR) == sent);
    SHOW(sendfile(ends[1], fd, NULL, BLOCK));
    SHOW(lseek(fd, 0, SEEK_CUR) == sent);
    READS(read(ends[0], buffer, 1000));
}

CASE(splice)
{
    int fd = open_in_tree("large.bin"), ends[2];
    off_t offset = BLOCK + 1;
    NEED(pipe(ends) == 0);
    SHOW(splice(fd, &offset, ends[1], NULL, 1000, 0));
    SHOW(offset);
    SHOW(splice(fd, NULL, ends[1], NULL, 500, SPLICE_F_MOVE));
    SHOW(syscall(SYS_splice, fd, NULL, ends[1], NULL, 5L, 0));
    SHOW(lseek(fd, 0, SEEK_CUR));
    SHOW(splice(fd, NULL, ends[1], &offset, 1, 0));
    SHOW(splice(fd, NULL, open_scratch(), NULL, 1, 0));
    close(ends[1]);
    OPENS(ends[0]);
}

/* With the pipe's only reader being the caller, waiting for room for all of it is a deadlock. */
CASE(splice_more_than_a_pipe_holds)
{
    int fd = open_in_tree("large.bin"), ends[2];
    NEED(pipe(ends) == 0);
    SHOW(splice(fd, NULL, ends[1], NULL, BLOCK, 0) > 0);
    READS(read(ends[0], buffer, 1000));
}

CASE(copy_file_range)
{
    int fd = open_in_tree("large.bin"), copy = open_scratch();
    off_t from = LARGE - 10, to = 3;
    SHOW(copy_file_range(fd, &from, copy, &to, 100, 0));
    SHOW(from);
    SHOW(to);
    SHOW(copy_file_range(fd, &from, copy, &to, 100, 0));
    SHOW(syscall(SYS_copy_file_range, fd, NULL, copy, NULL, 2L, 0));
    SHOW(copy_file_range(fd, NULL, copy, NULL, 1, 1));
    READS(pread(copy, buffer, 100, 0));
    ssize_t count;
    while ((count = copy_file_range(fd, NULL, copy, NULL, SSIZE_MAX / 2, 0)) > 0)
        continue;
    SHOW(count);
    show_copy(copy);
}

/* glibc runs these on threads of its own, which call its pread directly. */
CASE(posix_aio)
{
    struct aiocb request = { .aio_fildes = open_in_tree("large.bin"),
                             .aio_buf = buffer,
                             .aio_nbytes = 1000,
                             .aio_offset = BLOCK - 500 };
    NEED(aio_read(&request) == 0);
    while (aio_error(&request) == EINPROGRESS)
        aio_suspend((const struct aiocb *[]){ &request }, 1, NULL);
    READS(aio_return(&request));
    request.aio_lio_opcode = LIO_READ;
    request.aio_offset = 3;
    NEED(lio_listio(LIO_WAIT, (struct aiocb *[]){ &request }, 1, NULL) == 0);
    READS(aio_return(&request));
}
