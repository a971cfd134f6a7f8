#include "preload/write/mutation.h"

#include "preload/runtime/client.h"
#include "preload/runtime/procfs.h"
#include "preload/runtime/report.h"
#include "preload/write/job.h"

static struct slab messages = { .size = ALIGN_UP((size_t)MUTATION_SIZE_MAX, 64) };

/* The daemon learns that a writer has ended when this lock goes. A mapping holds the lock, so the
 * host cannot close it, it ends at exec, and no child inherits it. */
static int take_writer_lock(const struct mount *mount, uint64_t process_id)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    overlay_file(&path, process.run_dir, mount->id, "authors");
    TEMP_FD fd = temp_open(path.data, O_RDWR, 0);
    int err =
        fd < 0 ? fd : sys_lock_range(fd, F_OFD_SETLK, F_WRLCK, overlay_process_byte(process_id), 1);
    void *holder = err < 0 ? NULL : sys_map(process.page_size, PROT_NONE, MAP_SHARED, fd);
    if (holder)
        sys(madvise, holder, process.page_size, MADV_DONTFORK);
    return err < 0 ? err : holder ? 0 : -ENOMEM;
}

/* A vfork child writes in its parent's name. */
static int become_writer(const struct name *name)
{
    struct mount *mount = name->mount;
    long self = in_vfork() ? thread.vforked_from : sys(getpid);
    for (int tries = 0, err = 0; mount->writer_pid != self; tries++, err = 0) {
        if (tries == 2) {
            report_failure(name, "files are written on the daemon's first disk tier, which is out "
                                 "of reach; make ACCEL_DIR/tiers/1 lead to it");
            return -EIO;
        }
        uint64_t mask = fd_table_lock(), process_id = process_random() | 1;
        if (mount->writer_pid != self && (err = take_writer_lock(mount, process_id)) == 0) {
            mount->process_id = process_id;
            mount->writer_pid = self;
        }
        fd_table_unlock(mask);
        /* The file is missing while the daemon is still starting. */
        if (err != -ENOENT || (err = client_wait_for_daemon(mount)) < 0)
            return err;
    }
    return 0;
}

/* The daemon's refusal is the line for the user. */
static NOINLINE void report_failed_uploads(struct mount *mount)
{
    static _Atomic uint32_t asked_at;
    struct name root = root_of(mount);
    uint32_t now = (uint32_t)clock_wall();
    if (atomic_exchange(&asked_at, now) != now)
        client_call(&root, &(struct client_call){ { .op = OP_NOTICE, .job = job_of_writes() },
                                                  .is_optional = true });
}

static int exchange(const struct name *name, struct mutation_call *call, char *request, char *reply)
{
    struct mutation *mutation = &call->mutation;
    mutation->token = process_random();
    mutation->process_id = name->mount->process_id;
    mutation->pid = (int32_t)sys(getpid);
    bool is_by_id = mutation->file && mutation->op != MUTATION_LINK;
    struct text body = text_over(request, messages.size);
    text_add_bytes(&body, (const char *)mutation, sizeof *mutation);
    text_add_bytes(&body, name->key, is_by_id ? 0 : name->length);
    text_add_bytes(&body, "", 1);
    text_add(&body, call->other_key ? call->other_key : "");
    const size_t fixed = sizeof call->result;
    struct client_call message = {
        .request = { .op = OP_MUTATE, .job = job_of_writes(), .length = fixed + PATH_MAX - 1 },
        .is_optional = call->is_optional,
        .is_on_open_file = is_by_id && mutation->op != MUTATION_SET,
        .body = &body,
        .bytes = reply,
    };
    int64_t size = client_call(name, &message);
    if (size >= 0 && message.reply.flags & REPLY_UPLOADS_FAIL)
        report_failed_uploads(name->mount);
    if (size < (int64_t)fixed)
        return (int)MIN(size, 0);
    memcpy(&call->result, reply, fixed);
    if (call->key)
        *(char *)mempcpy(call->key, reply + fixed, (size_t)size - fixed) = '\0';
    return 0;
}

int mutation_send(const struct name *name, struct mutation_call *call)
{
    int err = name->mount->is_writable && !process.scout ? become_writer(name) : -EROFS;
    if (err < 0)
        return err;
    char *request = slab_take(&messages), *reply = slab_take(&messages);
    err = request && reply ? exchange(name, call, request, reply) : -ENOMEM;
    slab_give(&messages, reply);
    slab_give(&messages, request);
    return err;
}

int mutate(const struct name *name, struct mutation mutation)
{
    return mutation_send(name, &(struct mutation_call){ .mutation = mutation });
}

int mutate_mount(struct mount *mount, struct mutation mutation)
{
    struct name root = root_of(mount);
    return mutate(&root, mutation);
}

static long umask_in_proc(void)
{
    SCRATCH_OR_RETURN(status, -1);
    read_proc_file("/proc/thread-self/status", 0, status.data);
    const char *line = strstr(status.data, "\nUmask:\t");
    return line ? parse_number(strchr(line, '\t') + 1, 8, NULL) : -1;
}

struct attr attr_for_new(mode_t mode)
{
    /* The system call is the last resort, since other threads could see the value that it sets. */
    long mask = mode ? umask_in_proc() : 0;
    if (mask < 0)
        sys(umask, mask = sys(umask, 077));
    return (struct attr){ .mode = mode & ~(mode_t)mask & 07777,
                          .uid = (uint32_t)sys(geteuid),
                          .gid = (uint32_t)sys(getegid) };
}
