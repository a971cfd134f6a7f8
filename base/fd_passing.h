/* base/fd_passing.h: a message with at most one descriptor, over a Unix socket. Errors are negative
 * errnos. */
#pragma once

#include <sys/types.h>

/* `fd` is -1 for none. The text's NUL is sent only if the text is empty. */
int send_with_fd(int socket, const char *text, int fd);

struct received {
    char text[512];
    int fd;    /* close-on-exec; or -1 */
    pid_t pid; /* of the sender, if the socket has SO_PASSCRED; or 0 */
};

/* Gives -EPIPE at the end of a stream. */
int receive_with_fd(int socket, struct received *out);
