/* daemon/node/report/notice.h: the line that tells a job of its uploads that fail. Loop thread
 * only. */
#pragma once

#include "daemon/node/mount.h"

/* Returns -EIO with that line, at most once a minute for a job, and otherwise 0. */
int notice_for_job(struct mount *mount, uint64_t job, const struct caller *reader,
                   struct error_text *why);
