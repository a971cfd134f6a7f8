#include "preload/exec/adopt.h"

#include <poll.h>
#include <sys/select.h>

#include "preload/fd/aux_fds.h"
#include "preload/fd/descriptors.h"
#include "preload/fd/inherited_fd.h"
#include "preload/read/attributes.h"
#include "preload/read/real_copy.h"
#include "preload/runtime/elf.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/runtime/procfs.h"
#include "preload/write/staged.h"

enum { POLLED_MAX = 1024 };

/* Go writes and exits without libc, so as an owner it would always seem to have been killed. */
static bool is_go_program(void)
{
    struct elf elf;
    if (!elf_open("/proc/self/exe", &elf))
        return false;
    elf_close(&elf);
    return elf.is_go;
}

static void adopt_file(int fd, struct file *file)
{
    attributes_restore(file);
    file_hold(file);
    if (descriptor_set(fd, file) >= 0 && mount_is_in_kernel(file->name.mount) &&
        process_bypasses_libc())
        real_copy_use_kernel_mount(file, fd);
    file_release(file);
}

void adopt_descriptor(int fd)
{
    if (in_vfork() || (!process.started && (fd_entry(fd) & FD_INTERNAL || aux_fd_adopt(fd))))
        return;
    uint64_t id;
    int flags;
    struct file *file = inherited_fd_identify(fd);
    struct mount *mount = file ? NULL : staged_identify(fd, &id, &flags);
    if (file)
        adopt_file(fd, file);
    else if (mount && !is_go_program())
        staged_adopt(fd, mount, id, flags);
    else
        descriptor_forget(fd);
}

static bool adopt(int fd, UNUSED void *context)
{
    adopt_descriptor(fd);
    return false;
}

/* qemu-user has no robust futexes, and aborts at a select beyond FD_SETSIZE. */
static bool is_emulated(void)
{
    uintptr_t head, size;
    return sys(get_robust_list, 0, &head, &size) == -ENOSYS;
}

/* select ignores a number that lies beyond the kernel's table, which tells the table's size. */
static bool table_ends_at(unsigned size)
{
    if (size >= FD_SETSIZE && is_emulated())
        return false;
    uint64_t set[POLLED_MAX / 64 + 1] = { 0 };
    set[size / 64] = 1;
    return sys(pselect6, size + 1, set, NULL, NULL, &(struct timespec){ 0 }, NULL) == 0 &&
           sys(fcntl, size, F_GETFD) == -EBADF;
}

/* This finds the open descriptors without /proc, whose first use costs a new process more than all
 * the rest of the library's start. */
static bool adopt_by_polling(void)
{
    enum { BATCH = PATH_MAX / sizeof(struct pollfd) };
    unsigned size = table_ends_at(64) ? 64 : table_ends_at(POLLED_MAX) ? POLLED_MAX : 0;
    struct pollfd *entries = size ? scratch_take() : NULL;
    bool polled = entries;
    for (unsigned first = 0, count = MIN(size, BATCH); polled && first < size; first += count) {
        for (unsigned i = 0; i < count; i++)
            entries[i] = (struct pollfd){ .fd = (int)(first + i) };
        polled = sys(ppoll, entries, count, &(struct timespec){ 0 }, NULL) >= 0;
        for (unsigned i = 0; polled && i < count; i++)
            if (!(entries[i].revents & POLLNVAL))
                adopt_descriptor(entries[i].fd);
    }
    scratch_give(entries);
    return polled;
}

void adopt_inherited(void)
{
    if (!adopt_by_polling())
        each_descriptor(adopt, NULL);
}
