/* Ways of reading that bypass the library. Each must work, or fail so that the program knows. */
#include <dlfcn.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>

#include "pytest/preload/programs/probe.h"

CASE(io_uring)
{
    EXPECT(ENOSYS, syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){ 0 }));
}

/* libaio is a thin layer over these calls. */
CASE(kernel_aio)
{
    aio_context_t context = 0;
    if (syscall(SYS_io_setup, 4, &context) < 0) {
        NEED(errno == ENOSYS);
        return;
    }
    struct io_event event;
    struct iocb request = { .aio_lio_opcode = IOCB_CMD_PREAD,
                            .aio_fildes = open_in_tree("small.bin"),
                            .aio_buf = (uintptr_t)buffer,
                            .aio_nbytes = SMALL };
    NEED(syscall(SYS_io_submit, context, 1L, (struct iocb *[]){ &request }) == 1);
    NEED(syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL) == 1);
    NEED(event.res == SMALL && digest(buffer, SMALL) == digest_file(at("small.bin")));
}

static int fd;

static void read_through_libc_itself(void)
{
    ssize_t (*unwrapped)(int, void *, size_t) = dlsym(dlopen("libc.so.6", RTLD_NOW), "read");
    EXPECT(EBADF, unwrapped(fd, buffer, 10));
}

/* Never the end of the file, and never zeros. */
CASE(an_unseen_read_fails)
{
    fd = open_in_tree("small.bin");
    read_through_libc_itself();
    int status;
    NEED(waitpid(in_child(read_through_libc_itself), &status, 0) > 0 && status == 0);
}
