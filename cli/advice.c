#include "cli/advice.h"

#include "base/text.h"
#include "cli/output.h"

enum { WAIT_MIN_US = 1000000, WAIT_MIN_PERCENT = 5 };

/* A job may use only a small part of a large mount, so it must also have moved that much. */
bool data_exceeds_cache(const json_t *mount, const json_t *job)
{
    uint64_t moved = MAX(get_number(job, "read_bytes"), get_number(mount, "origin_bytes"));
    uint64_t capacity = get_number(mount, "capacity_bytes");
    return capacity && get_number(job, "data_wait_us") &&
           MIN(get_number(mount, "total_bytes"), moved) > capacity;
}

/* Each of these returns NULL if the wait is as short as the source allows. */

static const char *for_data(const json_t *mount, const json_t *job)
{
    if (!get_flag(mount, "prefetch"))
        return "turn `prefetch` on again for it";
    if (data_exceeds_cache(mount, job))
        return "give the cache room for its data, with a larger disk under `cache.disks`";
    return "keep its data from one run to the next with a disk under `cache.disks`, and load it "
           "ahead of the job with `accel warm`";
}

static const char *for_names(const json_t *mount, const json_t *job UNUSED)
{
    return text_same(get_string(mount, "write"), "off")
               ? "save its listing with `accel ls --manifest`, and name that file as its `manifest`"
               : "set its `metadata_ttl`, if no other node adds files while the job runs";
}

static const char *for_writes(const json_t *mount, const json_t *job)
{
    if (get_number(mount, "failed_uploads"))
        return "mend what makes its uploads fail; `accel doctor` names the cause";
    if (text_same(get_string(mount, "write"), "through"))
        return "use `write: back`, unless other nodes must see each file as soon as it is closed";
    return get_number(mount, "room_wait_us") * 2 > get_number(job, "write_wait_us")
               ? "make the first disk under `cache.disks` larger, or save less often; saves waited "
                 "for earlier ones to upload"
               : NULL;
}

void advice_print(const json_t *status, uint64_t elapsed_ms)
{
    static const struct {
        const char *counter;
        const char *(*advise)(const json_t *mount, const json_t *job);
    } waits[] = { { "data_wait_us", for_data },
                  { "metadata_wait_us", for_names },
                  { "write_wait_us", for_writes } };
    uint64_t longest_us = MAX(WAIT_MIN_US, elapsed_ms * 1000 * WAIT_MIN_PERCENT / 100);
    const json_t *mount, *chosen = NULL;
    const char *advice = NULL;
    size_t i;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        const json_t *job = json_array_get(json_object_get(mount, "jobs"), 0);
        for (size_t j = 0; j < ARRAY_LEN(waits); j++) {
            const char *each =
                get_number(job, waits[j].counter) > longest_us ? waits[j].advise(mount, job) : NULL;
            if (!each)
                continue;
            longest_us = get_number(job, waits[j].counter);
            chosen = mount;
            advice = each;
        }
    }
    if (advice)
        log_info("what would help most, on %s: %s", SHOW_FIELD(chosen, "path"), advice);
}
