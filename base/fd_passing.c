#include "base/fd_passing.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct ucred))];
};

int send_with_fd(int socket, const char *text, int fd)
{
    union control control = { .room = { 0 } };
    control.header = (struct cmsghdr){ CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = { .msg_iov = &(struct iovec){ (char *)text, MAX(strlen(text), 1) },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = fd < 0 ? 0 : CMSG_SPACE(sizeof fd) };
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

static void take_descriptors(const struct cmsghdr *part, struct received *out)
{
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
        if (out->fd >= 0)
            close(out->fd);
        memcpy(&out->fd, CMSG_DATA(part) + at, sizeof(int));
    }
}

int receive_with_fd(int socket, struct received *out)
{
    *out = (struct received){ .fd = -1 };
    union control control;
    struct msghdr message = { .msg_iov = &(struct iovec){ out->text, sizeof out->text - 1 },
                              .msg_iovlen = 1,
                              .msg_control = &control,
                              .msg_controllen = sizeof control };
    ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -errno;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        struct ucred sender;
        if (part->cmsg_type == SCM_RIGHTS)
            take_descriptors(part, out);
        if (part->cmsg_type == SCM_CREDENTIALS)
            out->pid = ((struct ucred *)memcpy(&sender, CMSG_DATA(part), sizeof sender))->pid;
    }
    return size == 0 && out->fd < 0 && !out->pid ? -EPIPE : 0;
}
