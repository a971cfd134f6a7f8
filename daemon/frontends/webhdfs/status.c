/* daemon/frontends/webhdfs/status.c: the status of a path, and of the names in a directory.
 * Hadoop's engines take a link for a file, so a link shows as what it leads to. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/webhdfs/accounts.h"
#include "daemon/frontends/webhdfs/operations.h"
#include "daemon/node/report/json.h"

enum { PAGE = 1000, LISTING_MAX = 2000000 };

enum form { FORM_STATUS, FORM_LISTING, FORM_BATCH };

/* The reply grows as text a page at a time, since a tree of JSON would take ten times the room. */
struct listing_work {
    enum form form;
    FILE *out;
    char *text;
    size_t text_size, shown;
    char *after;
    bool is_start, has_more;
    struct row {
        char *name;
        struct stat st; /* a mode of 0 hides the row */
    } * rows;
    struct account *accounts;
    size_t count, next_link;
};

static exchange_step list_page, follow_links;

static struct listing_work *work_of(struct gateway_request *request)
{
    return exchange_of(request)->work;
}

static void clear_page(struct listing_work *work)
{
    for (size_t i = 0; i < work->count; i++)
        free(work->rows[i].name);
    free(work->rows);
    free(work->accounts);
    work->rows = NULL;
    work->accounts = NULL;
    work->count = work->next_link = 0;
}

/* Returns the text. */
static char *end_work(struct listing_work *work)
{
    clear_page(work);
    free(work->after);
    if (fclose(work->out) != 0)
        abort();
    return work->text;
}

static void fail(struct gateway_request *request, const struct vfs_result *result)
{
    free(end_work(work_of(request)));
    reply_error(request, result->error, result->why);
}

static json_int_t milliseconds(struct timespec time)
{
    return time_in_ns(time) / 1000000;
}

static void write_row(struct listing_work *work, const struct row *row)
{
    const struct stat *st = &row->st;
    bool is_file = !S_ISDIR(st->st_mode);
    uint64_t size = is_file ? (uint64_t)st->st_size : 0;
    json_t *status =
        json_pack("{so ss sI so so so sI sI sI si sI}", "pathSuffix", json_new_text(row->name),
                  "type", is_file ? "FILE" : "DIRECTORY", "length", (json_int_t)size, "owner",
                  account_name(false, st->st_uid), "group", account_name(true, st->st_gid),
                  "permission", json_sprintf("%o", st->st_mode & 01777), "accessTime",
                  milliseconds(st->st_atim), "modificationTime", milliseconds(st->st_mtim),
                  "blockSize", (json_int_t)(is_file ? hadoop_block_size(size) : 0), "replication",
                  is_file, "fileId", (json_int_t)(st->st_ino & INT64_MAX));
    if (work->shown++)
        fputc(',', work->out);
    json_dumpf(status, work->out, JSON_COMPACT);
    json_decref(status);
}

/* A batch is never empty while more follows, since the client goes on from its last name. */
static void write_page(struct gateway_request *request)
{
    struct listing_work *work = work_of(request);
    for (size_t i = 0; i < work->count; i++)
        if (work->rows[i].st.st_mode)
            write_row(work, &work->rows[i]);
    clear_page(work);
    if (work->shown > LISTING_MAX) {
        free(end_work(work));
        reply_exception(request, EXCEPTION_IO,
                        "%s has more than %d names, which is too many for one reply; list it in "
                        "batches, as listStatusIterator does",
                        exchange_of(request)->path, LISTING_MAX);
    } else if (work->has_more && (work->form == FORM_LISTING || work->shown == 0)) {
        exchange_yield(request, list_page);
    } else {
        if (work->form == FORM_BATCH)
            fprintf(work->out, "]}},\"remainingEntries\":%d}}", work->has_more);
        else
            fputs(work->form == FORM_LISTING ? "]}}" : "}", work->out);
        gateway_reply(request, 200, JSON_TYPE, end_work(work));
    }
}

static void name_owners(struct gateway_request *request)
{
    struct listing_work *work = work_of(request);
    work->accounts = xzalloc((2 * work->count + 1) * sizeof *work->accounts);
    for (size_t i = 0; i < work->count; i++) {
        work->accounts[2 * i] = (struct account){ false, .id = work->rows[i].st.st_uid };
        work->accounts[2 * i + 1] = (struct account){ true, .id = work->rows[i].st.st_gid };
    }
    accounts_find(request, work->accounts, 2 * work->count, write_page);
}

static void on_link_target(struct gateway_request *request, const struct vfs_result *result)
{
    struct listing_work *work = work_of(request);
    int err = result->error;
    if (err < 0 && !is_missing(err) && err != -EXDEV && err != -ELOOP && err != -EACCES) {
        fail(request, result);
        return;
    }
    work->rows[work->next_link++].st = err < 0 ? (struct stat){ 0 } : result->st;
    exchange_yield(request, follow_links);
}

static void on_link_resolved(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        on_link_target(request, result);
    else
        vfs_lookup(exchange_of(request)->vfs, GATEWAY_CALL(request, on_link_target), result->key);
}

static void follow_links(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct listing_work *work = exchange->work;
    while (work->next_link < work->count && !S_ISLNK(work->rows[work->next_link].st.st_mode))
        work->next_link++;
    if (work->next_link == work->count) {
        name_owners(request);
        return;
    }
    char *key = key_join(exchange->key, work->rows[work->next_link].name);
    vfs_resolve(exchange->vfs, GATEWAY_CALL(request, on_link_resolved), key, true);
    free(key);
}

static void add_row(struct listing_work *work, const char *name, size_t length,
                    const struct stat *st)
{
    APPEND(work->rows, work->count) = (struct row){ xstrndup(name, length), *st };
}

static void on_page(struct gateway_request *request, const struct vfs_result *result)
{
    struct listing_work *work = work_of(request);
    if (result->error < 0) {
        fail(request, result);
        return;
    }
    work->has_more = result->size > PAGE;
    for (size_t i = 0; i < MIN(result->size, PAGE); i++)
        add_row(work, result->items[i].name, strlen(result->items[i].name), &result->items[i].st);
    if (work->has_more) {
        free(work->after);
        work->after = xstrdup(result->items[PAGE - 1].name);
    }
    work->is_start = false;
    follow_links(request);
}

static void list_page(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct listing_work *work = exchange->work;
    vfs_list(exchange->vfs, GATEWAY_CALL(request, on_page), exchange->key, work->after, PAGE + 1,
             work->is_start);
}

/* Without the right to search a directory, its names would have no sizes. */
static void on_access(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        fail(request, result);
    else
        list_page(request);
}

static void on_found(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct listing_work *work = exchange->work;
    if (result->error < 0) {
        fail(request, result);
    } else if (work->form != FORM_STATUS && S_ISDIR(result->st.st_mode)) {
        vfs_access(exchange->vfs, GATEWAY_CALL(request, on_access), exchange->key, R_OK | X_OK);
    } else {
        add_row(work, "", 0, &result->st);
        name_owners(request);
    }
}

static int compare_rows(const void *a, const void *b)
{
    return strcmp(((const struct row *)a)->name, ((const struct row *)b)->name);
}

/* It holds the next part of the path of each mount that the caller may read. */
static void show_directory_above_mounts(struct gateway_request *request)
{
    const struct stat directory = { .st_mode = S_IFDIR | 0555, .st_uid = geteuid(), getegid() };
    const char *path = exchange_of(request)->path;
    struct listing_work *work = work_of(request);
    EACH_MOUNT(request->node, mount) {
        const struct policy_mount *config = mount_config(mount);
        const char *rest = path[1] ? path_below(mount_path(mount), path) : mount_path(mount) + 1;
        if (rest && config &&
            posix_mount_rights(request->caller, &config->access, geteuid()) & R_OK)
            add_row(work, rest, strcspn(rest, "/"), &directory);
    }
    if (work->count == 0 && path[1]) {
        free(end_work(work));
        reply_outside_mounts(request);
        return;
    }
    if (work->form == FORM_STATUS) {
        clear_page(work);
        add_row(work, "", 0, &directory);
    } else if (work->count) {
        qsort(work->rows, work->count, sizeof *work->rows, compare_rows);
        for (size_t i = 0; i < work->count; i++)
            if (strcmp(work->rows[i].name, i ? work->rows[i - 1].name : "") == 0 ||
                strcmp(work->rows[i].name, work->after) <= 0)
                work->rows[i].st.st_mode = 0;
    }
    name_owners(request);
}

static void start(struct gateway_request *request, enum form form, const char *after)
{
    static const char *const openings[] = {
        [FORM_STATUS] = "{\"FileStatus\":",
        [FORM_LISTING] = "{\"FileStatuses\":{\"FileStatus\":[",
        [FORM_BATCH] =
            "{\"DirectoryListing\":{\"partialListing\":{\"FileStatuses\":{\"FileStatus\":[",
    };
    struct exchange *exchange = exchange_of(request);
    struct listing_work *work = exchange->work = NEW(struct listing_work);
    work->form = form;
    work->after = control_decode(after) ?: xstrdup(after);
    work->is_start = !*after;
    if (!(work->out = open_memstream(&work->text, &work->text_size)))
        abort();
    fputs(openings[form], work->out);
    if (exchange->mount)
        vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_found), exchange->key);
    else
        show_directory_above_mounts(request);
}

void get_file_status(struct gateway_request *request)
{
    start(request, FORM_STATUS, "");
}

void list_status(struct gateway_request *request)
{
    start(request, FORM_LISTING, "");
}

void list_status_batch(struct gateway_request *request)
{
    start(request, FORM_BATCH, exchange_parameter(request, "startafter") ?: "");
}
