#include "base/fd_store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd_passing.h"
#include "base/files.h"
#include "base/text.h"

enum { FIRST_PASSED_FD = 3 };

struct fd_store {
    int socket;
    struct sockaddr_un address;
    size_t count;
    struct stored_fd {
        struct fd_name name;
        int fd;
    } items[FD_STORE_MAX];
};

/* The hash is FNV-1a. A name may be neither as long as a path nor hold a colon. */
struct fd_name fd_store_mount_name(const char *path, const char *part)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *path; path++)
        hash = (hash ^ (unsigned char)*path) * UINT64_C(0x100000001b3);
    struct fd_name name;
    snprintf(name.text, sizeof name.text, "fuse.%016" PRIx64 ".%s", hash, part);
    return name;
}

/* The kernel picks an abstract name. Anybody may send to it, so each message's sender counts. */
struct fd_store *fd_store_open(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    struct fd_store *store = NEW(struct fd_store);
    struct sockaddr *address = (struct sockaddr *)&store->address;
    store->address.sun_family = AF_UNIX;
    store->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (setsockopt(store->socket, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) == 0 &&
        bind(store->socket, address, sizeof(sa_family_t)) == 0 &&
        getsockname(store->socket, address, &(socklen_t){ sizeof store->address }) == 0)
        return store;
    fd_store_close(store);
    return NULL;
}

void fd_store_close(struct fd_store *store)
{
    fd_store_remove(store, "");
    if (store->socket >= 0)
        close(store->socket);
    free(store);
}

int fd_store_socket(const struct fd_store *store)
{
    return store->socket;
}

void fd_store_add(struct fd_store *store, const char *name, int fd)
{
    if (store->count == FD_STORE_MAX || strlen(name) >= SERVICE_NAME_MAX) {
        close(fd);
        return;
    }
    struct stored_fd *item = &store->items[store->count++];
    memcpy(item->name.text, name, strlen(name) + 1);
    item->fd = fd;
}

static void remove_matching(struct fd_store *store, const char *name, size_t length)
{
    for (size_t i = store->count; i-- > 0;)
        if (strncmp(store->items[i].name.text, name, length) == 0) {
            close(store->items[i].fd);
            store->items[i] = store->items[--store->count];
        }
}

void fd_store_remove(struct fd_store *store, const char *prefix)
{
    remove_matching(store, prefix, strlen(prefix));
}

bool fd_store_is_empty(const struct fd_store *store)
{
    return store->count == 0;
}

void fd_store_receive(struct fd_store *store, pid_t daemon)
{
    for (struct received message; receive_with_fd(store->socket, &message) == 0;) {
        const char *field = message.pid == daemon ? strstr(message.text, "\nFDNAME=") : NULL;
        const char *name = field ? text_after(field, "\nFDNAME=") : NULL;
        if (name && text_after(message.text, "FDSTOREREMOVE=1"))
            remove_matching(store, name, strlen(name) + 1);
        if (name && message.fd >= 0)
            fd_store_add(store, name, message.fd);
        else if (message.fd >= 0)
            close(message.fd);
    }
}

int fd_store_pass(struct fd_store *store, int other)
{
    int end = FIRST_PASSED_FD + (int)store->count;
    if (other >= FIRST_PASSED_FD && other < end)
        other = fcntl(other, F_DUPFD, end);
    for (size_t i = 0; i < store->count; i++)
        store->items[i].fd = fcntl(store->items[i].fd, F_DUPFD_CLOEXEC, end);
    size_t size = store->count * SERVICE_NAME_MAX + 1;
    struct text names = text_over(xmalloc(size), size);
    for (size_t i = 0; i < store->count; i++) {
        dup2(store->items[i].fd, FIRST_PASSED_FD + (int)i);
        text_add(&names, i ? ":" : "");
        text_add(&names, store->items[i].name.text);
    }
    setenv("NOTIFY_SOCKET", PATH_OF("@%s", store->address.sun_path + 1), 1);
    setenv("LISTEN_PID", PATH_OF("%d", getpid()), 1);
    setenv("LISTEN_FDS", PATH_OF("%zu", store->count), 1);
    setenv("LISTEN_FDNAMES", names.data, 1);
    free(names.data);
    return other;
}
