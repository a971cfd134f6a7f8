/* preload/calls/async.c: POSIX AIO, libaio and io_uring, whose reads no wrapper sees. */
#include "preload/calls/async.h"

#include "preload/calls/paged.h"
#include "preload/read/data.h"
#include "preload/read/real_copy.h"
#include "preload/read/version.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/runtime/procfs.h"

#define CALL_LIBRT(name, ...)                                 \
    ({                                                        \
        __typeof__(name) *call = NEXT_IF_LOADED(name);        \
        call ? call(__VA_ARGS__) : (int)libc_result(-ENOSYS); \
    })

/* The end of a request is not seen, so its buffer is only brought in, and is the last to go. */
static void bring_in(volatile void *buffer, size_t size, bool is_read)
{
    HOLDING_BUFFER(buffer, size, is_read ? PROT_WRITE : PROT_READ, 0);
}

/* glibc's threads read with an internal call, so they need a real file. */
static int make_real(const struct aiocb *request)
{
    HELD_FILE file = request ? descriptor_get(request->aio_fildes) : NULL;
    int err = file ? real_copy_install(file, request->aio_fildes) : 0;
    if (err == 0 && request)
        err = staged_stop_tracking(request->aio_fildes);
    return (int)libc_result(err);
}

EXPORT int aio_write(struct aiocb *request)
{
    if (request)
        bring_in(request->aio_buf, request->aio_nbytes, false);
    return AFTER_PREPARING(request ? staged_stop_tracking(request->aio_fildes) : 0,
                           CALL_LIBRT(aio_write, request));
}
ALIAS(aio_write64, aio_write);

EXPORT int aio_read(struct aiocb *request)
{
    library_enter();
    if (request)
        bring_in(request->aio_buf, request->aio_nbytes, true);
    return make_real(request) < 0 ? -1 : CALL_LIBRT(aio_read, request);
}
ALIAS(aio_read64, aio_read);

EXPORT int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *event)
{
    library_enter();
    for (int i = 0; i < count; i++) {
        if (make_real(requests[i]) < 0)
            return -1;
        if (requests[i] && requests[i]->aio_lio_opcode != LIO_NOP)
            bring_in(requests[i]->aio_buf, requests[i]->aio_nbytes,
                     requests[i]->aio_lio_opcode == LIO_READ);
    }
    return CALL_LIBRT(lio_listio, mode, requests, count, event);
}
ALIAS(lio_listio64, lio_listio);

static uint64_t size_of(const struct iocb *request)
{
    if (request->aio_lio_opcode != IOCB_CMD_PREADV)
        return request->aio_lio_opcode == IOCB_CMD_PREAD ? request->aio_nbytes : 0;
    uint64_t size = 0;
    for (size_t i = 0; i < MIN(request->aio_nbytes, IOV_MAX); i++)
        size += ((const struct iovec *)request->aio_buf)[i].iov_len;
    return size;
}

/* The kernel reads from a memfd that holds just this range, and reports the result as usual. */
static long submit_for_file(aio_context_t context, struct iocb *request, struct file *file)
{
    int err =
        version_before_read(file, (int)request->aio_fildes, request->aio_offset, size_of(request));
    if (err < 0)
        return err;
    uint64_t offset = (uint64_t)request->aio_offset, end = file->attr.size;
    uint64_t size = offset < end ? MIN(size_of(request), end - offset) : 0;
    unsigned waits = thread.waits;
    err = file_check_readable(file);
    TEMP_FD copy = err < 0 ? err : temp_memfd("accel-aio", end);
    err = copy < 0 ? copy : data_copy_to_file(file, copy, size, offset);
    TEMP_FD source = err < 0 ? err : temp_reopen(copy, O_RDONLY);
    if (source < 0)
        return source;
    uint32_t fd = request->aio_fildes;
    request->aio_fildes = (uint32_t)source;
    long result = sys(io_submit, context, 1, &request);
    request->aio_fildes = fd;
    if (result > 0 && size)
        data_count(file, size, waits);
    return result;
}

long async_submit(aio_context_t context, long count, struct iocb **requests)
{
    bool any = false;
    for (long i = 0; process.has_descriptors && requests && i < count; i++) {
        int fd = requests[i] ? (int)requests[i]->aio_fildes : -1, err = staged_stop_tracking(fd);
        if (err < 0)
            return err;
        any |= descriptor_is_ours(fd);
        if (requests[i] && requests[i]->aio_lio_opcode <= IOCB_CMD_PWRITE)
            bring_in((void *)requests[i]->aio_buf, requests[i]->aio_nbytes,
                     requests[i]->aio_lio_opcode == IOCB_CMD_PREAD);
    }
    if (!any)
        return sys(io_submit, context, count, requests);
    for (long i = 0; i < count; i++) {
        HELD_FILE file = requests[i] ? descriptor_get((int)requests[i]->aio_fildes) : NULL;
        long result = file ? submit_for_file(context, requests[i], file)
                           : sys(io_submit, context, 1, &requests[i]);
        if (result < 0)
            return i ? i : result;
    }
    return count;
}

/* A ring may be given any descriptor, so each must be one that the kernel can serve. */
static bool give_descriptors_to_kernel(void)
{
    process_note_bypass();
    EACH_TABLE_FD(fd) {
        HELD_FILE file = descriptor_get(fd);
        if (file ? real_copy_install(file, fd) < 0 : staged_stop_tracking(fd) < 0)
            return false;
    }
    return true;
}

bool async_refuses_rings(void)
{
    library_enter();
    return (mounts_latest || mounts_reload()) &&
           !(mounts_are_all_in_kernel() && give_descriptors_to_kernel());
}

/* liburing makes its system calls inline. Its functions return a negative errno. */
static int set_up_ring(const char *name, unsigned entries, void *second, void *third)
{
    int (*call)(unsigned, void *, void *) = async_refuses_rings() ? NULL : symbol_find(name);
    return call ? call(entries, second, third) : -ENOSYS;
}

EXPORT int io_uring_queue_init(unsigned entries, void *ring, unsigned flags)
{
    return set_up_ring(__func__, entries, ring, (void *)(uintptr_t)flags);
}

EXPORT int io_uring_queue_init_params(unsigned entries, void *ring, void *parameters)
{
    return set_up_ring(__func__, entries, ring, parameters);
}
