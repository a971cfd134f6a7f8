/* daemon/vfs/mutate.c: passes a mutation to the mount's writer. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/changes.h"
#include "daemon/vfs/known.h"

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

/* The root of a shared mount has no place in the source for a mode. So no member may make it their
 * own, and nobody may close it. */
static int check_root(const struct vfs *vfs, const struct caller *caller,
                      const struct mutation *mutation, struct error_text *why)
{
    struct overlay_entry root;
    struct attr attr = mutation->attributes;
    struct stat st;
    if (!vfs->posix.is_shared)
        return 0;
    if (known_entry(vfs, "", &root, NULL) < 0)
        root = (struct overlay_entry){ .attr.kind = ENTRY_DIRECTORY };
    posix_stat_entry(&vfs->posix, 0, &root, &st);
    attr.kind = ENTRY_DIRECTORY;
    int err = posix_set_attributes(&vfs->posix, caller, &st, mutation->flags, &attr);
    if (err == 0 && posix_attr_is_closed(&vfs->posix, &attr))
        return error_set(why, -EPERM,
                         "the root of a shared mount cannot be closed to its users; narrow the "
                         "mount's \"access\" instead");
    return err == 0 && caller->uid != 0 && attr.uid != st.st_uid ? -EPERM : err;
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
    if (err == 0 && mutation->op == MUTATION_SET && !mutation->file && !*key)
        err = check_root(vfs, call->caller, mutation, &why);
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
