/* A lookup is one listing of the keys that start with the name, since that shows both the object
 * and the directory. If that page is too full to tell, it lists below the name, and then asks for
 * the object itself.
 *
 * A grant on "a/b/" and below does not cover a listing of the name "a/b". If that is denied, the
 * lookup asks for the object, and then lists below the name. The top of a grant is a directory even
 * while it is empty, as the top of a source is. */
#include "ufs/backends/cloud/read.h"

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/core/link.h"
#include "ufs/spill.h"

enum { NAME_PAGE = 32, PAGES_MAX = 100, REREADS_MAX = 2 };

static const struct http_step list_name, list_below;
static void look_for_directory(struct http_op *op);

static const struct http_step *missing_or_refused(struct http_op *op)
{
    if (!cloud_dialect_of(op)->is_missing(op))
        return http_op_refused(op);
    http_op_answer(op, -ENOENT);
    op->result->rules_out_link = cloud_op_of(op)->rules_out_link;
    return NULL;
}

static void build_read(struct http_op *op)
{
    cloud_dialect_of(op)->read.build(op);
}

static const struct http_step *handle_read(struct http_op *op)
{
    if (op->http.status == 416) { /* the range starts at or after the end, as in an empty object */
        look_for_directory(op);
        return &cloud_stat;
    }
    if (op->http.status == 412 && op->request->tag)
        return http_op_answer(op, -ESTALE);
    return op->succeeded ? cloud_dialect_of(op)->read.handle(op) : missing_or_refused(op);
}

static const struct http_step read_range = { build_read, handle_read };

static void build_stat(struct http_op *op)
{
    cloud_dialect_of(op)->stat.build(op);
}

static const struct http_step *handle_stat(struct http_op *op)
{
    const struct ufs_request *request = op->request;
    const struct ufs_attr *attr = &op->result->attr;
    if (!op->succeeded && cloud_op_of(op)->is_name_denied) {
        cloud_op_of(op)->is_object_missing = cloud_dialect_of(op)->is_missing(op);
        if (cloud_op_of(op)->is_object_missing || op->http.status == 403)
            return &list_below;
    }
    if (!op->succeeded)
        return missing_or_refused(op);
    cloud_dialect_of(op)->stat.handle(op);
    if (op->result->error || request->verb == UFS_STAT)
        return NULL;
    if (attr->kind == ENTRY_DIRECTORY)
        return http_op_answer(op, request->tag ? -ESTALE : -ENOENT);
    if (request->tag && strcmp(request->tag, attr->tag) != 0)
        return http_op_answer(op, -ESTALE);
    if (request->verb != UFS_READ || attr->size <= request->offset)
        return NULL;
    /* The object has grown since the range was refused. */
    return ++op->index <= REREADS_MAX ? &read_range
                                      : http_op_unusable(op, "it refuses a range that exists");
}

const struct http_step cloud_stat = { build_stat, handle_stat };

static void list_from(struct http_op *op, const char *suffix, unsigned page_size,
                      const char *cursor)
{
    struct cloud_op *listing = cloud_op_of(op);
    snprintf(listing->listed, sizeof listing->listed, "%s%s", op->key, suffix);
    op->http.body_limit = CLOUD_LISTING_SIZE_MAX;
    cloud_dialect_of(op)->build_listing(op, listing->listed, op->request->verb == UFS_LIST_FLAT,
                                        page_size, cursor);
}

void cloud_build_listing(struct http_op *op, const char *suffix, unsigned page_size)
{
    list_from(op, suffix, page_size, op->cursor);
}

bool cloud_parse_listing(struct http_op *op)
{
    const char *prefix = cloud_op_of(op)->listed;
    if (op->succeeded)
        http_op_unusable(op, cloud_dialect_of(op)->parse_listing(op->http.body, op->http.size,
                                                                 prefix, op->result));
    else
        http_op_refused(op);
    return !op->result->error;
}

/* After too many pages this fails the attempt, because no answer would be safe. */
static const struct http_step *next_page(struct http_op *op)
{
    if (++op->index > PAGES_MAX)
        return http_op_unusable(op, "page after page of the listing is empty");
    free(op->cursor);
    op->cursor = xstrdup(op->result->cursor);
    return op->step;
}

static bool is_denied(struct http_op *op)
{
    const struct cloud_dialect *dialect = cloud_dialect_of(op);
    return dialect->is_denied ? dialect->is_denied(op) : op->http.status == 403;
}

/* In a listing of "dir/", the marker object has an empty name. So has the prefix "dir//", which is
 * a directory with no time. */
static bool is_marker(const struct ufs_entry *entry)
{
    return !entry->name[0] && (entry->attr.kind != ENTRY_DIRECTORY || entry->attr.mtime_ns);
}

static const struct http_step *give_directory(struct http_op *op, int64_t mtime_ns)
{
    return http_op_give(op, (struct ufs_attr){ .kind = ENTRY_DIRECTORY, .mtime_ns = mtime_ns });
}

static const struct http_step *confirm_directories(struct http_op *op)
{
    const struct cloud_dialect *dialect = cloud_dialect_of(op);
    return dialect->confirm_directories ? dialect->confirm_directories(op) : NULL;
}

static const struct http_step *give_listed(struct http_op *op, struct ufs_attr attr)
{
    http_op_give(op, attr);
    return attr.kind == ENTRY_DIRECTORY ? confirm_directories(op) : NULL;
}

static void build_below(struct http_op *op)
{
    cloud_build_listing(op, "/", 1);
}

/* Deleted versions leave empty pages, so only a key proves that the name is a directory. */
static const struct http_step *handle_below(struct http_op *op)
{
    struct cloud_op *lookup = cloud_op_of(op);
    if (is_denied(op) && !lookup->is_name_denied)
        return &cloud_stat;
    if (is_denied(op) && lookup->is_object_missing)
        return http_op_answer(op, -ENOENT);
    if (!cloud_parse_listing(op))
        return NULL;
    const struct ufs_entry *first = op->result->entries;
    if (op->result->entry_count > 0) {
        bool is_proven =
            is_marker(first) || first->attr.kind != ENTRY_DIRECTORY || lookup->is_name_denied;
        give_directory(op, is_marker(first) ? first->attr.mtime_ns : 0);
        return is_proven ? NULL : confirm_directories(op);
    }
    if (op->result->cursor)
        return next_page(op);
    if (!lookup->is_name_denied)
        return &cloud_stat;
    /* The name is asked for again, so that a denial which has passed makes no directory. */
    lookup->is_empty_below = true;
    free(op->cursor);
    op->cursor = NULL;
    return &list_name;
}

static const struct http_step list_below = { build_below, handle_below };

void cloud_build_name_listing(struct http_op *op)
{
    cloud_build_listing(op, "", op->cursor ? 0 : NAME_PAGE);
}

/* A directory wins over a file, and a folder's blob, which has a time, wins over its prefix. */
static const struct ufs_attr *find_name(const struct ufs_result *page)
{
    const struct ufs_attr *found = NULL;
    for (size_t i = 0; i < page->entry_count; i++)
        if (!page->entries[i].name[0] &&
            (!found || found->kind != ENTRY_DIRECTORY ||
             (page->entries[i].attr.kind == ENTRY_DIRECTORY && !found->mtime_ns)))
            found = &page->entries[i].attr;
    return found;
}

static bool is_past_link(const struct ufs_result *page)
{
    bool is_past = false;
    for (size_t i = 0; i < page->entry_count; i++) {
        int order = strcmp(page->entries[i].name, LINK_SUFFIX);
        if (order == 0)
            return false;
        is_past |= order > 0;
    }
    return is_past;
}

bool cloud_may_be_directory(const struct http_op *op)
{
    const struct ufs_attr *found = find_name(op->result);
    return op->result->cursor || (found && found->kind == ENTRY_DIRECTORY);
}

/* The object of a link has the name as the start of its key, so the same page shows it. */
static const struct http_step *give_link_or_nothing(struct http_op *op)
{
    for (size_t i = 0; i < op->result->entry_count; i++) {
        struct ufs_entry *entry = &op->result->entries[i];
        if (strcmp(entry->name, LINK_SUFFIX) == 0 && link_from_object(&entry->attr))
            return http_op_give(op, entry->attr);
    }
    http_op_answer(op, -ENOENT);
    op->result->rules_out_link = true;
    return NULL;
}

static const struct http_step *handle_name(struct http_op *op)
{
    if ((cloud_op_of(op)->is_name_denied = is_denied(op)))
        return cloud_op_of(op)->is_empty_below ? give_directory(op, 0) : &cloud_stat;
    if (!cloud_parse_listing(op))
        return NULL;
    const struct ufs_attr *found = find_name(op->result);
    if (op->result->cursor && !(found && found->kind == ENTRY_DIRECTORY)) {
        cloud_op_of(op)->rules_out_link = is_past_link(op->result);
        return &list_below;
    }
    return found ? give_listed(op, *found) : give_link_or_nothing(op);
}

static const struct http_step list_name = { cloud_build_name_listing, handle_name };

/* An empty folder shows only in a listing of its own name, and the top of a grant only in the
 * denial of that. Pages come in the order of their keys, so the search ends at a key that sorts
 * after the folder's. */
static const struct http_step *handle_empty_folder(struct http_op *op)
{
    if (is_denied(op))
        return give_directory(op, 0);
    if (!cloud_parse_listing(op))
        return NULL;
    if (!cloud_dialect_of(op)->has_folders)
        return http_op_answer(op, 0);
    const struct ufs_attr *found = find_name(op->result);
    if (found && found->kind == ENTRY_DIRECTORY)
        return give_directory(op, found->mtime_ns);
    bool may_follow = op->result->cursor != NULL;
    for (size_t i = 0; i < op->result->entry_count; i++)
        may_follow &= (unsigned char)op->result->entries[i].name[0] <= '/';
    return may_follow ? next_page(op) : http_op_answer(op, 0);
}

const struct http_step *cloud_after_finding_nothing(struct http_op *op)
{
    static const struct http_step empty_folder = { cloud_build_name_listing, handle_empty_folder };
    const struct ufs_request *request = op->request;
    if (request->verb == UFS_STAT)
        return &cloud_stat;
    return *request->key && !request->cursor && !request->after &&
                   !cloud_of(op)->lists_only_directories
               ? &empty_folder
               : NULL;
}

static void build_page(struct http_op *op)
{
    const struct ufs_request *request = op->request;
    list_from(op, *request->key && request->verb == UFS_LIST ? "/" : "", 0, request->cursor);
    if (request->after)
        http_op_add_parameter(op, cloud_dialect_of(op)->after_parameter,
                              PATH_OF("%s%s", cloud_op_of(op)->listed, request->after));
}

static int by_name_latest_directory_first(const void *left, const void *right)
{
    const struct ufs_entry *a = left, *b = right;
    return strcmp(a->name, b->name)
               ?: (b->attr.kind == ENTRY_DIRECTORY) - (a->attr.kind == ENTRY_DIRECTORY)
               ?: (a->attr.mtime_ns < b->attr.mtime_ns) - (a->attr.mtime_ns > b->attr.mtime_ns);
}

/* A folder that has a blob and contents is listed twice, and only the blob has the time. */
static void share_folder_times(struct ufs_result *page)
{
    bool has_times = false;
    for (size_t i = 0; i < page->entry_count; i++)
        has_times |=
            page->entries[i].attr.kind == ENTRY_DIRECTORY && page->entries[i].attr.mtime_ns;
    if (!has_times)
        return;
    qsort(page->entries, page->entry_count, sizeof *page->entries, by_name_latest_directory_first);
    for (struct ufs_entry *entry = page->entries + 1; entry < page->entries + page->entry_count;
         entry++)
        if (entry->attr.kind == ENTRY_DIRECTORY && strcmp(entry->name, entry[-1].name) == 0)
            entry->attr.mtime_ns = entry[-1].attr.mtime_ns;
}

void cloud_hide_parts(const char *prefix, struct ufs_result *page)
{
    bool ends_in_name = *basename(prefix) != '\0';
    size_t kept = 0;
    for (struct ufs_entry *entry = page->entries; entry < page->entries + page->entry_count;
         entry++) {
        if (entry->attr.kind != ENTRY_DIRECTORY &&
            ufs_is_part_key(ends_in_name ? PATH_OF("%s%s", prefix, entry->name) : entry->name))
            free(entry->name);
        else
            page->entries[kept++] = *entry;
    }
    page->entry_count = kept;
}

/* A lookup does not hide parts, since it would have to page through thousands of them. */
static const struct http_step *handle_page(struct http_op *op)
{
    struct ufs_result *page = op->result;
    if (!cloud_parse_listing(op))
        return NULL;
    if (cloud_dialect_of(op)->hides_parts)
        cloud_hide_parts(cloud_op_of(op)->listed, page);
    if (op->request->verb == UFS_LIST_FLAT)
        return NULL;
    if (page->entry_count == 0 && !page->cursor)
        return cloud_after_finding_nothing(op);

    page->attr.kind = attr_kind(page->entry_count > 0);
    for (size_t i = 0; i < page->entry_count; i++)
        if (is_marker(&page->entries[i])) {
            page->attr.mtime_ns = page->entries[i].attr.mtime_ns;
            free(page->entries[i].name);
            page->entries[i] = page->entries[--page->entry_count];
            break;
        }
    share_folder_times(page);
    return confirm_directories(op);
}

static void build_beside(struct http_op *op)
{
    op->key = op->key ?: xstrdup(op->parent->key);
    build_below(op);
}

/* A lookup settles what this cannot. Where listing is refused, it could see no directory either. */
static const struct http_step *handle_beside(struct http_op *op)
{
    cloud_op_of(op->parent)->has_listed_below = op->succeeded;
    cloud_op_of(op->parent)->may_be_hidden =
        op->succeeded ? !cloud_parse_listing(op) || op->result->entry_count || op->result->cursor
                      : http_status_may_pass(op->http.status);
    return NULL;
}

static void finish_opening(struct http_op *op)
{
    if (!op->result->error && cloud_op_of(op)->may_be_hidden)
        http_op_answer(op, -ENOENT);
    op->result->rules_out_directory = !op->result->error && cloud_op_of(op)->has_listed_below;
    ufs_attempt_finish(op->attempt);
}

/* A directory hides an object of its name, so an open lists below the name while it reads. */
static void look_for_directory(struct http_op *op)
{
    static const struct http_step beside = { build_beside, handle_beside };
    if (!op->request->opens || op->done)
        return;
    cloud_op_of(op)->may_be_hidden = true;
    op->done = finish_opening;
    http_op_spawn(op, &beside);
}

/* The files of a data set have numbers or extensions. A listing costs as much as a dozen reads, so
 * they get none unless they are empty, as the markers of some tools are. */
static bool is_named_like_data(const char *key)
{
    return strpbrk(basename(key), ".0123456789");
}

const struct http_step *cloud_first_read_step(struct http_op *op)
{
    static const struct http_step list_page = { build_page, handle_page };
    if (op->request->wants_crc || op->request->subject != UFS_NAME)
        return &cloud_stat;
    if (op->request->verb == UFS_READ && !is_named_like_data(op->key))
        look_for_directory(op);
    if (op->request->verb != UFS_STAT)
        return op->request->verb == UFS_READ ? &read_range : &list_page;
    return cloud_of(op)->lists_only_directories ? &list_below : &list_name;
}
