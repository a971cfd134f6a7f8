/* daemon/store/wipe.h: carries out volume_wipe. A block that leaves an extent leaves its bytes
 * there until the place is used again, and whoever can open the arena could read them. */
#pragma once

#include "daemon/store/extent.h"

void wipe_advance(struct volume *volume); /* at each tick */
