/* preload/runtime/host_memory.h: whether a pointer from the host can be read, so that a bad one
 * goes on to the kernel for its EFAULT.
 *
 * The main stack, the brk heap, the program's image and new anonymous mappings are known to be
 * readable. The kernel is asked about any other page, once. A page that libc unmaps by itself, as
 * in free or dlclose, still counts as readable if it did before. */
#pragma once

#include "preload/runtime/process.h"

/* Call it once, as the library starts. `page_in` may make readable what the kernel refuses. */
void host_memory_start(bool (*page_in)(const void *address));

bool host_can_read(const void *address, size_t size);

/* Where the string's NUL is. NULL if it cannot be read, or does not end within PATH_MAX bytes. */
const char *host_path_end(const char *path);

static inline bool host_can_read_path(const char *path)
{
    return host_path_end(path);
}

/* With AT_EMPTY_PATH, these name the descriptor itself. */
static inline bool host_path_is_empty(const char *path)
{
    return !path || (host_can_read(path, 1) && !*path);
}

/* Call the first after making a readable anonymous mapping, and the second before changing any. */
void host_memory_add(const void *address, size_t size);
void host_memory_forget(const void *address, size_t size);
