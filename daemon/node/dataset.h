/* daemon/node/dataset.h: a source and its cache, which one or more mounts show.
 * Its life is dataset_create, dataset_open_volume, dataset_open_index, dataset_stop and, once it is
 * idle, dataset_close. The last two follow whichever of the others failed.
 *
 * Threading: the loop thread only.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/cluster/peer_group.h"
#include "daemon/node/context.h"
#include "daemon/node/pins.h"
#include "daemon/vfs/vfs.h"
#include "policy/rules.h"

struct dataset;

#define COUNTER_INDEX(name, help) SOURCE_COUNTER_##name,
enum { UFS_COUNTERS(COUNTER_INDEX) PEER_COUNTERS(COUNTER_INDEX) N_SOURCE_COUNTERS };

/* What a dataset knows of one of its mounts, which owns this. */
struct dataset_user {
    uint64_t mount_id;
    char *path;
    struct pins pins;
    uint64_t counts[N_SOURCE_COUNTERS]; /* its share; see dataset_charge_to */
    /* See vfs_closes. */
    bool (*closes)(const struct dataset_user *user, const char *key, size_t length,
                   bool is_directory);
    void (*changed)(struct dataset_user *user, const char *key); /* in the source */
    struct dataset_user *prev, *next;
};

enum ufs_attributes dataset_attributes(const struct policy_mount *config);

/* Whether two mounts may show one dataset. */
bool dataset_may_be_shared(const struct policy_mount *a, const struct policy_mount *b);

/* It is quick, and asks no source. `config` is that of any of its mounts. */
int dataset_create(const struct node_context *node, uint64_t id, const struct policy_mount *config,
                   struct dataset **out, struct error_text *why);

/* The mounts start between these two, since programs that find an index rely on the overlay. Each
 * does nothing the second time. */
int dataset_open_volume(struct dataset *dataset, struct error_text *why);
int dataset_open_index(struct dataset *dataset, struct error_text *why);

/* For a new policy. The first does all that can fail, and one of the other two follows. The times
 * in `settings` are the shortest of any of its mounts. */
int dataset_prepare(struct dataset *dataset, const struct policy_mount *config,
                    struct error_text *why);
void dataset_commit(struct dataset *dataset, const struct policy_mount *config,
                    const struct metadata_settings *settings);
void dataset_abort(struct dataset *dataset, const struct policy_mount *old);

void dataset_add_user(struct dataset *dataset, struct dataset_user *user);
void dataset_remove_user(struct dataset *dataset, struct dataset_user *user);

/* Traffic with the source and with other nodes counts for the mount that was used last, so that the
 * mounts' counters add up. This brings `counts` up to date, and with a `user` makes it that one. */
void dataset_charge_to(struct dataset *dataset, struct dataset_user *user);

/* Counts the mounts' counter files against the memory tier. `bytes` is a change. */
void dataset_charge_counter_files(struct dataset *dataset, int64_t bytes);

void dataset_tick(struct dataset *dataset);
void dataset_advance(struct dataset *dataset);       /* at each turn of the loop */
void dataset_reclassify(struct dataset *dataset);    /* see volume_reclassify */
void dataset_read_manifest(struct dataset *dataset); /* again, if it has one */

/* While it is held, its index is not pruned. It is not idle while it is held or has a user. */
void dataset_hold(struct dataset *dataset);
void dataset_release(struct dataset *dataset);

void dataset_stop(struct dataset *dataset);
bool dataset_is_idle(const struct dataset *dataset);

/* With `keeps_cache`, clients go on using the index, and the next daemon takes it over. */
void dataset_close(struct dataset *dataset, bool keeps_cache);

uint64_t dataset_epoch(const struct dataset *dataset); /* once its volume is open */
uint64_t dataset_id(const struct dataset *dataset);
const struct dataset_half *dataset_open_half(const struct dataset *dataset);
const struct dataset_half *dataset_closed_half(const struct dataset *dataset);

/* These three are of the open half. */
struct metadata *dataset_metadata(const struct dataset *dataset);
struct fetcher *dataset_fetcher(const struct dataset *dataset);
struct prefetcher *dataset_prefetcher(const struct dataset *dataset);

/* What the rules and the pins of one mount say about a key. */
struct rule_effect dataset_user_effect(const struct dataset_user *user, const struct policy *policy,
                                       const char *key);

/* The same over all of its mounts. */
enum pin_scope dataset_pin_scope(const struct dataset *dataset, const char *key);
bool dataset_may_have_pins(const struct dataset *dataset); /* if not, every key has PIN_NONE */
