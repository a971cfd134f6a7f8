/* ufs/draft.h: sends the parts of a file while it is still being written. Nothing shows in the
 * source until a store (ufs/change.h) takes the draft over. The file may change in any way
 * meanwhile: that store uses a part only if the bytes that went out are the ones that it then
 * reads.
 *
 * Threading: the loop thread only, and nothing blocks.
 * Ownership: the descriptor must stay open, and the draft unfreed, until the draft is idle. What
 *            the source holds of it is the caller's to discard, with UFS_ABANDON.
 * Errors:    none is reported. After one the draft sends no more, and the store does the rest. */
#pragma once

#include "ufs/ufs.h"

struct ufs_draft;

/* The size of the largest file that a draft can serve; 0 if this source takes no drafts. */
uint64_t ufs_draft_size_max(struct ufs *ufs);

/* Begins an upload in parts, for a store with that key, id and `attributes`. `changed` runs after
 * each request. */
struct ufs_draft *ufs_draft_begin_with(struct ufs *ufs, const char *key, uint64_t id, int fd,
                                       const struct attr *attributes,
                                       void (*changed)(void *context), void *context);

/* A store may take it over only if this holds for its `attributes`. */
bool ufs_draft_has_attributes(const struct ufs_draft *draft, const struct attr *attributes);

/* Lets it send the whole parts within the first `size` bytes, so 0 pauses it. It leaves out the
 * first part, where programs patch their headers. */
void ufs_draft_allow(struct ufs_draft *draft, uint64_t size);

/* Whether a store of that size may take it over. This lasts while the draft is paused. */
bool ufs_draft_fits(const struct ufs_draft *draft, uint64_t size);

/* What must be abandoned: the upload with this name, unless it is NULL, and any that has no part
 * because the reply to a begin is lost or yet to come. A store that takes over leaves neither. */
const char *ufs_draft_session(const struct ufs_draft *draft);
bool ufs_draft_may_have_orphans(const struct ufs_draft *draft);

void ufs_draft_stop(struct ufs_draft *draft); /* it becomes idle soon, and stays so */
bool ufs_draft_is_idle(const struct ufs_draft *draft);
void ufs_draft_free(struct ufs_draft *draft); /* NULL is fine */
