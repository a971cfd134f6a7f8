#include "kubernetes/node/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd_passing.h"
#include "base/text.h"
#include "kubernetes/api/watch.h"
#include "kubernetes/node/links.h"

/* None of these signs anybody in. */
static bool is_for_all(const char *variable)
{
    static const char *const names[] = { "PATH=",
                                         "NODE_NAME=",
                                         "POD_IP=",
                                         "http_proxy=",
                                         "https_proxy=",
                                         "all_proxy=",
                                         "no_proxy=",
                                         "SSL_CERT_FILE=",
                                         "SSL_CERT_DIR=",
                                         "CURL_CA_BUNDLE=",
                                         "AWS_CA_BUNDLE=",
                                         "AWS_REGION=",
                                         "AWS_DEFAULT_REGION=",
                                         "ACCEL_HUGE_PAGES=" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (strncasecmp(variable, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* The caller frees the array alone. */
static char **environment_for(bool has_identity, char *run_dir)
{
    static char *const no_identity[] = { "AWS_EC2_METADATA_DISABLED=true", "NO_GCE_CHECK=true",
                                         "ACCEL_AZURE_METADATA_DISABLED=true" };
    char **list = NULL;
    size_t count = 0;
    APPEND(list, count) = run_dir;
    for (char **variable = environ; *variable; variable++)
        if (has_identity || is_for_all(*variable))
            APPEND(list, count) = *variable;
    for (size_t i = 0; !has_identity && i < ARRAY_LEN(no_identity); i++)
        APPEND(list, count) = no_identity[i];
    APPEND(list, count) = NULL;
    return list;
}

struct reader {
    FILE *file;
    char *space;
    uid_t user;
};

static void serve_kernel_mount(const struct reader *reader, const json_t *request)
{
    int fd = -EPERM;
    if (flag_at(chart, "fuse") && at(request, "mount"))
        fd = links_mount(reader->space, reader->user, text_at(request, "mount"),
                         flag_at(request, "writable"));
    else if (flag_at(chart, "fuse"))
        links_unmount(reader->space, text_at(request, "unmount"));
    send_with_fd(fileno(reader->file), strerror(fd < 0 ? -fd : 0), MAX(fd, -1));
    if (fd >= 0)
        close(fd);
}

static void *read_reports(void *context)
{
    struct reader *reader = context;
    for (json_t *line; (line = json_loadf(reader->file, JSON_DISABLE_EOF_CHECK, NULL));) {
        pthread_mutex_lock(&agent.lock);
        if (at(line, "mount") || at(line, "unmount"))
            serve_kernel_mount(reader, line);
        else if (json_object_get(agent.reports, reader->space))
            json_object_set(agent.reports, reader->space, line);
        pthread_mutex_unlock(&agent.lock);
        json_decref(line);
        announce_change();
    }
    fclose(reader->file);
    free(reader->space);
    free(reader);
    announce_change();
    return NULL;
}

static _Noreturn void become_tenant(const char *directory, uid_t user, bool has_identity,
                                    char **environment, int channel)
{
    gid_t group = (gid_t)number_at(chart, "group"); /* that of the pod's Secrets and tokens */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (dup2(channel, STDIN_FILENO) >= 0 && dup2(channel, STDOUT_FILENO) >= 0 &&
        setgroups(has_identity, &group) == 0 && setgid(user) == 0 && setuid(user) == 0) {
        closefrom(STDERR_FILENO + 1);
        execle("/proc/self/exe", "accel-kube", "tenant", directory, NULL, environment);
    }
    _exit(EXIT_FAILURE);
}

pid_t process_start(const char *space, uid_t user)
{
    bool has_identity = flag_at(json_object_get(at(chart, "allow.namespaces"), space), "identity");
    struct path_text directory = directory_of("run", space);
    struct path_text run_dir = format_path("ACCEL_DIR=%s/volume", directory.text);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    char **environment = environment_for(has_identity, run_dir.text);
    pid_t pid = fork();
    if (pid == 0)
        become_tenant(directory.text, user, has_identity, environment, ends[1]);
    pid = pid < 0 ? -errno : pid;
    free(environment);
    close(ends[1]);

    struct reader *reader = NEW(struct reader);
    *reader = (struct reader){ fdopen(ends[0], "r"), xstrdup(space), user };
    pthread_t thread;
    if (!reader->file || pthread_create(&thread, NULL, read_reports, reader) != 0)
        abort();
    pthread_detach(thread);
    child(agent.reports, space);
    return pid;
}
