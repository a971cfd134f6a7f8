/* daemon/node/table.h: writes the mount table (ipc/table.h). */
#pragma once

#include "daemon/store/posix_mount.h"

/* `dataset_ids` has an item for each mount of the policy. */
int table_publish(const char *run_dir, const struct policy *policy, const uint64_t dataset_ids[],
                  struct error_text *why);
void table_withdraw(const char *run_dir);
