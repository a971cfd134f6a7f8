/* daemon/write/overlay/lower.h: what lies below the overlay. That is the mount's dataset, or for
 * what is closed (ipc/posix.h) the dataset that only the daemon can read. Nothing here asks the
 * source, so it may be called between turns. */
#pragma once

#include "daemon/write/context.h"

struct metadata *lower_of_name(const struct writer *writer, const char *key);

/* For a file's bytes, or a directory's listing. */
struct fetcher *lower_of_contents(const struct writer *writer, const char *key);

struct answer lower_answer(const struct writer *writer, const char *key); /* never INDEX_CLOSED */
