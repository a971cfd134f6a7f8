/* preload/calls/async.h: the kernel's asynchronous I/O, for syscall(). */
#pragma once

#include <linux/aio_abi.h>
#include <stdbool.h>

#undef BLOCK_SIZE /* of <linux/fs.h> */

long async_submit(aio_context_t context, long count, struct iocb **requests); /* negative errno */

/* No library can see into an io_uring, so programs are told that the kernel has none. */
bool async_refuses_rings(void);
