/* No name is lost, whatever the store does with the start of a range. A range does not end where
 * the next was told to start, but only at a page which has the first key that a later range did
 * get, or at the end of the directory. So the chains join into one, from the first page to the
 * last.
 *
 * That relies on the store having one order. Every page is checked for it, and so are the pages
 * before the first split. At any sign of another order, and if a later range is refused, the first
 * range alone goes on to the end. */
#include "daemon/metadata/pager.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/metadata/split.h"

enum {
    EMPTY_PAGES_MAX = 10000,
    PAGES_BEFORE_RANGES = 8,
    PAGES_PER_SPLIT = 3,   /* a split wastes at most one request, so this bounds the waste */
    LATER_RANGES_MAX = 31, /* under way for a dataset, beyond each directory's first */
};

enum range_state {
    RANGE_ASKING,
    RANGE_HOLDING, /* it keeps its latest page until it is known whether that was its last */
    RANGE_ENDED,
};

/* A key here is a name and its ufs_key_suffix, since stores sort by that. */
struct range {
    struct pager *pager;
    struct query query;
    struct waiter turn;
    enum range_state state;
    char *start;                   /* NULL for the first range */
    char *first, *last;            /* the least and the greatest key so far, or NULL */
    char *cursor, *earlier_cursor; /* the second shows a cycle */
    uint64_t pages, empty_pages;
    struct range *prev, *next;
};

struct pager {
    struct metadata *metadata;
    const char *key;
    const struct pager_hooks *hooks;
    void *context;
    struct range *ranges; /* in the order of their starts */
    bool uses_ranges, is_hurried;
    uint64_t pages, pages_allowed, paused_at, splits;
    int error;
    char *why;
};

static bool is_first(const struct range *range)
{
    return range == range->pager->ranges;
}

static int compare_keys(const char *a, const char *a_suffix, const char *b, const char *b_suffix)
{
    for (; *a && *a == *b; a++)
        b++;
    if (!*a && *a_suffix)
        return compare_keys(a_suffix, "", b, b_suffix);
    if (!*b && *b_suffix)
        return compare_keys(a, a_suffix, b_suffix, "");
    return (unsigned char)*a - (unsigned char)*b;
}

static int compare_entries(const struct ufs_entry *a, const struct ufs_entry *b)
{
    return compare_keys(a->name, ufs_key_suffix(&a->attr), b->name, ufs_key_suffix(&b->attr));
}

static char *key_of(const struct ufs_entry *entry)
{
    return xformat("%s%s", entry->name, ufs_key_suffix(&entry->attr));
}

static bool page_has(const struct ufs_result *page, const char *key)
{
    for (const struct ufs_entry *entry = page->entries; entry < page->entries + page->entry_count;
         entry++)
        if (compare_keys(entry->name, ufs_key_suffix(&entry->attr), key, "") == 0)
            return true;
    return false;
}

static void fail(struct pager *pager, int error, const char *why)
{
    if (pager->error)
        return;
    pager->error = error;
    pager->why = xstrdup_or_null(why);
}

static void give_up_ranges(struct pager *pager)
{
    if (pager->uses_ranges && pager->ranges->state == RANGE_ENDED)
        pager->ranges->state = RANGE_HOLDING;
    pager->uses_ranges = false;
}

/* A page lists its files apart from its directories, so only its ends are compared. */
static void check_order(struct range *range, const struct ufs_result *page)
{
    const struct ufs_entry *least = page->entries, *greatest = least;
    for (size_t i = 1; i < page->entry_count; i++)
        if (compare_entries(&page->entries[i], greatest) > 0)
            greatest = &page->entries[i];
        else if (compare_entries(&page->entries[i], least) < 0)
            least = &page->entries[i];
    char *first = key_of(least);
    if (strcmp(first, range->last ?: range->start ?: "") < 0)
        give_up_ranges(range->pager);
    if (range->first)
        free(first);
    else
        range->first = first;
    free(range->last);
    range->last = key_of(greatest);
}

/* Returns what is wrong with the source's paging, or NULL. */
static const char *follow_cursor(struct range *range, const struct ufs_result *page)
{
    free(range->cursor);
    range->cursor = xstrdup_or_null(page->cursor);
    range->empty_pages = page->entry_count ? 0 : range->empty_pages + 1;
    range->pages++;
    if (!page->cursor)
        return NULL;
    if (text_same(range->earlier_cursor, page->cursor))
        return "its pages go round in a circle";
    if ((range->pages & (range->pages - 1)) == 0) {
        free(range->earlier_cursor);
        range->earlier_cursor = xstrdup(page->cursor);
    }
    return range->empty_pages > EMPTY_PAGES_MAX ? PAGES_DO_NOT_END : NULL;
}

static void take_page(struct range *range, const struct ufs_result *page)
{
    struct pager *pager = range->pager;
    struct error_text why;
    const char *problem = follow_cursor(range, page);
    bool is_final = page->timed_out || page->error == -ECANCELED;
    pager->pages++;
    if (!is_first(range) && (page->error || problem) && !is_final)
        give_up_ranges(pager);
    else if (page->error && page->error != -ENOENT)
        fail(pager, page->error, page->why);
    else if (problem)
        fail(pager, error_set(&why, -EIO, UNUSABLE_LISTING, problem), why.text);
    else if (!pager->hooks->take(pager->context, page, range->query.age, &why))
        fail(pager, -EIO, why.text);
    else if (pager->uses_ranges && page->entry_count > 0)
        check_order(range, page);
}

static void ask(struct range *range)
{
    struct ufs_op *op = &range->query.op;
    ufs_result_free(&op->result);
    op->request.cursor = range->cursor;
    op->request.after = range->cursor ? NULL : range->start;
    op->background = !range->pager->is_hurried;
    range->state = RANGE_ASKING;
    query_submit(range->pager->metadata, &range->query);
}

static void end(struct range *range)
{
    range->pager->metadata->later_range_count -= !is_first(range);
    ufs_result_free(&range->query.op.result);
    range->state = RANGE_ENDED;
}

static void on_page(struct ufs_op *op);

static struct range *new_range(struct pager *pager, char *start)
{
    struct range *range = NEW(struct range);
    range->pager = pager;
    range->query.op =
        (struct ufs_op){ .request = { .verb = UFS_LIST, .key = pager->key }, .done = on_page };
    range->start = start;
    range->state = RANGE_HOLDING;
    return range;
}

static void split(struct range *range)
{
    struct pager *pager = range->pager;
    if (!pager->uses_ranges || pager->pages_allowed < ALL_PAGES || pager->metadata->is_closing ||
        pager->pages < PAGES_BEFORE_RANGES + pager->splits * PAGES_PER_SPLIT ||
        pager->metadata->later_range_count >= LATER_RANGES_MAX)
        return;
    char *start =
        split_point(&range->query.op.result, range->last, range->next ? range->next->start : NULL);
    if (!start)
        return;
    struct range *upper = new_range(pager, start);
    DL_APPEND_ELEM(pager->ranges, range, upper);
    pager->splits++;
    pager->metadata->later_range_count++;
    ask(upper);
}

/* Whether a range that holds a page is to ask for the next, to go on holding, or to end. */
static enum range_state next_state(const struct range *range)
{
    const struct pager *pager = range->pager;
    if (!range->cursor || pager->error)
        return RANGE_ENDED;
    if (!pager->uses_ranges)
        return is_first(range) ? RANGE_ASKING : RANGE_ENDED;
    for (const struct range *later = range->next;
         later && range->last && strcmp(later->start, range->last) <= 0; later = later->next) {
        if (!later->first && later->state != RANGE_ENDED)
            return RANGE_HOLDING;
        if (later->first && page_has(&range->query.op.result, later->first))
            return RANGE_ENDED;
    }
    return RANGE_ASKING;
}

/* It goes backwards, since a range may be waiting for a later one. Returns whether any is left. */
static bool advance(struct pager *pager)
{
    bool goes_on = false;
    for (struct range *range = pager->ranges->prev;; range = range->prev) {
        enum range_state next = range->state == RANGE_HOLDING ? next_state(range) : RANGE_HOLDING;
        if (next == RANGE_ENDED) {
            end(range);
        } else if (next == RANGE_ASKING && pager->pages >= pager->pages_allowed &&
                   !pager->metadata->is_closing) {
            ufs_result_free(&range->query.op.result);
            pager->paused_at = clock_ms();
        } else if (next == RANGE_ASKING) {
            split(range);
            ask(range);
        }
        goes_on |= range->state != RANGE_ENDED;
        if (is_first(range))
            return goes_on;
    }
}

static void on_turn(struct waiter *turn, const struct outcome *outcome UNUSED)
{
    struct range *range = CONTAINER_OF(turn, struct range, turn);
    struct pager *pager = range->pager;
    range->state = RANGE_HOLDING;
    if (!pager->error && (pager->uses_ranges || is_first(range)))
        take_page(range, &range->query.op.result);
    if (advance(pager)) {
        pager->hooks->goes_on(pager->context);
        return;
    }
    char *why = pager->why;
    pager->why = NULL;
    pager->hooks->ended(pager->context, &(struct outcome){ pager->error, why });
    free(why);
}

static void on_page(struct ufs_op *op)
{
    struct range *range = CONTAINER_OF(op, struct range, query.op);
    range->turn.wake = on_turn;
    metadata_take_turn(range->pager->metadata, &range->turn);
}

/* Nodes share a page only if they ask for it alike, and where ranges start depends on timing. */
struct pager *pager_new(struct metadata *metadata, const char *key, const struct pager_hooks *hooks,
                        void *context)
{
    struct pager *pager = NEW(struct pager);
    *pager = (struct pager){ metadata, key, hooks, context,
                             .uses_ranges = ufs_lists_ranges(metadata->ufs) && !metadata->peers };
    struct range *first = new_range(pager, NULL);
    DL_APPEND(pager->ranges, first);
    return pager;
}

void pager_free(struct pager *pager)
{
    struct range *range, *next;
    DL_FOREACH_SAFE(pager->ranges, range, next) {
        free(range->start);
        free(range->first);
        free(range->last);
        free(range->cursor);
        free(range->earlier_cursor);
        free(range);
    }
    free(pager);
}

void pager_allow(struct pager *pager, uint32_t pages)
{
    bool is_at_rest = pager->pages_allowed == 0 || pager->paused_at;
    pager->pages_allowed += pages;
    pager->paused_at = 0;
    if (is_at_rest)
        ask(pager->ranges);
}

void pager_hurry(struct pager *pager)
{
    if (pager->is_hurried)
        return;
    pager->is_hurried = true;
    struct range *range;
    DL_FOREACH(pager->ranges, range)
        if (range->state == RANGE_ASKING)
            query_hurry(pager->metadata, &range->query);
}

uint64_t pager_paused_at(const struct pager *pager)
{
    return pager->paused_at;
}
