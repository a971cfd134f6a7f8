#include "cli/notices.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/client.h"
#include "cli/mounts.h"
#include "cli/output.h"

enum { POLL_US = 500000 };

static void print_notices(uint64_t job)
{
    struct table *table = NULL;
    struct error_text why;
    if (mounts_load(&table, &why) < 0)
        return;
    for (const struct table_mount *mount = table->mounts; mount < table->mounts + table->count;
         mount++) {
        struct mount_call call = {
            mount, { .op = OP_NOTICE, .id = 1, .job = job }, "", .patience_ms = CLIENT_PATIENCE_MS
        };
        if (mount->publishes && client_ask_mount(&call, NULL, &why) < 0 && call.refusal == -EIO)
            log_error("%s: %s", SHOW(mount->path), why.text);
    }
    free(table);
}

pid_t notices_start(uint64_t job)
{
    pid_t parent = getpid(), watcher = fork();
    if (watcher != 0)
        return watcher;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    while (getppid() == parent) {
        usleep(POLL_US);
        print_notices(job);
    }
    _exit(EXIT_SUCCESS);
}

/* One that has ended may have been reaped already, and its id given to another process. */
void notices_stop(pid_t watcher)
{
    if (watcher > 0 && waitpid(watcher, NULL, WNOHANG) == 0 && kill(watcher, SIGKILL) == 0)
        waitpid(watcher, NULL, 0);
}
