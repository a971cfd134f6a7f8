/* Preloaded into the daemon, this stands in for an NFS server that has stopped answering: while the
 * file $HUNG_FLAG exists, opening any path below $HUNG_DIRECTORY blocks. Each call that blocks
 * first adds a byte to that file. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void wait_for_server(const char *path)
{
    const char *directory = getenv("HUNG_DIRECTORY"), *flag = getenv("HUNG_FLAG");
    if (!directory || !flag || strncmp(path, directory, strlen(directory)) != 0)
        return;
    int fd = openat(AT_FDCWD, flag, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return;
    if (write(fd, ".", 1) != 1)
        abort();
    close(fd);
    while (access(flag, F_OK) == 0)
        usleep(20000);
}

int open(const char *path, int flags, ...)
{
    va_list ap;
    va_start(ap, flags);
    mode_t mode = va_arg(ap, mode_t); /* the kernel ignores it unless the flags ask for one */
    va_end(ap);
    wait_for_server(path);
    return openat(AT_FDCWD, path, flags, mode);
}
