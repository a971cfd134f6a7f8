/* daemon/metadata/closed.h: keeps what some users may not read out of a dataset that all of them
 * map.
 *
 * A closed file or directory keeps its own record, with RECORD_CLOSED. No block of such a file is
 * cached, and nothing below such a directory is recorded. Whoever asks for those gets INDEX_CLOSED,
 * and may turn to a second metadata, which has no rule and whose files only the daemon can read. A
 * name's attributes, and those of the directories above it, come with the name from ufs, so each is
 * judged before it is recorded. Loop thread only. */
#pragma once

#include "daemon/metadata/metadata.h"

/* With no rule, nothing is closed. */
void metadata_set_closed_rule(struct metadata *metadata, closed_rule *rule, void *context);

/* `withdrawn` gets the rule's context. It runs from metadata_reconsider or metadata_tick, once the
 * index has let go of bytes that have become closed and may still lie in the arenas. */
void metadata_on_withdrawn(struct metadata *metadata, void (*withdrawn)(void *context));

/* Says that more such bytes have reached an arena, or that removed records have such names. */
void metadata_note_withdrawal(struct metadata *metadata);

/* Invalidations, local updates, later manifests and the hook for changes then reach both. They have
 * the same source, and `closed` must be open for as long as it is linked. NULL unlinks it. */
void metadata_link_closed(struct metadata *metadata, struct metadata *closed);
struct metadata *metadata_closed(const struct metadata *metadata); /* or NULL */

/* Whether the key is closed or lies below a closed directory, as far as the index and the rule
 * know. It asks no source. */
bool metadata_is_closed(const struct metadata *metadata, const char *key);

/* Whether a record, which may be NULL, is of a file whose blocks belong in this one of the two. */
bool metadata_may_prefetch(const struct metadata *metadata, const char *key,
                           const struct record *file);

/* Asks the rule again about a key, or with "" about every one, because its answer may have changed.
 * When this returns, the index's file has no block's address and no name that has become closed. */
int metadata_reconsider(struct metadata *metadata, const char *key, struct error_text *why);
