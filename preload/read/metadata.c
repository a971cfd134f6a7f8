#include "preload/read/metadata.h"

#include "preload/runtime/client.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/report.h"

enum { RETRY_SECONDS = 10, LISTING_TRIES = 8, JUST_NOW_MS = 5 };

bool metadata_daemon_is_silent(const struct mount *mount)
{
    return clock_wall() - mount->silent_at < RETRY_SECONDS;
}

static bool is_usable(struct mount *mount, uint32_t checked, uint32_t ttl, uint64_t renewal_token)
{
    uint32_t now = clock_wall();
    if (UNLIKELY(is_due(checked, now, mount->ttl)))
        counters_request_renewal(mount, renewal_token);
    return is_fresh(checked, now, ttl) || metadata_daemon_is_silent(mount);
}

/* Each field is stored by itself. Clearing the whole struct, or copying `attr` whole from where it
 * was just built, costs a tenth of a warm stat. */
static inline void set_found_plain(struct found *found, struct record *record)
{
    struct attr *attr = &found->entry.attr;
    *attr = (struct attr){ 0 };
    attr->size = record->size;
    attr->version = record->kind == ENTRY_DIRECTORY ? 0 : record->version;
    attr->mtime_ns = attr_time(record->mtime);
    attr->kind = record->kind;
    found->entry.kind = OVERLAY_NOTHING;
    found->record = record;
    found->fetched = false;
}

static inline bool has_stored(const struct record *record)
{
    return UNLIKELY(atomic_load_explicit(&record->flags, memory_order_acquire) & RECORD_HAS_ANY);
}

static void set_found(struct found *found, struct record *record)
{
    set_found_plain(found, record);
    if (has_stored(record))
        record_add_stored(record, &found->entry.attr);
}

static NOINLINE bool add_stored(const struct view *view, struct found *found)
{
    record_add_stored(found->record, &found->entry.attr);
    return index_is_live(&view->ix);
}

bool metadata_peek(const struct name *name, struct found *found)
{
    int err;
    struct view *view = view_of(name->mount, &err);
    struct record *record =
        view ? index_find(&view->ix, name->key, name->length, name->hash) : NULL;
    _Static_assert(ENTRY_LINK > ENTRY_ABSENT, "one comparison rules both out");
    if (!record || record->kind >= ENTRY_ABSENT ||
        !is_usable(name->mount, record->checked, name->mount->ttl, name->hash))
        return false;
    set_found_plain(found, record);
    counters_note_name(name);
    return has_stored(found->record) ? add_stored(view, found) : index_is_live(&view->ix);
}

int metadata_ask(const struct name *name, struct client_call *call)
{
    int err = (int)client_call(name, call);
    if (err == NO_DAEMON)
        name->mount->silent_at = clock_wall();
    return err;
}

static int find(const struct name *name, enum request_op op, uint32_t absence_ttl,
                struct found *found)
{
    *found = (struct found){ .entry.attr.kind = ENTRY_DIRECTORY };
    if (name->mount == &ancestors)
        return 0;
    int known = -EAGAIN;
    struct view *view = view_of(name->mount, &known);
    if (known == -EACCES)
        return known;
    if (name->length == 0) {
        struct record *root = view ? index_find(&view->ix, "", 0, 0) : NULL;
        if (root && has_stored(root))
            set_found(found, root);
        return 0;
    }
    if (view) {
        struct answer answer = index_resolve(&view->ix, name->key, name->length, name->hash);
        bool usable = false;
        if (answer.error == 0)
            set_found(found, answer.record);
        if (answer.error != -EAGAIN)
            usable = is_usable(name->mount, answer.checked,
                               answer.error ? absence_ttl : name->mount->ttl, name->hash);
        known = index_is_live(&view->ix) ? answer.error : -EAGAIN;
        counters_note_name(name);
        if (known != -EAGAIN && usable) {
            found->meets_no_link = answer.record->kind == ENTRY_DIRECTORY;
            return known;
        }
    }
    struct client_call call = { .request.op = op, .is_optional = known != -EAGAIN };
    int err = metadata_ask(name, &call);
    if (err < 0)
        return err == NO_DAEMON ? known : err;
    found->entry.attr = call.reply.entry;
    found->record = NULL;
    found->fetched = call.reply.flags & REPLY_FETCHED;
    return 0;
}

int metadata_find(const struct name *name, enum request_op op, struct found *found)
{
    return find(name, op, name->mount->listing_ttl, found);
}

int metadata_find_again(const struct name *name, struct found *found)
{
    return find(name, OP_LOOKUP, name->mount->ttl, found);
}

/* The directory whose time this thread last had to ask for. */
static __thread struct {
    uint64_t hash, at_ms;
} last_listed;

int64_t metadata_directory_time(const struct name *name)
{
    struct mount *mount = name->mount;
    /* The root's time is never asked for: every program starts there, and none sorts by it. */
    for (bool may_ask = name->length > 0;; may_ask = false) {
        int err;
        struct view *view = view_of(mount, &err);
        const struct record *record =
            view ? index_find(&view->ix, name->key, name->length, name->hash) : NULL;
        uint32_t now = clock_wall();
        may_ask &= record && !metadata_daemon_is_silent(mount);
        uint32_t time = directory_time(record, now, may_ask ? mount->ttl : TTL_NEVER);
        if (time || !may_ask)
            return time ? time : DIRECTORY_TIME;
        struct client_call call = { .request = { .op = OP_LOOKUP, .flags = REQUEST_DIRECTORY_TIME },
                                    .is_optional = true,
                                    .is_quiet = true };
        if (metadata_ask(name, &call) == 0) {
            last_listed.hash = name->hash ^ mount->id;
            last_listed.at_ms = clock_ms();
        }
    }
}

bool metadata_was_just_listed(const struct name *directory)
{
    return last_listed.hash == (directory->hash ^ directory->mount->id) &&
           clock_ms() - last_listed.at_ms <= JUST_NOW_MS;
}

int metadata_listing(const struct name *name, bool must_be_fresh, struct view **view,
                     const struct listing **listing)
{
    for (int tries = 0; tries < LISTING_TRIES; tries++, must_be_fresh = false) {
        int err = 0;
        *listing = NULL;
        if ((*view = view_of(name->mount, &err))) {
            const struct index *ix = &(*view)->ix;
            counters_note_name(name);
            *listing = index_listing(ix, index_find(ix, name->key, name->length, name->hash));
        } else if (err != -EAGAIN) {
            return err;
        }
        if (*listing && (!must_be_fresh || is_usable(name->mount, (*listing)->checked,
                                                     name->mount->listing_ttl, name->hash ^ 1)))
            return 0;
        err = metadata_ask(name,
                           &(struct client_call){ .request.op = OP_LIST, .is_optional = *listing });
        if (err < 0 && err != NO_DAEMON)
            return err;
    }
    report_failure(name, "cannot map the daemon's index; check that this process shares the "
                         "daemon's ACCEL_DIR and has address space left");
    return -EIO;
}
