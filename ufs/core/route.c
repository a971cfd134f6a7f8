/* ufs/core/route.c: makes a change to a name out of changes to objects (ufs/core/upload.h).
 *
 * A file and a link of one name are two objects, and the file wins while both exist. So the new one
 * is stored before the old one is removed, and the name is never missing. The flags above an entry
 * are written before its attributes, and a directory's flag goes just before the directory. Every
 * stage may be repeated, so a change that is submitted again finishes what a crash has left. */
#include "base/alloc.h"
#include "base/path.h"
#include "ufs/core/directories.h"
#include "ufs/core/link.h"
#include "ufs/core/source.h"
#include "ufs/core/stored.h"
#include "ufs/core/upload.h"
#include "ufs/spill.h"

struct ufs_route;
typedef void stage(struct ufs_route *route);

enum { STAGES_MAX = 5 };

struct ufs_route {
    struct ufs *ufs;
    struct ufs_change *change;
    stage *stages[STAGES_MAX + 1], **next;
    char *link_key, *from_key, *flag_key;
    bool is_link;    /* the object that it writes is a link's */
    bool has_landed; /* so it can no longer be withdrawn */
    bool is_withdrawn, removes_flag, other_is_gone;
    struct ufs_result result;

    struct ufs_change part; /* only one of these three is under way at a time */
    struct ufs_op op;
    struct directory_wait wait;
};

static void finish(struct ufs_route *route, struct ufs_result result)
{
    struct ufs_change *change = route->change;
    change->result = result;
    change->may_have_landed = result.why && (change->may_have_landed || route->has_landed);
    change->route = NULL;
    free(route->link_key);
    free(route->from_key);
    free(route->flag_key);
    free(route);
    change->done(change);
}

static void go_on(struct ufs_route *route)
{
    if (route->is_withdrawn)
        finish(route, (struct ufs_result){
                          -ECANCELED, .why = xformat("cannot write %s/%.300s: it was withdrawn",
                                                     route->ufs->url, route->change->key) });
    else if (*route->next)
        (*route->next++)(route);
    else
        finish(route, route->result);
}

static struct ufs_route *route_of(struct ufs_change *part)
{
    struct ufs_route *route = CONTAINER_OF(part, struct ufs_route, part);
    route->change->uploaded += part->uploaded;
    route->change->may_have_landed |= part->may_have_landed;
    return route;
}

static void on_flagged(struct directory_wait *wait)
{
    struct ufs_route *route = CONTAINER_OF(wait, struct ufs_route, wait);
    if (wait->failure.error)
        finish(route, wait->failure);
    else
        go_on(route);
}

static void write_flags(struct ufs_route *route)
{
    route->wait = (struct directory_wait){ .done = on_flagged };
    directories_flag_above(route->ufs, route->change->key, &route->wait);
    if (route->wait.pending == 0)
        go_on(route);
}

static void ask(struct ufs_route *route, struct ufs_request request, void (*done)(struct ufs_op *))
{
    route->op = (struct ufs_op){ request, .job = route->change->id, .done = done };
    task_submit(route->ufs, &route->op);
}

/* Returns NULL if the answer has ended the change. Credentials that may not read get no answer. */
static struct ufs_route *take_answer(struct ufs_op *op)
{
    struct ufs_route *route = CONTAINER_OF(op, struct ufs_route, op);
    if (!op->result.why || op->result.error == -EACCES)
        return route;
    finish(route, op->result);
    return NULL;
}

static void go_on_after_answer(struct ufs_route *route)
{
    ufs_result_free(&route->op.result);
    go_on(route);
}

/* The old object may be missing because an earlier try has removed it. */
static void on_other_kind(struct ufs_op *op)
{
    struct ufs_route *route = take_answer(op);
    if (!route)
        return;
    struct ufs_attr there = op->result.attr;
    bool is_there = !op->result.error && there.kind != ENTRY_DIRECTORY &&
                    (route->is_link || link_from_object(&there));
    route->other_is_gone = op->result.error == -ENOENT;
    if (is_there && !text_same(there.tag, route->change->expected)) {
        ufs_result_free(&op->result);
        finish(route, (struct ufs_result){ .error = -EEXIST, .attr = there });
    } else {
        go_on_after_answer(route);
    }
}

static void check_other_kind(struct ufs_route *route)
{
    const char *key = route->is_link ? route->change->key : route->link_key;
    ask(route, (struct ufs_request){ UFS_STAT, key, .subject = UFS_OBJECT }, on_other_kind);
}

static void on_session(struct ufs_change *part, const char *session)
{
    struct ufs_change *change = CONTAINER_OF(part, struct ufs_route, part)->change;
    if (change->note_session)
        change->note_session(change, session);
}

static void describe_result(struct ufs_route *route, struct ufs_attr *attr)
{
    const struct ufs_change *change = route->change;
    bool is_directory = route->part.attributes.kind == ENTRY_DIRECTORY;
    if (change->kind == UFS_SET_ATTRIBUTES || change->attributes.mode & ATTR_HAS_ANY) {
        stored_filter(attr, UFS_ATTRIBUTES_OFF);
        stored_copy(attr, &change->attributes);
    }
    if (is_directory || change->attributes.kind == ENTRY_LINK)
        attr->kind = route->part.attributes.kind;
    if (is_directory) {
        attr->size = 0;
        attr->tag[0] = '\0';
        directory_note_marker(route->ufs, change->key, strlen(change->key), attr, clock_ms() + 1);
    }
}

static void on_written(struct ufs_change *part)
{
    struct ufs_route *route = route_of(part);
    struct ufs_result *result = &part->result;
    if (!result->error && part->kind != UFS_REMOVE)
        describe_result(route, &result->attr);
    if (route->is_link && result->attr.tag[0])
        link_from_object(&result->attr);
    if (result->error) {
        finish(route, *result);
        return;
    }
    route->result = *result;
    route->has_landed = true;
    go_on(route);
}

/* The condition on the object that is written. One of the other kind has been looked at before. */
static const char *expected_of(const struct ufs_route *route)
{
    const char *expected = route->change->expected;
    if (link_is_tag(expected))
        return route->is_link ? expected + 1 : "";
    if (route->is_link && expected && *expected) /* a link that the file hides means nothing */
        return route->other_is_gone ? "" : NULL;
    return expected;
}

static void write_object(struct ufs_route *route)
{
    struct ufs_change *part = memcpy(&route->part, route->change, sizeof *part);
    struct attr *attributes = &part->attributes;
    part->key = route->is_link ? route->link_key : part->key;
    part->expected = expected_of(route);
    part->note_session = on_session;
    part->done = on_written;
    if (link_is_tag(part->from_tag)) {
        part->from = route->from_key = xformat("%s" LINK_SUFFIX, part->from);
        part->from_tag++;
    }
    if (route->is_link || link_is_tag(route->change->expected)) {
        attributes->kind = ENTRY_FILE;
        part->origin = NULL;
        part->kept = 0;
    }
    if (part->kind == UFS_MAKE_DIRECTORY)
        attributes->kind = ENTRY_DIRECTORY;
    if (attributes->mode & ATTR_HAS_MODE) /* the daemon must be able to read it back */
        part->mode = (attributes->mode & 01777) | S_IRUSR;
    if (part->kind == UFS_SET_ATTRIBUTES && attributes->kind != ENTRY_DIRECTORY &&
        !source_write_traits(route->ufs).sets_attributes) {
        part->from = part->key;
        part->from_tag = part->expected;
        part->kind = UFS_COPY;
    }
    upload_submit(route->ufs, part);
}

static void remove_object(struct ufs_route *route, const char *key, const char *expected,
                          void (*done)(struct ufs_change *part))
{
    route->part = (struct ufs_change){ UFS_REMOVE, key,         expected, .id = route->change->id,
                                       .fd = -1,   .done = done };
    upload_submit(route->ufs, &route->part);
}

static void on_removed(struct ufs_change *part)
{
    struct ufs_route *route = route_of(part);
    if (part->result.why)
        finish(route, part->result);
    else
        go_on(route);
}

/* If somebody else has written the file, it stays, and the link that it hides is taken back. */
static void on_file_removed(struct ufs_change *part)
{
    if (part->result.error != -EEXIST) {
        on_removed(part);
        return;
    }
    struct ufs_route *route = route_of(part);
    route->result = part->result;
    remove_object(route, route->link_key, NULL, on_removed);
}

static void remove_other_kind(struct ufs_route *route)
{
    const char *expected = route->change->expected;
    if (route->is_link)
        remove_object(route, route->change->key, expected, on_file_removed);
    else
        remove_object(route, route->link_key, expected ? expected + 1 : NULL, on_removed);
}

/* Another node may have made the directory first, and then it is not ours to give away. */
static void on_marker(struct ufs_op *op)
{
    struct ufs_route *route = take_answer(op);
    if (route && !op->result.error && op->result.attr.mode & ATTR_HAS_ANY) {
        route->result.attr.kind = ENTRY_DIRECTORY;
        stored_copy(&route->result.attr, (struct attr *)&op->result.attr);
        directory_note_marker(route->ufs, op->request.key, strlen(op->request.key),
                              &route->result.attr, clock_ms() + 1);
        *route->next = NULL;
    }
    if (route)
        go_on_after_answer(route);
}

static void check_marker(struct ufs_route *route)
{
    ask(route, (struct ufs_request){ UFS_STAT, route->change->key, .subject = UFS_MARKER },
        on_marker);
}

/* A directory that is not empty keeps its marker, since that may be all that closes it. */
static void on_contents(struct ufs_op *op)
{
    struct ufs_route *route = take_answer(op);
    if (!route)
        return;
    const struct ufs_result *page = &op->result;
    route->removes_flag =
        page->entry_count == 1 && !page->cursor && strcmp(page->entries[0].name, FLAG_NAME) == 0;
    const char *key = route->change->key;
    if (page->entry_count > 0 && !route->removes_flag &&
        directory_is_flagged(route->ufs, key, path_parent_length(key, strlen(key))))
        *route->next = NULL;
    else
        directory_note_removal(route->ufs, key);
    go_on_after_answer(route);
}

static void list_contents(struct ufs_route *route)
{
    ask(route, (struct ufs_request){ UFS_LIST, .key = route->change->key }, on_contents);
}

static void remove_flag(struct ufs_route *route)
{
    if (!route->removes_flag) {
        go_on(route);
        return;
    }
    route->flag_key = xformat("%s/" FLAG_NAME, route->change->key);
    remove_object(route, route->flag_key, NULL, on_removed);
}

static void on_directory_removed(struct ufs_change *part)
{
    finish(route_of(part), part->result);
}

static void remove_directory(struct ufs_route *route)
{
    route->part = *route->change;
    route->part.done = on_directory_removed;
    upload_submit(route->ufs, &route->part);
}

static bool needs_flags(const struct ufs *ufs, const struct ufs_change *change)
{
    const char *origin = change->kind == UFS_COPY ? change->from : change->origin;
    bool may_inherit =
        origin && ufs->attributes.shown == UFS_ATTRIBUTES_OFF &&
        directory_is_flagged(ufs, origin, path_parent_length(origin, strlen(origin)));
    return (change->attributes.mode & ATTR_HAS_ANY || may_inherit) && !change->draft;
}

/* A draft has written the flags, and its store must begin inside ufs_change_submit. */
static void plan_write(struct ufs_route *route, stage **stages)
{
    const struct ufs_change *change = route->change;
    const char *expected = change->expected;
    bool creates = change->kind == UFS_STORE || change->kind == UFS_COPY;
    bool has_links = source_has_link_objects(route->ufs);
    route->is_link = creates ? has_links && (change->attributes.kind == ENTRY_LINK ||
                                             link_is_tag(change->from_tag))
                             : link_is_tag(expected);
    bool changes_kind = creates && route->is_link != link_is_tag(expected);
    if (changes_kind && expected && !change->draft)
        *stages++ = check_other_kind;
    if (needs_flags(route->ufs, change))
        *stages++ = write_flags;
    if (change->kind == UFS_MAKE_DIRECTORY && change->attributes.mode & ATTR_HAS_ANY)
        *stages++ = check_marker;
    *stages++ = write_object;
    if ((changes_kind && !text_same(expected, "")) ||
        (change->kind == UFS_REMOVE && !expected && change->attributes.kind != ENTRY_FILE &&
         has_links && !ufs_is_part_key(change->key)))
        *stages = remove_other_kind;
}

static void plan_directory_removal(const struct ufs_route *route, stage **stages)
{
    const struct ufs *ufs = route->ufs;
    if (source_has_link_objects(ufs) && *route->change->key &&
        (ufs->attributes.shown != UFS_ATTRIBUTES_OFF || ufs->has_seen_attributes)) {
        *stages++ = list_contents;
        *stages++ = remove_flag;
    } else {
        directory_note_removal(route->ufs, route->change->key);
    }
    *stages = remove_directory;
}

void ufs_change_submit(struct ufs *ufs, struct ufs_change *change)
{
    change->route = NULL;
    if (change->kind == UFS_ABANDON) {
        upload_submit(ufs, change);
        return;
    }
    struct ufs_route *route = change->route = NEW(struct ufs_route);
    *route = (struct ufs_route){ ufs, change, .next = route->stages,
                                 .link_key = xformat("%s" LINK_SUFFIX, change->key) };
    change->result = (struct ufs_result){ 0 };
    change->uploaded = 0;
    change->may_have_landed = false;
    if (change->kind == UFS_REMOVE_DIRECTORY)
        plan_directory_removal(route, route->stages);
    else
        plan_write(route, route->stages);
    go_on(route);
}

uint64_t ufs_change_sent(const struct ufs_change *change)
{
    const struct ufs_route *route = change->route;
    if (!route)
        return upload_sent(change);
    return route->has_landed    ? route->result.attr.size
           : route->part.upload ? upload_sent(&route->part)
                                : 0;
}

bool ufs_change_withdraw(struct ufs_change *change)
{
    struct ufs_route *route = change->route;
    if (!route)
        return upload_withdraw(change);
    if (route->has_landed || route->part.upload)
        return !route->has_landed && upload_withdraw(&route->part);
    if (route->op.task)
        task_withdraw(route->op.task);
    return route->is_withdrawn = true;
}
