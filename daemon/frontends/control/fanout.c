#include "daemon/frontends/control/fanout.h"

#include <sys/utsname.h>

#include "base/alloc.h"
#include "daemon/frontends/control/portable_path.h"
#include "daemon/node/report/members.h"

enum {
    /* A node has 3 s for its first reply. Ticks do not count the time that this loop is busy. */
    FIRST_REPLY_TICKS = 24,
    PROGRESS_SIZE_MAX = 4 << 10,
};

static void keep_reply(struct node_run *run, json_t *reply)
{
    json_decref(run->reply);
    run->reply = reply;
}

static void end(struct node_run *run, enum run_state state, const char *problem)
{
    if (run->call.open)
        rpc_cancel(&run->call);
    run->state = state;
    run->problem = problem ? xstrndup(problem, sizeof(struct error_text) - 1) : NULL;
    run->local = NULL;
    run->fanout->open--;
    if (state != RUN_DONE)
        keep_reply(run, NULL);
}

static const char *cause_of(int error)
{
    switch (-error) {
    case ETIMEDOUT:
        return "it does not answer; see whether it is stopped or cut off";
    case ECONNREFUSED:
        return "nothing listens at its address; see whether its daemon runs";
    case ECONNRESET:
        return "its daemon went away; see its log, and try again";
    case EACCES:
        return "it has another secret; give every node the same `secret_file`";
    case EPROTO:
    case ENOSYS:
        return "it speaks another protocol; run the same release on every node";
    case EPROTONOSUPPORT:
        return "it " RPC_OLD_RELEASE_ADVICE;
    case EBADMSG:
        return "its answer makes no sense; run the same release on every node";
    case EBUSY:
        return "it has too much to do; try again";
    default:
        return strerror(-error);
    }
}

static void lose(struct node_run *run, int error)
{
    end(run, RUN_LOST, cause_of(error));
    if (error == -ETIMEDOUT || error == -ECONNREFUSED)
        cluster_report_failure(node_context(run->fanout->task->node)->cluster, run->id, error);
}

static void conclude(struct node_run *run, json_t *reply)
{
    const char *kind = json_string_value(json_object_get(reply, "reply"));
    char *reason = json_take_text(json_object_get(reply, "reason"));
    keep_reply(run, reply);
    if (text_same(kind, "done"))
        end(run, RUN_DONE, NULL);
    else if (text_same(kind, "failed") && reason)
        end(run, RUN_REFUSED, reason);
    else
        lose(run, -EBADMSG);
    free(reason);
}

static void on_own_reply(struct task *local, json_t *reply, bool is_last)
{
    struct node_run *run = local->requester;
    if (is_last)
        conclude(run, json_incref(reply));
    else
        keep_reply(run, json_incref(reply));
}

static json_t *parse(struct rpc_message message, size_t size_max)
{
    json_t *json = message.body && message.body_size <= size_max
                       ? json_loadb(message.body, message.body_size, 0, NULL)
                       : NULL;
    free(message.body);
    return json;
}

static void on_progress(struct rpc_call *call, struct rpc_message progress)
{
    struct node_run *run = CONTAINER_OF(call, struct node_run, call);
    run->state = RUN_WORKING;
    keep_reply(run, parse(progress, PROGRESS_SIZE_MAX));
}

/* False if the item is not about a mount that the command names. */
static bool make_path_local(const struct task *task, json_t *item)
{
    uint64_t source;
    char *key = portable_path_take(json_object_get(item, "path"), &source);
    const struct part *part = key ? task->parts : NULL;
    while (part && !portable_path_fits(part->mount, source))
        part = part->next;
    if (part)
        json_put_text(item, "path", mount_path_of(part->mount, key).text);
    free(key);
    return part != NULL;
}

static bool take_answer(const struct task *task, const json_t *reply)
{
    const json_t *failures = json_object_get(reply, "failures");
    bool ok = json_array_size(failures) <= CONTROL_FAILURES_MAX &&
              json_array_size(json_object_get(reply, "entries")) <= CONTROL_ENTRIES_MAX;
    for (size_t i = 0; ok && i < json_array_size(failures); i++)
        ok = make_path_local(task, json_array_get(failures, i));
    return ok;
}

static void on_answer(struct rpc_call *call, int error, struct rpc_message answer)
{
    struct node_run *run = CONTAINER_OF(call, struct node_run, call);
    const struct task *task = run->fanout->task;
    json_t *reply = parse(answer, RPC_BODY_MAX);
    if (error == 0 && take_answer(task, reply)) {
        conclude(run, reply);
        return;
    }
    json_decref(reply);
    lose(run, error < 0 ? error : -EBADMSG);
}

static json_t *with_paths(const struct task *task, json_t *request, bool are_portable)
{
    json_t *whole = json_copy(request), *paths = json_put_array(whole, "paths");
    json_put_count(whole, "version", CONTROL_VERSION);
    const struct part *part;
    DL_FOREACH(task->parts, part)
        KEYSET_EACH(&part->keys, member) {
            if (!are_portable)
                json_array_append_new(paths,
                                      json_new_text(mount_path_of(part->mount, member->key).text));
            else
                json_array_append_new(paths, portable_path_new(part->mount, member->key));
        }
    return whole;
}

static struct node_run *add_run(struct fanout *fanout, const char *name, const char *address)
{
    struct node_run *run = &fanout->runs[fanout->count++];
    *run = (struct node_run){ .name = xstrdup(name),
                              .address = address ? xstrdup(address) : NULL,
                              .fanout = fanout,
                              .call = { .progress = on_progress, .done = on_answer } };
    fanout->open++;
    return run;
}

static void ask_self(struct node_run *run, json_t *request)
{
    const struct task *task = run->fanout->task;
    run->is_self = true;
    run->state = RUN_WORKING;
    run->local = task_new_share(task->control, task->run_share, with_paths(task, request, false));
    run->local->tell = on_own_reply;
    run->local->requester = run;
}

static void ask_peer(struct node_run *run, uint64_t id, const char *text)
{
    run->id = id;
    struct rpc_message message = { .body_size = strlen(text) };
    if (message.body_size > RPC_BODY_MAX) {
        end(run, RUN_LOST, "the request is too large to pass on; name fewer paths at once");
        return;
    }
    message.body = xstrdup(text);
    rpc_send(cluster_rpc(node_context(run->fanout->task->node)->cluster), run->address,
             TOPIC_COMMAND, message, &run->call);
}

/* A member that is down is asked too: it may only have been slow, and should not miss an unpin. */
static void ask_members(struct fanout *fanout, json_t *request)
{
    const struct cluster *cluster = node_context(fanout->task->node)->cluster;
    char *text = json_finish(with_paths(fanout->task, request, true));
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member(cluster, i);
        if (member->is_self)
            ask_self(add_run(fanout, member->name, member->address), request);
        else if (fanout->reach == REACH_ALL || (fanout->reach == REACH_UP && !member->down_reason))
            ask_peer(add_run(fanout, member->name, member->address), member->id, text);
    }
    free(text);
}

void fanout_start(struct task *task, json_t *request, enum reach reach)
{
    const struct cluster *cluster = node_context(task->node)->cluster;
    size_t count = cluster ? cluster_size(cluster) : 1;
    fanout_free(task->fanout);
    task->fanout = xzalloc(sizeof *task->fanout + count * sizeof(struct node_run));
    *task->fanout =
        (struct fanout){ .task = task, .reach = reach, .started_tick = task->control->ticks };
    struct utsname host;
    if (cluster)
        ask_members(task->fanout, request);
    else
        ask_self(add_run(task->fanout, uname(&host) == 0 ? host.nodename : "", NULL), request);
    json_decref(request);
}

bool fanout_has_ended(struct fanout *fanout)
{
    bool is_late = fanout->task->control->ticks - fanout->started_tick > FIRST_REPLY_TICKS;
    for (size_t i = 0; is_late && i < fanout->count; i++)
        if (fanout->runs[i].state == RUN_ASKED)
            lose(&fanout->runs[i], -ETIMEDOUT);
    return fanout->open == 0;
}

void fanout_free(struct fanout *fanout)
{
    for (size_t i = 0; fanout && i < fanout->count; i++) {
        struct node_run *run = &fanout->runs[i];
        if (run->local) {
            run->local->tell = NULL;
            task_abandon(run->local);
        }
        if (run_is_open(run))
            end(run, RUN_LOST, NULL);
        json_decref(run->reply);
        free(run->name);
        free(run->address);
        free(run->problem);
    }
    free(fanout);
}

void fanout_compare_rings(struct fanout *fanout)
{
    uint64_t ours = members_summarize(node_context(fanout->task->node)->cluster).ring;
    for (size_t i = 0; i < fanout->count; i++) {
        struct node_run *run = &fanout->runs[i];
        if (run->state == RUN_DONE && !run->is_self && json_take_count(run->reply, "ring") != ours)
            run->problem = xstrdup("it sees other members than this node does, so the two disagree "
                                   "on who owns what; compare `accel status` on both, and try "
                                   "again");
    }
}

const json_t *fanout_entry(const struct node_run *run, const struct mount *mount, const char *key)
{
    json_t *path = run->is_self ? json_new_text(mount_path_of(mount, key).text)
                                : portable_path_new(mount, key);
    const json_t *entries = json_object_get(run->reply, "entries"), *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(entries); i++)
        if (json_equal(json_object_get(json_array_get(entries, i), "path"), path))
            found = json_array_get(entries, i);
    json_decref(path);
    return found;
}

json_t *fanout_put_nodes(json_t *reply, const struct fanout *fanout)
{
    const struct cluster *cluster = node_context(fanout->task->node)->cluster;
    if (fanout->reach == REACH_ALL && cluster && cluster_problem(cluster))
        json_put_text(reply, "caveat", cluster_problem(cluster));
    json_t *nodes = json_put_array(reply, "nodes");
    FANOUT_EACH(fanout, run) {
        json_t *node = json_append_object(nodes);
        json_put_text(node, "name", run->name);
        if (run->address)
            json_put_text(node, "address", run->address);
        json_put_flag(node, "self", run->is_self);
        if (run->problem)
            json_put_text(node, "problem", run->problem);
    }
    return nodes;
}
