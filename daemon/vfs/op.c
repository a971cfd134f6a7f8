#include "daemon/vfs/op.h"

#include "base/alloc.h"
#include "daemon/vfs/activity.h"
#include "daemon/vfs/fill.h"

struct op *op_new(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    size_t size = strlen(key) + 1;
    struct op *op = xzalloc(sizeof *op + size);
    op->vfs = vfs;
    op->call = *call;
    memcpy(op->key, key, size);
    vfs->references++;
    return op;
}

struct op *op_start(struct vfs *vfs, const struct vfs_call *call, const char *key, int rights)
{
    struct error_text why;
    int err = vfs_admit(vfs, call->caller, key, rights, &why);
    if (err < 0)
        vfs_fail(call, err, &why);
    return err < 0 ? NULL : op_new(vfs, call, key);
}

void op_finish(struct op *op, int error)
{
    op->vfs->references--;
    op->result.error = error;
    op->result.why = error < 0 ? op->why.text : "";
    op->call.done(op->call.context, &op->result);
    free(op->state);
    free(op->source);
    free(op->parent_key);
    free(op->other_key);
    free(op);
}

void op_finish_with_result(struct op *op)
{
    op_finish(op, op->result.error);
}

static void on_step_done(void *context, const struct vfs_result *result)
{
    struct op *op = context;
    op->result = *result;
    error_set(&op->why, 0, "%s", result->why);
    if (result->mutation) {
        op->answer = result->mutation->result;
        activity_count(op->vfs, op->call.job, COUNTER_write_wait_us,
                       (clock_ns() - op->mutated_ns) / 1000);
    }
    op->then(op);
}

struct vfs_call op_call(struct op *op, op_step *then)
{
    op->then = then;
    return (struct vfs_call){
        op->call.caller,           op->call.job,       on_step_done, .context = op,
        .origin = op->call.origin, op->call.process_id
    };
}

void op_fill(struct op *op, const char *key, struct vfs_fill fill, op_step *then)
{
    struct vfs_call call = op_call(op, then);
    fill_start(op->vfs, &call, key, &fill, true);
}

void op_mutate(struct op *op, struct mutation mutation, op_step *then)
{
    struct vfs_call call = op_call(op, then);
    mutation.token = op->call.token ?: random_id();
    mutation.process_id = op->call.process_id ?: op->vfs->process_id;
    op->call.token = 0;
    op->mutated_ns = clock_ns();
    vfs_mutate(op->vfs, &call, mutation.file && mutation.op != MUTATION_LINK ? "" : op->key,
               op->other_key ? op->other_key : "", &mutation);
}

static void run_io(struct work *work)
{
    struct op *op = CONTAINER_OF(work, struct op, work);
    op->result.error = op->io(op);
}

static void after_io(struct work *work)
{
    struct op *op = CONTAINER_OF(work, struct op, work);
    op->then(op);
}

void op_on_disk(struct op *op, int (*io)(struct op *op), op_step *then)
{
    op->io = io;
    op->then = then;
    op->work = (struct work){ run_io, .done = after_io };
    thread_pool_submit(store_threads(vfs_store(op->vfs), STAGING_TIER), &op->work);
}
