/* ipc/table.h: the mount table, which tells the library which paths are its business.
 * The daemon writes a whole new file, renames it into place and then marks the old one retired.
 * The first three fields keep their places in every version. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define TABLE_MAGIC UINT64_C(0x6c62746c65636361) /* "acceltbl" */

/* Covers everything that the library and the daemon share: this table, the index, the arenas, the
 * counter files, the messages and the overlay. */
enum { IPC_VERSION = 4 };

enum { MOUNTS_MAX = 256, MOUNT_PATH_MAX = 1024 };

#define TTL_NEVER UINT32_MAX

struct table_mount {
    uint64_t id;      /* of the path and the source, so it outlives the daemon */
    uint64_t dataset; /* names the index and the arenas, which several mounts may share */
    uint32_t timeout_ms;
    uint32_t metadata_ttl, listing_ttl; /* in seconds; the second is also for missing names */
    uint32_t uid, gid, file_mode;
    uint32_t has_manifest;           /* then only an index that is frozen is valid */
    uint32_t is_writable, publishes; /* it publishes if writes go to the source */
    uint32_t is_in_place;            /* it lies over its own source */
    uint32_t has_fuse;               /* the kernel has it mounted at `path` too */
    uint32_t is_shared, access_mode; /* see struct posix_mount */
    uint32_t has_attributes;         /* its source may store modes and owners */
    char path[MOUNT_PATH_MAX];
};

struct table {
    uint64_t magic;
    uint32_t version;
    _Atomic uint32_t retired;
    uint64_t count;
    struct table_mount mounts[];
};
