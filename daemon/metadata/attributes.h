/* daemon/metadata/attributes.h: ties the stored attributes in the index to those that ufs shows.
 * Private to daemon/metadata. */
#pragma once

#include "daemon/metadata/state.h"

/* Tells ufs which to show, and lets it recall those that the index has. */
void attributes_configure(struct metadata *metadata);

/* Tells ufs where the index that was taken over has stored attributes. */
void attributes_announce(struct metadata *metadata);

/* Expires the names that were learnt while other attributes were shown, by this daemon or by an
 * earlier one. The index must be open. */
void attributes_review(struct metadata *metadata);
