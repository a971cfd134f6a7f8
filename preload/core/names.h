/* preload/core/names.h: what a mount has, from the index while that is fresh, else from the
 * daemon. An expired answer is used if no daemon takes the question. */
#pragma once

#include "ipc/message.h"
#include "preload/core/view.h"

struct found {
    struct entry entry;
    struct record *record; /* a hint for data.h; may be NULL */
    bool fetched;          /* the answer waited for the file's first bytes */
};

/* True only for a name that exists and is fresh. The key need not be clean. */
bool names_peek(const struct name *name, struct found *found);

/* `op` is OP_LOOKUP or OP_OPEN. */
int names_find(const struct name *name, enum request_op op, struct found *found);

/* Trust what you read from the listing only if the view is still live afterwards. */
int names_listing(const struct name *name, bool must_be_fresh, struct view **view,
                  const struct listing **listing);
