/* daemon/frontends/s3/markers.h: the directories that a client has made with a PUT of "name/".
 * A mount does not tell them from those that exist only by the keys below them. They alone are
 * listed as objects while they hold something, and outlast their last file. The latest 65,536 are
 * remembered. Loop thread only. */
#pragma once

#include "daemon/node/mount.h"

void marker_note(const struct mount *mount, const char *key, bool exists);
bool marker_exists(const struct mount *mount, const char *key, size_t length);
