#include "daemon/frontends/gateway/users.h"

#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/files.h"
#include "ufs/core/credentials.h"

enum { SECRET_MIN = 8, SECRET_MAX = 1024, NOBODY = 65534, PASSWD_ENTRY_MAX = 16 << 10 };

#define SECRET_ADVICE "make one with `openssl rand -hex 20`"

void user_copy(struct gateway_user *to, const struct gateway_user *from)
{
    size_t size = from->caller.group_count * sizeof(gid_t);
    *to = *from;
    to->caller.groups = size ? memcpy(xmalloc(size), from->caller.groups, size) : NULL;
}

void user_clear(struct gateway_user *user)
{
    free((gid_t *)user->caller.groups);
    *user = (struct gateway_user){ 0 };
}

/* A user whom the system's database does not know is in no group that has rights. */
static struct caller caller_of(uid_t uid)
{
    struct caller caller = { uid, .gid = NOBODY };
    struct passwd entry, *found = NULL;
    char strings[PASSWD_ENTRY_MAX];
    gid_t *groups = xmalloc(NGROUPS_MAX * sizeof *groups);
    int count = NGROUPS_MAX;
    if (uid == geteuid()) {
        caller.gid = getegid();
        count = getgroups(count, groups);
    } else if (getpwuid_r(uid, &entry, strings, sizeof strings, &found) == 0 && found) {
        caller.gid = entry.pw_gid;
        count = getgrouplist(entry.pw_name, entry.pw_gid, groups, &count);
    } else {
        count = 0;
    }
    caller.group_count = (size_t)MAX(count, 0);
    caller.groups = xrealloc(groups, (caller.group_count + 1) * sizeof *groups);
    return caller;
}

/* All requests of one key, or of one local user, are one job. */
static void make_user(struct gateway_user *user, uid_t uid, const char *kind, const char *name)
{
    char whole[POLICY_KEY_ID_MAX + JOB_NAME_MAX];
    int length = snprintf(whole, sizeof whole, "gateway %s %s", kind, name);
    *user = (struct gateway_user){ caller_of(uid), .job = index_hash(whole, (size_t)length) };
    memcpy(user->job_name, whole, MIN((size_t)length, sizeof user->job_name - 1));
}

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Returns its family, which for a mapped IPv4 address is AF_INET; or 0 unless it is on loopback. */
static uint8_t take_endpoint(const union endpoint *endpoint, uint32_t address[4], uint16_t *port)
{
    const struct in6_addr *v6 = &endpoint->v6.sin6_addr;
    bool is_v6 = endpoint->any.sa_family == AF_INET6;
    *port = endpoint->v4.sin_port;
    if (is_v6 && !IN6_IS_ADDR_V4MAPPED(v6)) {
        memcpy(address, v6, sizeof *v6);
        return IN6_IS_ADDR_LOOPBACK(v6) ? AF_INET6 : 0;
    }
    address[0] = is_v6 ? v6->s6_addr32[3] : endpoint->v4.sin_addr.s_addr;
    return ntohl(address[0]) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ? AF_INET : 0;
}

bool socket_is_on_loopback(int fd)
{
    union endpoint own = { 0 };
    return getsockname(fd, &own.any, &(socklen_t){ sizeof own }) == 0 &&
           take_endpoint(&own, (uint32_t[4]){ 0 }, &(uint16_t){ 0 });
}

/* The kernel answers with a listener if no connection matches, and names root as the owner of a
 * socket that has been closed. The state and the inode rule both out. */
static int ask_kernel_for_owner(const struct inet_diag_req_v2 *wanted, uid_t *uid)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = { { sizeof query, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST }, *wanted };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return -errno;
    struct sockaddr_nl kernel = { .nl_family = AF_NETLINK };
    bool is_found = connect(fd, (struct sockaddr *)&kernel, sizeof kernel) == 0 &&
                    send(fd, &query, sizeof query, 0) == sizeof query &&
                    recv(fd, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                    answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                    answer.body.idiag_state == TCP_ESTABLISHED && answer.body.idiag_inode != 0;
    close(fd);
    if (is_found)
        *uid = answer.body.idiag_uid;
    return is_found ? 0 : -ENOENT;
}

int user_of_socket(int fd, struct gateway_user *out)
{
    union endpoint client = { 0 }, server = { 0 };
    struct inet_diag_req_v2 wanted = {
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = 1 << TCP_ESTABLISHED,
        .id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE },
    };
    if (getpeername(fd, &client.any, &(socklen_t){ sizeof client }) < 0 ||
        getsockname(fd, &server.any, &(socklen_t){ sizeof server }) < 0)
        return -errno;
    wanted.sdiag_family = take_endpoint(&client, wanted.id.idiag_src, &wanted.id.idiag_sport);
    if (!wanted.sdiag_family ||
        wanted.sdiag_family != take_endpoint(&server, wanted.id.idiag_dst, &wanted.id.idiag_dport))
        return -ENOENT;
    uid_t uid = NOBODY;
    int err = ask_kernel_for_owner(&wanted, &uid);
    if (err < 0)
        return err;
    char name[16];
    snprintf(name, sizeof name, "%u", uid);
    make_user(out, uid, "user", name);
    return 0;
}

/* Editors add a byte order mark before the secret, and white space after it. */
static int read_secret(const struct policy_key *config, char **out, struct error_text *why)
{
    char *text;
    size_t size;
    int err = read_whole_file(config->secret_file, SECRET_MAX, &text, &size);
    if (err < 0)
        return error_set(why, err, "gateway: cannot read %s, the secret of key \"%s\": %s; %s",
                         config->secret_file, config->id,
                         err == -EFBIG ? "it has over 1 KiB" : strerror(-err), SECRET_ADVICE);
    const char *start = text_after(text, "\xef\xbb\xbf") ?: text;
    start += strspn(start, " \t\r\n");
    size_t length = 0;
    while (start[length] > ' ' && start[length] <= '~')
        length++;
    const char *end = start + length + strspn(start + length, " \t\r\n");
    if (length >= SECRET_MIN && end == text + size)
        *out = xstrndup(start, length);
    else
        err = error_set(why, -EINVAL,
                        "gateway: %s, the secret of key \"%s\", must be one word of at least %d "
                        "ASCII characters, saved as UTF-8; %s",
                        config->secret_file, config->id, SECRET_MIN, SECRET_ADVICE);
    explicit_bzero(text, size);
    free(text);
    return err;
}

int keys_load(const struct policy_gateway *policy, struct gateway_key **keys,
              struct error_text *why)
{
    for (size_t i = 0; i < policy->key_count; i++) {
        const struct policy_key *config = &policy->keys[i];
        char *secret = NULL;
        int err = read_secret(config, &secret, why);
        if (err < 0)
            return err;
        struct gateway_key *key = NEW(struct gateway_key);
        key->id = xstrdup(config->id);
        key->secret = secret;
        make_user(&key->user, config->uid, "key", config->id);
        HASH_ADD_KEYPTR(hh, *keys, key->id, strlen(key->id), key);
        if (!config->has_user && config->uid == 0)
            log_warning("gateway: key \"%s\" acts as root, and may use every mount; give it a "
                        "`user`",
                        config->id);
    }
    return 0;
}

void keys_free(struct gateway_key *keys)
{
    struct gateway_key *key, *next;
    HASH_ITER(hh, keys, key, next) {
        TABLE_REMOVE(keys, key);
        secret_free(key->secret);
        user_clear(&key->user);
        free(key->id);
        free(key);
    }
}
