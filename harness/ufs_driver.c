/* harness/ufs_driver.c: one source with no daemon round it, for harness/ufs.py.
 * Each line of stdin is a JSON order, the first of which opens the source. Each line of stdout is a
 * JSON event with its order's serial. Keys and names are percent-encoded. */
#include <jansson.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/settings.h"
#include "ufs/change.h"
#include "ufs/http/url.h"

struct job {
    json_t *order;
    char *key, *from;
    struct ufs_op op;
    struct ufs_change change;
    struct ufs_sink sink;
    char *sunk;                       /* what the sink has been given */
    _Atomic uint64_t written, landed; /* bytes of that */
    struct job *prev, *next;
};

static struct ufs *source;
static struct job *jobs;

static const char *text_of(const json_t *order, const char *name)
{
    return json_string_value(json_object_get(order, name));
}

static uint64_t number_of(const json_t *order, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(order, name));
}

static char *key_of(const json_t *order, const char *name)
{
    char *key = xstrdup(text_of(order, name) ? text_of(order, name) : "");
    http_decode(key, false);
    return key;
}

static json_t *encoded(const char *raw)
{
    char buffer[3 * PATH_MAX];
    struct text text = TEXT_ON(buffer);
    http_add_encoded(&text, raw ? raw : "", "/ ");
    return json_string(buffer);
}

static void tell(const json_t *order, json_t *event)
{
    json_object_set(event, "serial", json_object_get(order, "serial"));
    json_dumpf(event, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(event);
}

static json_t *describe(const struct ufs_attr *attr)
{
    json_t *stored = json_object();
    if (attr->mode & ATTR_HAS_MODE)
        json_object_set_new(stored, "mode", json_integer(attr->mode & ATTR_PERMISSIONS));
    if (attr->mode & ATTR_HAS_OWNER)
        json_object_set_new(stored, "owner",
                            json_pack("[II]", (json_int_t)attr->uid, (json_int_t)attr->gid));
    if (attr->mode & ATTR_HAS_TIMES)
        json_object_set_new(stored, "mtime_ns", json_integer(attr->mtime_ns));
    return json_pack("{sIsIsbsssbso}", "size", (json_int_t)attr->size, "mtime",
                     (json_int_t)attr_seconds(attr->mtime_ns), "is_directory",
                     attr->kind == ENTRY_DIRECTORY, "tag", attr->tag, "is_link",
                     attr->kind == ENTRY_LINK, "stored", stored);
}

static struct attr attributes_of(const json_t *order)
{
    const json_t *stored = json_object_get(order, "stored");
    const json_t *owner = json_object_get(stored, "owner");
    return (struct attr){
        .mtime_ns = (int64_t)number_of(stored, "mtime_ns"),
        .kind = (uint32_t)number_of(order, "entry_kind"),
        .mode = (uint32_t)number_of(stored, "mode") |
                (json_object_get(stored, "mode") ? ATTR_HAS_MODE : 0) |
                (owner ? ATTR_HAS_OWNER : 0) |
                (json_object_get(stored, "mtime_ns") ? ATTR_HAS_TIMES : 0),
        .uid = (uint32_t)json_integer_value(json_array_get(owner, 0)),
        .gid = (uint32_t)json_integer_value(json_array_get(owner, 1)),
        .atime_ns = (int64_t)number_of(stored, "mtime_ns"),
    };
}

static void end_job(struct job *job, struct ufs_result *result)
{
    json_t *entries = json_object();
    for (size_t i = 0; i < result->entry_count; i++) {
        json_t *name = encoded(result->entries[i].name);
        json_object_set_new(entries, json_string_value(name), describe(&result->entries[i].attr));
        json_decref(name);
    }
    if (result->data &&
        replace_file(text_of(job->order, "file"), result->data, result->size, 0600) < 0)
        abort();
    if (job->change.fd >= 0)
        close(job->change.fd);
    tell(job->order,
         json_pack("{si so so so ss? sb sI}", "error", -result->error, "why", encoded(result->why),
                   "attr", describe(&result->attr), "entries", entries, "cursor", result->cursor,
                   "may_have_landed", job->change.may_have_landed, "uploaded",
                   (json_int_t)job->change.uploaded));
    ufs_result_free(result);
    DL_DELETE(jobs, job);
    json_decref(job->order);
    free(job->key);
    free(job->from);
    free(job);
}

/* The driver dies if a promise of struct ufs_sink is broken. */
static void on_write(struct ufs_sink *sink, uint64_t at, const void *bytes, size_t count)
{
    struct job *job = CONTAINER_OF(sink, struct job, sink);
    bool is_in_order = at == job->written || (at < job->written && at % UFS_BLOCK_SIZE == 0);
    if (!is_in_order || at < job->landed || at % UFS_BLOCK_SIZE + count > UFS_BLOCK_SIZE ||
        at + count > job->op.request.length)
        abort();
    memcpy(job->sunk + at, bytes, count);
    job->written = at + count;
}

static void on_landed(struct ufs_op *op, unsigned blocks)
{
    struct job *job = CONTAINER_OF(op, struct job, op);
    uint64_t landed = (uint64_t)blocks * UFS_BLOCK_SIZE;
    if (landed <= job->landed || landed > job->written || landed >= op->request.length)
        abort();
    job->landed = landed;
    tell(job->order, json_pack("{si}", "landed", (int)blocks));
}

/* A read that fails gives the blocks that had landed. */
static void on_op(struct ufs_op *op)
{
    struct job *job = CONTAINER_OF(op, struct job, op);
    if (op->sink) {
        if (op->result.data || (!op->result.error && job->written != op->result.size))
            abort();
        op->result.data = job->sunk;
        op->result.size = op->result.error ? job->landed : job->written;
    }
    end_job(job, &op->result);
}

static void on_change(struct ufs_change *change)
{
    end_job(CONTAINER_OF(change, struct job, change), &change->result);
}

static void on_session(struct ufs_change *change, const char *session)
{
    tell(CONTAINER_OF(change, struct job, change)->order, json_pack("{ss?}", "session", session));
}

static void begin_job(json_t *order, bool is_change)
{
    struct job *job = NEW(struct job);
    *job = (struct job){ .order = json_incref(order),
                         .key = key_of(order, "key"),
                         .from = key_of(order, "from") };
    DL_APPEND(jobs, job);
    const char *file = is_change ? text_of(order, "file") : NULL;
    job->op = (struct ufs_op){
        .request = { .verb = (enum ufs_verb)number_of(order, "kind"),
                     .key = job->key,
                     .offset = number_of(order, "offset"),
                     .length = number_of(order, "size"),
                     .whole = json_is_true(json_object_get(order, "whole")),
                     .tag = text_of(order, "tag"),
                     .cursor = text_of(order, "cursor") },
        .done = on_op,
    };
    if (number_of(order, "object_size")) {
        job->sink = (struct ufs_sink){ number_of(order, "object_size"), on_write, on_landed };
        job->sunk = xmalloc(job->op.request.length);
        job->op.sink = &job->sink;
    }
    job->change = (struct ufs_change){
        .kind = (enum ufs_change_kind)number_of(order, "kind"),
        .key = job->key,
        .expected = text_of(order, "expected"),
        .id = number_of(order, "id"),
        .fd = file ? open(file, O_RDONLY | O_CLOEXEC) : -1,
        .size = number_of(order, "size"),
        .kept = number_of(order, "kept"),
        .from = job->from,
        .from_tag = text_of(order, "tag"),
        .origin = text_of(order, "origin"),
        .mode = (mode_t)number_of(order, "mode"),
        .session = text_of(order, "session"),
        .attributes = attributes_of(order),
        .note_session = on_session,
        .done = on_change,
    };
    if (is_change)
        ufs_change_submit(source, &job->change);
    else
        ufs_submit(source, &job->op);
}

/* A source that is already open is reconfigured. */
static json_t *open_source(const json_t *order)
{
    struct settings settings = { 0 };
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(order, "settings"), name, value)
        settings_set(&settings, name, json_string_value(value));
    struct ufs_config config = { .url = text_of(order, "url"),
                                 .endpoint = settings_get(&settings, "endpoint"),
                                 .region = settings_get(&settings, "region"),
                                 .timeout_ms = number_of(order, "timeout_ms"),
                                 .settings = &settings };
    struct error_text why = { "" };
    struct ufs_reconfiguration *reconfiguration = NULL;
    int err = source ? ufs_reconfigure_prepare(source, &config, &reconfiguration, &why)
                     : ufs_open(&config, &source, &why);
    if (err == 0) {
        ufs_set_bandwidth(source, number_of(order, "bandwidth"));
        ufs_set_attributes(
            source, &(struct ufs_attribute_settings){
                        (enum ufs_attributes)number_of(order, "attributes"), .max_age_ms = 60000 });
    }
    if (reconfiguration && json_is_true(json_object_get(order, "discard")))
        ufs_reconfigure_discard(reconfiguration);
    else if (reconfiguration)
        ufs_reconfigure_commit(reconfiguration);
    settings_free(&settings);
    return err == 0 ? json_null() : encoded(why.text);
}

static json_t *answer(const json_t *order, const char *question)
{
    struct job *job;
    DL_FOREACH(jobs, job)
        if (number_of(job->order, "serial") == number_of(order, "of"))
            break;
    if (text_same(question, "open"))
        return open_source(order);
    if (text_same(question, "withdraw"))
        return json_boolean(job && ufs_change_withdraw(&job->change));
    if (text_same(question, "sent"))
        return job ? json_integer((json_int_t)ufs_change_sent(&job->change)) : json_null();
    if (text_same(question, "directory")) {
        char *key = key_of(order, "key");
        struct ufs_attr attr = ufs_directory_attr(source, key, strlen(key));
        free(key);
        return attr.is_described ? describe(&attr) : json_null();
    }
    if (text_same(question, "read_blocks"))
        return json_integer(ufs_read_blocks(source));
    if (text_same(question, "outage"))
        return ufs_is_down(source) ? encoded(ufs_last_cause(source)) : json_null();
    abort();
}

static void obey(const char *line)
{
    json_t *order = json_loads(line, 0, NULL);
    const char *what = text_of(order, "do");
    if (text_same(what, "change") || text_same(what, "op"))
        begin_job(order, text_same(what, "change"));
    else
        tell(order, json_pack("{so}", "answer", answer(order, what)));
    json_decref(order);
}

/* The other side writes whole lines, so reading one never waits for long. */
static void on_input(uv_poll_t *input, int status UNUSED, int events UNUSED)
{
    char *line = NULL;
    if (getline(&line, &(size_t){ 0 }, stdin) > 0) {
        obey(line);
    } else {
        if (source)
            ufs_close(source);
        ufs_stop();
        uv_close((uv_handle_t *)input, NULL);
    }
    free(line);
}

int main(void)
{
    uv_loop_t *loop = uv_default_loop();
    uv_poll_t input;
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdin, NULL, _IONBF, 0);
    ufs_start(loop);
    uv_poll_init(loop, &input, STDIN_FILENO);
    fcntl(STDIN_FILENO, F_SETFL, 0);
    uv_poll_start(&input, UV_READABLE, on_input);
    uv_run(loop, UV_RUN_DEFAULT);
    return uv_loop_close(loop) == 0 ? 0 : 1;
}
