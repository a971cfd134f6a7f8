/* daemon/metadata/closed.h: keeps what some users may not read out of a dataset that all of them
 * map.
 *
 * A closed file or directory keeps its own record, with RECORD_CLOSED. No block of such a file is
 * cached, and nothing below such a directory is recorded. Whoever asks for those gets INDEX_CLOSED.
 * A name's attributes, and those of the directories above it, come with the name from ufs, so each
 * is judged before it is recorded. Loop thread only. */
#pragma once

#include "daemon/metadata/metadata.h"

/* It is asked whenever a file or a directory other than the root is recorded, also if its `attr`
 * has nothing stored. The key has no NUL. It may read the index, and must not change it. */
typedef bool closed_rule(void *context, const char *key, size_t length, const struct attr *attr);

/* With no rule, nothing is closed. */
void metadata_set_closed_rule(struct metadata *metadata, closed_rule *rule, void *context);

/* Asks the rule again about a key, or with "" about every one, because its answer may have changed.
 * When this returns, the index has no address of a block and no name that has become closed. */
int metadata_reconsider(struct metadata *metadata, const char *key, struct error_text *why);
