/* ufs/core/inquiry.c: turns what a store says of its objects into what ufs/ufs.h says of names. It
 * shows the objects of links as links, hides the flag objects, and asks for the stored attributes
 * that the reply lacked. */
#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "ufs/change.h"
#include "ufs/core/directories.h"
#include "ufs/core/link.h"
#include "ufs/core/source.h"
#include "ufs/core/stored.h"

enum {
    REQUESTS_PER_ROUND = 256,
    SETTLED_AFTER_S = 3,  /* a store's times are whole seconds, by a clock of its own */
    WIDE_SAMPLES_MAX = 2, /* listings, of which more than one file is looked at */
};

struct ufs_inquiry {
    struct ufs *ufs;
    struct ufs_op *op;
    struct ufs_request request; /* as the caller made it */
    void (*done)(struct ufs_op *op);
    char *link_key; /* the op has been sent for this object in place of its key */
    uint64_t asked_ms;
    uint64_t newest_ms; /* by clock_ms, when the newest object in the result was last written */
    size_t newest;
    bool samples_widely;
    struct directory_wait wait;
};

/* A lookup of one object, for its attributes. */
struct head {
    struct ufs_inquiry *inquiry;
    struct ufs_attr *attr;
    struct ufs_op op;
    uint32_t asked;
    char key[];
};

static bool is_listing(const struct ufs_request *request)
{
    return request->verb == UFS_LIST || request->verb == UFS_LIST_FLAT;
}

const char *ufs_key_suffix(const struct ufs_attr *attr)
{
    return attr->kind == ENTRY_DIRECTORY ? "/" : link_is_tag(attr->tag) ? LINK_SUFFIX : "";
}

static void finish(struct ufs_inquiry *inquiry)
{
    struct ufs_op *op = inquiry->op;
    op->request = inquiry->request;
    op->done = inquiry->done;
    op->inquiry = NULL;
    free(inquiry->link_key);
    free(inquiry);
    op->done(op);
}

static void fail(struct ufs_inquiry *inquiry, struct ufs_result failure)
{
    ufs_result_free(&inquiry->op->result);
    inquiry->op->result = failure;
    finish(inquiry);
}

/* The result of a lookup or a read counts as a listing of one entry. */
static size_t item_count(const struct ufs_inquiry *inquiry)
{
    return is_listing(&inquiry->request) ? inquiry->op->result.entry_count : 1;
}

static struct ufs_attr *item_at(const struct ufs_inquiry *inquiry, size_t i, struct text *key)
{
    const struct ufs_request *request = &inquiry->request;
    struct ufs_result *result = &inquiry->op->result;
    *key = text_over(key->data, key->capacity);
    text_add(key, request->key);
    if (!is_listing(request))
        return &result->attr;
    text_add(key, request->verb == UFS_LIST && *request->key ? "/" : "");
    text_add(key, result->entries[i].name);
    return &result->entries[i].attr;
}

static void on_head(struct ufs_op *op)
{
    struct head *head = CONTAINER_OF(op, struct head, op);
    struct ufs_inquiry *inquiry = head->inquiry;
    struct ufs_attr *attr = head->attr, *found = &op->result.attr;
    bool is_there = !op->result.error && found->kind != ENTRY_DIRECTORY &&
                    (!link_is_tag(attr->tag) || link_from_object(found));
    if (is_there && (inquiry->request.verb != UFS_READ || text_same(found->tag, attr->tag))) {
        *attr = *found;
        int64_t uploaded_ns = attr->mode & ATTR_HAS_TIMES ? attr->uploaded_ns : attr->mtime_ns;
        attr->is_settled = attr_seconds(uploaded_ns) + SETTLED_AFTER_S <= head->asked &&
                           !inquiry->ufs->backend->keeps_time;
    } else if (is_there) { /* the bytes that were read may have been private */
        op->result.error = -ENOENT;
    }
    attr->is_described = true;
    if (attr->mode & ATTR_HAS_ANY)
        ufs_expect_attributes(inquiry->ufs, head->key);
    if (is_there && inquiry->ufs->attributes.shown == UFS_ATTRIBUTES_ALL)
        directory_note_sample(inquiry->ufs, head->key,
                              path_parent_length(head->key, strlen(head->key)), clock_ms() + 1);
    bool is_no_failure = op->result.error == -EACCES ||
                         (op->result.error == -ENOENT && inquiry->request.verb != UFS_READ);
    directory_wait_end(&inquiry->wait, is_no_failure ? &(struct ufs_result){ 0 } : &op->result);
    ufs_result_free(&op->result);
    free(head);
}

static void ask_for_object(struct ufs_inquiry *inquiry, const char *key, struct ufs_attr *attr)
{
    const char *suffix = ufs_key_suffix(attr);
    struct head *head = xzalloc(sizeof *head + strlen(key) + strlen(suffix) + 1);
    stpcpy(stpcpy(head->key, key), suffix);
    head->inquiry = inquiry;
    head->attr = attr;
    head->asked = clock_wall();
    head->op = (struct ufs_op){ .request = { UFS_STAT, head->key, .subject = UFS_OBJECT },
                                .background = inquiry->op->background,
                                .job = inquiry->op->job,
                                .done = on_head };
    inquiry->wait.pending++;
    task_submit(inquiry->ufs, &head->op);
}

/* The names of one directory, as a round meets them. */
struct run {
    char key[PATH_MAX];
    size_t length, count;
    enum directory_state state;
    bool wants_sample;
};

static void enter_directory(struct ufs_inquiry *inquiry, struct run *run, const char *key,
                            size_t length)
{
    if (run->count++ > 0 && run->length == length && memcmp(run->key, key, length) == 0)
        return;
    struct ufs *ufs = inquiry->ufs;
    memcpy(run->key, key, run->length = length);
    run->count = 1;
    run->state = directory_examine(ufs, key, length, &inquiry->wait);
    run->wants_sample = run->state == DIRECTORY_PLAIN && ufs->backend->lists_no_metadata &&
                        ufs->attributes.shown == UFS_ATTRIBUTES_ALL &&
                        directory_sampled_at(ufs, key, length) < MAX(inquiry->newest_ms, 1);
}

/* Other tools leave no flag. So one entry stands for its directory, until a reply shows more. */
static bool is_sample(const struct ufs_inquiry *inquiry, const struct run *run, size_t i)
{
    if (inquiry->request.verb != UFS_LIST)
        return run->count == 1;
    return i == inquiry->newest ||
           (inquiry->samples_widely && (i == 0 || i + 1 == item_count(inquiry)));
}

static void describe_directory(struct ufs_inquiry *inquiry, const struct text *key,
                               struct ufs_attr *attr)
{
    if (!directory_describe(inquiry->ufs, key->data, key->length, &inquiry->wait))
        return;
    struct ufs_attr known = ufs_directory_attr(inquiry->ufs, key->data, key->length);
    stored_copy(attr, (struct attr *)&known);
}

static void describe_item(struct ufs_inquiry *inquiry, struct run *run, size_t i, bool may_sample)
{
    const struct ufs_attribute_settings *settings = &inquiry->ufs->attributes;
    char buffer[PATH_MAX];
    struct text key = TEXT_ON(buffer);
    struct ufs_attr *attr = item_at(inquiry, i, &key);
    size_t above = path_parent_length(buffer, key.length);
    if (key.overflow || !path_is_key(buffer, key.length)) {
        while (above > 0 && !path_is_key(buffer, above)) /* those that are valid will be recorded */
            above = path_parent_length(buffer, above);
        if (above > 0)
            enter_directory(inquiry, run, buffer, above);
        return;
    }
    enter_directory(inquiry, run, buffer, above);
    if (run->state == DIRECTORY_PENDING || attr->is_described)
        return;
    bool is_directory = attr->kind == ENTRY_DIRECTORY;
    if (may_sample) {
        if (!run->wants_sample || !is_sample(inquiry, run, i))
            return;
        if (is_directory)
            directory_sample_marker(inquiry->ufs, buffer, key.length, &inquiry->wait);
        else
            ask_for_object(inquiry, buffer, attr);
        run->count -= is_directory && inquiry->request.verb == UFS_LIST_FLAT;
    } else if (run->state == DIRECTORY_PLAIN) {
        attr->is_described = true;
    } else if (is_directory) {
        describe_directory(inquiry, &key, attr);
    } else if (!settings->recall || !settings->recall(settings->context, buffer, attr)) {
        ask_for_object(inquiry, buffer, attr);
    }
}

/* Returns whether the pass has got through with nothing to wait for. */
static bool describe_items(struct ufs_inquiry *inquiry, bool may_sample)
{
    struct run run = { .count = 0 };
    for (size_t i = 0; i < item_count(inquiry) && inquiry->wait.pending < REQUESTS_PER_ROUND; i++)
        describe_item(inquiry, &run, i, may_sample);
    return inquiry->wait.pending == 0;
}

/* The first pass settles which directories are flagged, and the second goes by that. */
static void take_round(struct directory_wait *wait)
{
    struct ufs_inquiry *inquiry = CONTAINER_OF(wait, struct ufs_inquiry, wait);
    const struct ufs_request *request = &inquiry->request;
    if (wait->failure.error)
        fail(inquiry, wait->failure);
    else if ((request->verb != UFS_LIST ||
              directory_describe(inquiry->ufs, request->key, strlen(request->key), wait)) &&
             describe_items(inquiry, true) && describe_items(inquiry, false))
        finish(inquiry);
}

static uint64_t written_at(const struct ufs_inquiry *inquiry, const struct ufs_attr *attr)
{
    int64_t ns = attr->mode & ATTR_HAS_TIMES ? attr->uploaded_ns : attr->mtime_ns;
    int64_t age_ms = (int64_t)clock_wall_ms() - (attr_seconds(ns) + 1) * 1000;
    if (!ns) /* a directory with no marker in the reply may be new */
        age_ms = inquiry->request.verb == UFS_STAT
                     ? (int64_t)inquiry->ufs->attributes.new_directory_ms
                     : INT64_MAX;
    uint64_t now = clock_ms();
    return MIN(now - MIN(now, (uint64_t)MAX(age_ms, 0)), inquiry->asked_ms);
}

/* What is known of a directory does not hold for an object that was written later. */
static void note_items(struct ufs_inquiry *inquiry)
{
    struct ufs *ufs = inquiry->ufs;
    char buffer[PATH_MAX];
    struct text key = TEXT_ON(buffer);
    bool has_file = false;
    for (size_t i = 0; i < item_count(inquiry); i++) {
        const struct ufs_attr *attr = item_at(inquiry, i, &key);
        bool is_directory = attr->kind == ENTRY_DIRECTORY;
        uint64_t written_ms = written_at(inquiry, attr);
        if (!is_directory && (!has_file || written_ms > inquiry->newest_ms))
            inquiry->newest = i;
        has_file |= !is_directory;
        inquiry->newest_ms = MAX(inquiry->newest_ms, written_ms);
        if (key.overflow || !path_is_key(buffer, key.length))
            continue;
        if (is_directory && attr->is_described)
            directory_note_marker(ufs, buffer, key.length, attr, inquiry->asked_ms);
        else if (attr->mode & ATTR_HAS_ANY || attr->may_have_attributes)
            ufs_expect_attributes(ufs, buffer);
    }
}

static void describe(struct ufs_inquiry *inquiry)
{
    struct ufs *ufs = inquiry->ufs;
    struct ufs_result *result = &inquiry->op->result;
    if (ufs->attributes.shown == UFS_ATTRIBUTES_OFF) {
        for (size_t i = 0; i < result->entry_count; i++)
            result->entries[i].attr.is_described = true;
    }
    bool is_missing = inquiry->request.verb == UFS_LIST && result->attr.kind != ENTRY_DIRECTORY &&
                      result->entry_count == 0;
    if (ufs->attributes.shown == UFS_ATTRIBUTES_OFF || result->error || inquiry->request.tag ||
        is_missing) {
        finish(inquiry);
        return;
    }
    note_items(inquiry);
    inquiry->samples_widely = inquiry->request.verb == UFS_LIST && item_count(inquiry) > 1 &&
                              ufs->wide_samples < WIDE_SAMPLES_MAX;
    ufs->wide_samples += inquiry->samples_widely;
    uint64_t oldest_ms = inquiry->asked_ms - MIN(inquiry->asked_ms, ufs->attributes.max_age_ms);
    inquiry->wait =
        (struct directory_wait){ take_round, .since_ms = MAX(oldest_ms, inquiry->newest_ms) };
    take_round(&inquiry->wait);
}

/* A directory that holds nothing but its flag still exists, so a flat listing shows that instead.
 */
static bool hide_flag(struct ufs_inquiry *inquiry, struct ufs_entry *entry, const struct text *key)
{
    inquiry->ufs->has_seen_attributes = true;
    directory_note_flag(inquiry->ufs, key->data, path_parent_length(key->data, key->length), true,
                        inquiry->asked_ms);
    char *slash = strrchr(entry->name, '/');
    if (slash) {
        *slash = '\0';
        entry->attr = (struct ufs_attr){ .kind = ENTRY_DIRECTORY };
    } else {
        free(entry->name);
    }
    return !slash;
}

static void translate_page(struct ufs_inquiry *inquiry)
{
    const struct ufs_request *request = &inquiry->request;
    struct ufs_result *page = &inquiry->op->result;
    char buffer[PATH_MAX];
    struct text key = TEXT_ON(buffer);
    bool has_flag = false, is_past_flag = !page->cursor;
    size_t kept = 0;
    for (size_t i = 0; i < page->entry_count; i++) {
        struct ufs_entry *entry = &page->entries[i];
        size_t length = strlen(entry->name);
        is_past_flag |= inquiry->ufs->backend->lists_ranges && strcmp(entry->name, FLAG_NAME) > 0;
        item_at(inquiry, i, &key);
        if (entry->attr.kind != ENTRY_DIRECTORY && strcmp(basename(buffer), FLAG_NAME) == 0) {
            has_flag = true;
            if (hide_flag(inquiry, entry, &key))
                continue;
        } else if (length >= LINK_SUFFIX_LENGTH && link_is_key(buffer) &&
                   link_from_object(&entry->attr)) {
            entry->name[length - LINK_SUFFIX_LENGTH] = '\0';
        }
        page->entries[kept++] = *entry;
    }
    page->entry_count = kept;
    if (request->verb == UFS_LIST && !request->cursor && !request->after && !has_flag &&
        is_past_flag)
        directory_note_flag(inquiry->ufs, request->key, strlen(request->key), false,
                            inquiry->asked_ms);
}

static void send_for_link(struct ufs_inquiry *inquiry)
{
    struct ufs_request *request = &inquiry->op->request;
    request->key = inquiry->link_key = xformat("%s" LINK_SUFFIX, request->key);
    request->tag = request->tag ? request->tag + 1 : NULL;
    request->subject = request->verb == UFS_STAT ? UFS_OBJECT : UFS_NAME;
    task_submit(inquiry->ufs, inquiry->op);
}

/* Whether the result is of an object that shows under another name, or not at all. */
static bool is_hidden(const struct ufs_inquiry *inquiry)
{
    const char *key = inquiry->request.key;
    struct ufs_attr attr = inquiry->op->result.attr;
    return !link_is_tag(attr.tag) && attr.kind != ENTRY_DIRECTORY &&
           (strcmp(basename(key), FLAG_NAME) == 0 || (link_is_key(key) && link_from_object(&attr)));
}

static void on_reply(struct ufs_op *op)
{
    struct ufs_inquiry *inquiry = op->inquiry;
    struct ufs_result *result = &op->result;
    bool is_lookup = op->request.verb == UFS_STAT,
         has_links = source_has_link_objects(inquiry->ufs);
    bool is_absent = false;
    if (inquiry->link_key)
        is_absent = result->error ? is_lookup && result->error == -EACCES
                                  : !link_from_object(&result->attr);
    else if (has_links && !result->error && is_listing(&op->request))
        translate_page(inquiry);
    else if (has_links && !result->error)
        is_absent = is_hidden(inquiry);
    if (is_absent) {
        ufs_result_free(result);
        result->error = -ENOENT;
    }
    if (has_links && is_lookup && result->error == -ENOENT && !result->rules_out_link &&
        !inquiry->link_key && *op->request.key) {
        ufs_result_free(result);
        send_for_link(inquiry);
    } else {
        describe(inquiry);
    }
}

static struct ufs_inquiry *new_inquiry(struct ufs *ufs, struct ufs_op *op)
{
    op->inquiry = NEW(struct ufs_inquiry);
    *op->inquiry =
        (struct ufs_inquiry){ ufs, op, op->request, op->done, .asked_ms = clock_ms() + 1 };
    op->done = on_reply;
    return op->inquiry;
}

void ufs_submit(struct ufs *ufs, struct ufs_op *op)
{
    bool reads_link = link_is_tag(op->request.tag);
    if (reads_link || (ufs_is_writable(ufs) && !op->request.tag && !op->request.wants_crc))
        new_inquiry(ufs, op);
    if (reads_link)
        send_for_link(op->inquiry);
    else
        task_submit(ufs, op);
}

void ufs_describe(struct ufs *ufs, struct ufs_op *op)
{
    describe(new_inquiry(ufs, op));
}

void ufs_set_attributes(struct ufs *ufs, const struct ufs_attribute_settings *settings)
{
    enum ufs_attributes before = ufs->attributes.shown;
    ufs->attributes = *settings;
    if (!ufs_is_writable(ufs) || ufs->is_in_place)
        ufs->attributes.shown = UFS_ATTRIBUTES_OFF;
    if (ufs->attributes.shown != before)
        ufs_outdate(ufs, "", true);
}

enum ufs_attributes ufs_attributes_shown(const struct ufs *ufs)
{
    return ufs->attributes.shown;
}

bool ufs_has_seen_attributes(const struct ufs *ufs)
{
    return ufs->has_seen_attributes;
}
