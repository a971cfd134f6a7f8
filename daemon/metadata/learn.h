/* daemon/metadata/learn.h: adds what the source has said to the index. */
#pragma once

#include "daemon/metadata/state.h"

/* Turns a failure of index_writer_make_room into -EIO, with a reason for the user. */
int metadata_explain_room(const struct metadata *metadata, int err, struct error_text *why);

/* Like index_writer_make_room, with a reason for the user. */
int metadata_make_room(struct metadata *metadata, uint64_t records, uint64_t bytes,
                       struct error_text *why);

/* Records the target of a link, if the index still has that version of it. */
int metadata_learn_target(struct metadata *metadata, const char *key, uint64_t version,
                          const char *target, struct error_text *why);

/* Gives the metadata for closed names the record of this one, if it is closed. That one may have an
 * older answer, from before the name was closed or was made. */
void metadata_pass_on(struct metadata *metadata, const char *key, size_t length);

/* If anything has become closed, rebuilds the index without it and tells the owner. */
int metadata_finish_withdrawal(struct metadata *metadata);

/* Records that a key does not exist. That is kept only below a directory, since otherwise what is
 * above the key answers for it. */
int metadata_learn_absence(struct metadata *metadata, const char *key, uint32_t checked,
                           struct error_text *why);
