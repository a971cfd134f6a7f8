/* cli/run_dirs.h: the private run directories that `accel run` makes for daemons of its own.
 * Whoever uses one holds a shared lock on it, so one that nobody has locked is left from a job that
 * was killed. Only this user's directories are ever looked at. */
#pragma once

#include <stdbool.h>

#include "base/log.h"

/* Makes one, locks it until this process and its forks end, and names it in the environment. It
 * first removes those of jobs that were killed. */
int run_dirs_make(struct error_text *why);

/* Also removes the disk tier that its daemon picked, but for writes that the source lacks. */
void run_dirs_remove(const char *run_dir);

/* If the environment names no run directory and the default one has no daemon, it names that of the
 * user's `accel run`. With several of those it lists them, and returns false. */
bool run_dirs_choose(void);
