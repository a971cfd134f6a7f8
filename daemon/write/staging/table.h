/* daemon/write/staging/table.h: the private state of staging/. */
#pragma once

#include "daemon/write/staging/staged_file.h"

/* What the next batch is to do to a file, and then what it found. */
struct file_request {
    unsigned actions, probes;
    int error;
    struct timespec times[2];
    int64_t mtime_ns; /* as the file system stored the one in `times` */
    struct stat st;
    struct probe probe;
};

struct file_entry {
    struct staged_file file;
    unsigned references;
    uint64_t charged_space, charged_dirty;
    bool is_listed_open, is_unsaved, has_request;
    struct file_request request;
    struct file_entry *prev_open, *next_open, *prev_request, *next_request, *next_unsaved;
    UT_hash_handle hh;
};

struct open_request {
    uint64_t file;
    int flags, *fd;
};

struct revocation {
    uint64_t file, grantee;
};

struct staging {
    struct file_entry *all, *open, *unsaved, *requests;
    struct open_request *opens;
    int *closes;
    struct revocation *revocations;
    size_t open_count, close_count, revocation_count;
    bool has_actions, is_creating;
};

static inline struct file_entry *entry_of(const struct staged_file *file)
{
    return CONTAINER_OF((struct staged_file *)file, struct file_entry, file);
}
