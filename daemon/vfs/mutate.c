/* daemon/vfs/mutate.c: passes a mutation to the mount's writer. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/changes.h"

enum { MUTATIONS_MAX = 4096 };

struct waiting_mutation {
    struct settling settling;
    struct vfs_call call;
    struct mutation_outcome outcome; /* a copy with its own texts, while it settles */
};

static void reply(struct waiting_mutation *waiting, const struct mutation_outcome *outcome)
{
    struct vfs_result result = { outcome->error, outcome->why ? outcome->why : "",
                                 .mutation = outcome };
    waiting->settling.vfs->mutations--;
    waiting->call.done(waiting->call.context, &result);
    free((char *)waiting->outcome.why);
    free((char *)waiting->outcome.key);
    free(waiting);
}

static void on_settled(struct settling *settling)
{
    struct waiting_mutation *waiting = CONTAINER_OF(settling, struct waiting_mutation, settling);
    reply(waiting, &waiting->outcome);
}

static void on_done(void *context, const struct mutation_outcome *outcome)
{
    struct waiting_mutation *waiting = context;
    if (!waiting->settling.done || !changes_await(&waiting->settling)) {
        reply(waiting, outcome);
        return;
    }
    waiting->outcome = *outcome;
    waiting->outcome.why = xstrdup(outcome->why ? outcome->why : "");
    waiting->outcome.key = xstrdup(outcome->key ? outcome->key : "");
}

/* As on a local disk, a file that is open can be finished after its writer has lost the right to
 * open it. The file's id, which is random, stands for the descriptor. */
static bool is_on_open_file(const struct mutation *mutation)
{
    uint32_t op = mutation->op;
    return mutation->file && (op == MUTATION_RESERVE || op == MUTATION_COPY_ON_WRITE ||
                              op == MUTATION_SYNC || op == MUTATION_CLOSE);
}

void vfs_mutate(struct vfs *vfs, const struct vfs_call *call, const char *key,
                const char *other_key, const struct mutation *mutation)
{
    struct error_text why;
    int rights = vfs->writer && is_on_open_file(mutation) ? 0 : R_OK | W_OK;
    int err = vfs_admit(vfs, call->caller, key, rights, &why);
    if (err == 0 && mutation->op != MUTATION_SYMLINK)
        err = vfs_admit(vfs, call->caller, other_key, rights, &why);
    else if (err == 0)
        err = !*other_key ? -ENOENT : strlen(other_key) > LINK_TARGET_MAX ? -ENAMETOOLONG : 0;
    if (err == 0 && vfs->mutations >= MUTATIONS_MAX)
        err = error_set(&why, -EIO, "%d changes already wait on this mount; use fewer writers",
                        MUTATIONS_MAX);
    if (err < 0) {
        vfs_fail(call, err, &why);
        return;
    }
    struct waiting_mutation *waiting = NEW(struct waiting_mutation);
    /* What a flush has left can be asked for only from within the writer's own `done`. */
    waiting->settling =
        (struct settling){ vfs, call->origin,
                           .done = mutation->op == MUTATION_FLUSH ? NULL : on_settled };
    waiting->call = *call;
    changes_mark(&waiting->settling);
    vfs->mutations++;
    writer_take(vfs->writer,
                &(struct mutation_request){ *mutation, key, other_key, call->job, on_done, waiting,
                                            call->caller, call->origin });
}
