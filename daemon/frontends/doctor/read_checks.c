/* daemon/frontends/doctor/read_checks.c: the checks that change nothing. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "daemon/frontends/doctor/checkup.h"
#include "ipc/arena.h"
#include "ufs/http/tally.h"

enum {
    PAGES_MAX = 3,
    DIRECTORIES_MAX = 16, /* that are listed in search of a sample */
    HEAD_SIZE = 64 << 10,
    LATENCY_READS = 9,
    READS_AT_ONCE = 16,
    THROUGHPUT_READS = 128,
    THROUGHPUT_MS = 3000,
};

struct search {
    struct checkup *checkup;
    struct sample *sample;
    unsigned directories;
};

static bool find_key(char key[PATH_MAX], const char *directory, const struct ufs_entry *entry)
{
    return path_name_is_valid(entry->name, strlen(entry->name)) &&
           snprintf(key, PATH_MAX, "%s%s%s", directory, *directory ? "/" : "", entry->name) <
               PATH_MAX;
}

/* Takes the largest file of the page. Until one fills a block, it looks in the directories too. A
 * directory that cannot be listed is passed over, since rights may differ within a source. */
static void find_sample(struct search *search, const char *directory, const struct ufs_result *page)
{
    struct sample *sample = search->sample, found;
    for (size_t i = 0; i < page->entry_count; i++) {
        const struct ufs_entry *entry = &page->entries[i];
        bool is_file = entry->attr.kind != ENTRY_DIRECTORY && entry->attr.kind != ENTRY_LINK;
        found.size = is_file ? entry->attr.size : 0;
        if (found.size > sample->size && find_key(found.key, directory, entry))
            *sample = found;
    }
    for (size_t i = 0; i < page->entry_count && sample->size < BLOCK_SIZE &&
                       search->directories < DIRECTORIES_MAX;
         i++) {
        if (page->entries[i].attr.kind != ENTRY_DIRECTORY ||
            !find_key(found.key, directory, &page->entries[i]))
            continue;
        search->directories++;
        struct ufs_result below =
            checkup_ask(search->checkup, (struct ufs_request){ UFS_LIST, .key = found.key });
        if (below.timed_out)
            checkup_succeeded(search->checkup, "list", found.key, &below);
        find_sample(search, found.key, &below);
        ufs_result_free(&below);
    }
}

int check_listing(struct checkup *checkup, struct sample *sample)
{
    struct search search = { .checkup = checkup, .sample = sample };
    char *cursor = NULL;
    size_t names = 0;
    int err = 0;
    for (unsigned pages = 0; pages < PAGES_MAX && !err && (cursor || !pages); pages++) {
        struct ufs_result page =
            checkup_ask(checkup, (struct ufs_request){ UFS_LIST, "", .cursor = cursor });
        if (page.error == -ENOENT) /* a directory that is not there yet holds nothing */
            page.error = 0;
        if (pages == 0 && checkup->ufs)
            checkup_report(checkup, NULL, page.error ? VERDICT_WARNING : VERDICT_OK, "credentials",
                           "%s%s", ufs_identity(checkup->ufs), page.error ? "; not confirmed" : "");
        if (!checkup_succeeded(checkup, "list", "", &page)) {
            err = page.error;
        } else if (cursor && text_same(cursor, page.cursor)) {
            report_failed(checkup, "list",
                          "the store gives the same page again and again, so no listing can end; "
                          "check it, and any proxy before it");
            err = -EIO;
        }
        names += page.entry_count;
        find_sample(&search, "", &page);
        free(cursor);
        cursor = xstrdup_or_null(page.cursor);
        ufs_result_free(&page);
    }
    if (!err && sample->key[0])
        report_passed(checkup, "list", "%s%zu %s at the top", cursor ? "over " : "", names,
                      names == 1 && !cursor ? "name" : "names");
    else if (!err)
        report_warned(checkup, "list", "%s; check the prefix. Only --write can check reads here",
                      names ? "no file with bytes in it was found" : "it is empty or missing");
    free(cursor);
    return err;
}

static struct ufs_result read_range(struct checkup *checkup, const struct sample *sample,
                                    const char *tag, uint64_t offset, uint64_t length)
{
    return checkup_ask(checkup,
                       (struct ufs_request){ UFS_READ, sample->key, offset, length, .tag = tag });
}

static void check_lookup(struct checkup *checkup, const struct sample *sample)
{
    char *absent = xformat("accel-doctor-%016" PRIx64, random_id());
    struct ufs_result seen =
        checkup_ask(checkup, (struct ufs_request){ UFS_STAT, .key = sample->key });
    if (checkup_succeeded(checkup, "lookup", sample->key, &seen)) {
        ufs_result_free(&seen);
        seen = checkup_ask(checkup, (struct ufs_request){ UFS_STAT, .key = absent });
        if (seen.error == -ENOENT)
            report_passed(checkup, "lookup", "a file is found, and a name that is missing is not");
        else if (checkup_succeeded(checkup, "lookup", absent, &seen))
            report_failed(checkup, "lookup",
                          "the store says that %s exists, which is a random name; make it answer "
                          "404 for what is missing",
                          absent);
    }
    ufs_result_free(&seen);
    free(absent);
}

/* Returns whether the store sends a range alone. `ignored` is the tally from before `head`. */
static bool check_range(struct checkup *checkup, const struct sample *sample,
                        const struct ufs_result *head, uint64_t ignored)
{
    uint64_t offset = head->size / 2, length = MAX(head->size / 4, 1);
    if (head->size == sample->size) /* a store may answer 200 to a range that is all of a file */
        ignored = http_tally.ranges_ignored;
    struct ufs_result part = read_range(checkup, sample, head->attr.tag, offset, length);
    bool is_honoured = false;
    if (!checkup_succeeded(checkup, "range", sample->key, &part))
        ;
    else if (part.size != length || memcmp(part.data, (char *)head->data + offset, length) != 0)
        report_failed(checkup, "range",
                      "two reads of one range of %s gave different bytes; check the store, and any "
                      "proxy before it",
                      sample->key);
    else if ((is_honoured = http_tally.ranges_ignored == ignored || length == head->size))
        report_passed(checkup, "range", "the store sends the range that is asked for");
    else
        report_warned(checkup, "range",
                      "the store ignores ranges, so a read fetches all of the file before it; turn "
                      "them on there, and in any proxy");
    ufs_result_free(&part);
    return is_honoured;
}

/* One digit differs, so that the tag keeps the form that its store expects. */
static struct ufs_attr other_version(struct ufs_attr attr)
{
    char *digit = strpbrk(attr.tag + strnlen(attr.tag, 2), "0123456789") ?: attr.tag;
    *digit = (char)(*digit > '0' && *digit <= '9' ? *digit - 1 : '1');
    return attr;
}

static void check_condition(struct checkup *checkup, const struct sample *sample,
                            const struct ufs_attr *attr)
{
    uint64_t refusals = http_tally.conditions_failed;
    struct ufs_result stale = read_range(checkup, sample, other_version(*attr).tag, 0, 1);
    if (stale.error == -ESTALE)
        report_passed(checkup, "versions", "%s",
                      http_tally.conditions_failed > refusals
                          ? "the store refuses a read of another version"
                          : "the store tests no condition on a read, so accel compares versions");
    else if (checkup_succeeded(checkup, "versions", sample->key, &stale))
        report_failed(checkup, "versions",
                      "a read of another version of %s succeeded, so a file that is replaced could "
                      "be read as a mix; mount only data that never changes",
                      sample->key);
    ufs_result_free(&stale);
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void check_latency(struct checkup *checkup, const struct sample *sample, const char *tag)
{
    uint64_t us[LATENCY_READS];
    for (size_t i = 0; i < LATENCY_READS; i++) {
        uint64_t began_ns = clock_ns();
        struct ufs_result byte = read_range(checkup, sample, tag, 0, 1);
        us[i] = (clock_ns() - began_ns) / 1000;
        bool succeeded = checkup_succeeded(checkup, "latency", sample->key, &byte);
        ufs_result_free(&byte);
        if (!succeeded)
            return;
    }
    qsort(us, LATENCY_READS, sizeof *us, by_value);
    uint64_t median = us[LATENCY_READS / 2];
    checkup_report(checkup, json_pack("{sI}", "latency_us", (json_int_t)median), VERDICT_OK,
                   "latency", "%.1f ms for one byte; the slowest of %d took %.1f ms",
                   (double)median / 1000, LATENCY_READS, (double)us[LATENCY_READS - 1] / 1000);
}

struct load {
    struct checkup *checkup;
    struct ufs_op ops[READS_AT_ONCE]; /* the `job` of each is its index */
    unsigned begun, pending;
    uint64_t blocks, bytes, ends_at;
    struct ufs_result failure;
};

static void read_next_block(struct load *load, struct ufs_op *op)
{
    op->request.offset = load->begun++ % load->blocks * BLOCK_SIZE;
    load->pending++;
    ufs_submit(load->checkup->ufs, op);
}

static void on_block(struct ufs_op *op)
{
    struct load *load = CONTAINER_OF(op - op->job, struct load, ops[0]);
    load->pending--;
    load->bytes += op->result.size;
    if (op->result.error && !load->failure.error)
        load->failure = op->result;
    else
        ufs_result_free(&op->result);
    if (!load->failure.error && load->begun < THROUGHPUT_READS && clock_ms() < load->ends_at)
        read_next_block(load, op);
}

static void check_throughput(struct checkup *checkup, const struct sample *sample, const char *tag,
                             uint64_t size)
{
    uint64_t began_ns = clock_ns(), length = MIN(size, BLOCK_SIZE);
    struct load load = { .checkup = checkup,
                         .blocks = size / length,
                         .ends_at = clock_ms() + THROUGHPUT_MS };
    for (unsigned i = 0; i < READS_AT_ONCE && !checkup->is_stopped; i++) {
        load.ops[i] = (struct ufs_op){ { UFS_READ, sample->key, .length = length, .tag = tag },
                                       .job = i,
                                       .done = on_block };
        read_next_block(&load, &load.ops[i]);
    }
    checkup_await(checkup, &load.pending);
    if (checkup_succeeded(checkup, "throughput", sample->key, &load.failure)) {
        struct unit_text rate;
        json_t *figure = checkup_rate(load.bytes, began_ns, &rate);
        checkup_report(checkup, figure, VERDICT_OK, "throughput",
                       "%s/s in %u reads of %s, %d at once%s", rate.text, load.begun,
                       SIZE_TEXT(length), READS_AT_ONCE,
                       length < BLOCK_SIZE ? "; a larger file would give more" : "");
    }
    ufs_result_free(&load.failure);
}

void check_reads(struct checkup *checkup, const struct sample *sample)
{
    check_lookup(checkup, sample);
    uint64_t length = MIN(sample->size, HEAD_SIZE), ignored = http_tally.ranges_ignored;
    struct ufs_result head = read_range(checkup, sample, NULL, 0, length);
    if (!checkup_succeeded(checkup, "read", sample->key, &head))
        ;
    else if (head.size != length || head.attr.size != sample->size)
        report_failed(checkup, "read",
                      "%s has %" PRIu64 " bytes in a listing and %" PRIu64 " when it is read; if "
                      "nothing is changing it, check the store and any proxy before it",
                      sample->key, sample->size, head.attr.size);
    else {
        report_passed(checkup, "read", "%s, of %s", sample->key, SIZE_TEXT(sample->size));
        bool has_ranges = check_range(checkup, sample, &head, ignored);
        check_condition(checkup, sample, &head.attr);
        check_latency(checkup, sample, head.attr.tag);
        check_throughput(checkup, sample, head.attr.tag,
                         has_ranges ? sample->size : MIN(sample->size, BLOCK_SIZE));
    }
    ufs_result_free(&head);
}
