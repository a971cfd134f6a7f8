#include "preload/read/lookup.h"

#include "base/path.h"
#include "preload/read/closed.h"
#include "preload/read/permissions.h"
#include "preload/read/upper.h"
#include "preload/read/upper_filter.h"
#include "preload/runtime/client.h"

static int check_directories_above(const struct name *name)
{
    if (!name->length || !upper_may_be_unsearchable(name->mount) || sys(geteuid) == 0)
        return 0;
    SCRATCH_OR_RETURN(key, -ENOMEM);
    text_add(&key, name->key);
    int err;
    do {
        text_cut(&key, path_parent_length(key.data, key.length));
        struct name above = name_of(name->mount, key.data, key.length);
        struct found found;
        if ((err = upper_read(&above, &found.entry)) == 0 &&
            found.entry.attr.kind == ENTRY_DIRECTORY)
            err = permissions_check(&above, &found, X_OK);
    } while (err == 0 && key.length);
    return err;
}

static NOINLINE int look_up_with_overlay(const struct name *name, enum request_op op,
                                         struct found *found)
{
    /* After a reboot the upper tree cannot be trusted until a daemon has recovered it. */
    int err = 0;
    if (!view_of(name->mount, &err) && err == -EAGAIN)
        err = client_wait_for_daemon(name->mount);
    struct overlay_entry entry;
    found->meets_no_link = false;
    if (err < 0 || (err = check_directories_above(name)) < 0 ||
        (err = upper_read(name, &entry)) < 0)
        return err;
    unsigned waits = thread.waits;
    int index_error = overlay_needs_index(&entry) ? metadata_find(name, op, found) : 0;
    /* Other processes may have written much during a wait. */
    if (thread.waits != waits && (err = upper_read(name, &entry)) < 0)
        return err;
    bool is_from_index = overlay_needs_index(&entry);
    err = overlay_merge(&entry, index_error, &found->entry.attr);
    found->entry = entry;
    if (!is_from_index) {
        found->record = NULL;
        found->fetched = false;
    }
    if (is_from_index && err == -ENOTDIR && name->length && (err = lookup_parent(name)) == 0)
        return -ENOENT;
    return err;
}

static inline int look_up_shared(const struct name *name, enum request_op op, struct found *found)
{
    if (!name->mount->is_writable)
        return metadata_find(name, op, found);
    enum upper_answer upper = upper_ask_filter(name);
    /* The first peek spares a missing name the extra call. Only one after that call counts. */
    if (upper == UPPER_MAY_GAIN && metadata_peek(name, found) && upper_surely_lacks(name))
        upper = UPPER_LACKS;
    return upper == UPPER_LACKS && metadata_peek(name, found)
               ? 0
               : look_up_with_overlay(name, op, found);
}

int lookup(const struct name *name, enum request_op op, struct found *found)
{
    int err = look_up_shared(name, op, found);
    return UNLIKELY(err == ERROR_CLOSED) ? closed_stat(name, 0, found, NULL) : err;
}

bool lookup_is_plain_directory(const struct name *name)
{
    struct found found;
    return (!name->mount->is_writable || upper_ask_filter(name) != UPPER_MAY_HAVE) &&
           metadata_peek(name, &found) && found.entry.attr.kind == ENTRY_DIRECTORY;
}

int lookup_parent(const struct name *name)
{
    SCRATCH_OR_RETURN(key, -ENOMEM);
    text_add_bytes(&key, name->key, path_parent_length(name->key, name->length));
    struct name parent = name_of(name->mount, key.data, key.length);
    struct found found;
    int err = lookup(&parent, OP_LOOKUP, &found);
    return err == 0 && found.entry.attr.kind != ENTRY_DIRECTORY ? -ENOTDIR : err;
}
