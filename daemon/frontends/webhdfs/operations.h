/* daemon/frontends/webhdfs/operations.h: the operations. Each gets a request that is authenticated
 * and has its key, and ends it with a reply. */
#pragma once

#include "daemon/frontends/control/control.h"
#include "daemon/frontends/webhdfs/exchange.h"
#include "ipc/control.h"

/* status.c. The first three also serve the directories above the mounts. */
exchange_step get_file_status, list_status, list_status_batch;

/* contents.c */
exchange_step open_file, create_file, append_to_file, truncate_file;

/* names.c */
exchange_step make_directory, rename_path;

/* tree.c */
exchange_step delete_path, get_content_summary;

/* attributes.c */
exchange_step check_access, set_permission, set_owner, set_times, set_replication, get_capacity,
    get_home_directory;

/* locations.c. The second is the form that clients before Hadoop 3.4 ask for. */
exchange_step get_file_block_locations, get_located_blocks;
void locations_start(struct control *control);

/* Like mkdir -p, for the first `length` bytes of the request's key. A failure ends the request. */
void make_directories_then(struct gateway_request *request, size_t length, mode_t mode,
                           exchange_step *next);

enum { FILE_MODE_DEFAULT = 0644, DIRECTORY_MODE_DEFAULT = 0755 }; /* as in HDFS */

/* What Hadoop is told, and so where Spark and Hive cut a file into tasks. */
static inline uint64_t hadoop_block_size(uint64_t file_size)
{
    uint64_t size = 128 * MiB;
    while (file_size / size >= CONTROL_SPANS_MAX)
        size *= 2;
    return size;
}
