/* daemon/node/half.h: one index of a dataset, with its volume, loads and prefetch; see struct
 * dataset_half. Its life follows that of the dataset (dataset.h). */
#pragma once

#include "daemon/node/context.h"
#include "daemon/vfs/vfs.h"

struct half {
    union {
        struct dataset_half;
        struct dataset_half parts;
    };
    uint64_t id;
    char *directory, *index_path;
    struct volume *volume; /* the dataset opens it */
    bool has_index;
};

void half_create(struct half *half, const struct node_context *node, uint64_t id, struct ufs *ufs,
                 const char *name);
int half_set_access(struct half *half, const struct access_scope *access, struct error_text *why);
int half_open_index(struct half *half, struct error_text *why); /* does nothing the second time */
void half_configure(struct half *half, const struct metadata_settings *settings, bool prefetches);
void half_tick(struct half *half, bool may_prune);

/* Erases the bytes and the real copies of what its index has found to be closed. */
void half_withdraw(struct half *half);

void half_quiesce(struct half *half); /* after metadata_stop and ufs_close */
bool half_is_idle(const struct half *half);
void half_close(struct half *half, bool keeps_cache);
