/* daemon/metadata/metadata.h: keeps a dataset's index in step with its source.
 *
 * Callers read the index directly, and ask here for what it lacks. Requests about one key share one
 * request to the source. A waiter is woken when the index has the answer, and then looks again; it
 * may be NULL, for background work. revalidate.h does those steps for a caller that needs a fresh
 * answer, and the other headers here each add one service.
 *
 * Threading: the loop thread only.
 * Ownership: any call that adds to the index may move it. No pointer into the index may be kept
 *            over such a call, or over a return to the loop. */
#pragma once

#include "base/waiter.h"
#include "daemon/metadata/query.h"
#include "daemon/metadata/records.h"
#include "daemon/store/store.h"

struct metadata;

struct metadata_config {
    uv_loop_t *loop;
    struct ufs *ufs;  /* the caller closes it, after metadata_stop */
    const char *name; /* the path of a mount, for the log; it is copied */
};

/* What a reload may change. The times are in seconds. */
struct metadata_settings {
    uint32_t ttl;
    uint32_t listing_ttl; /* also for missing names */
    bool lists_ahead;
    enum ufs_attributes attributes;
};

/* Call these in the order new, configure, open, stop and, once it is idle, close and free. If
 * metadata_open fails or is never called, leave out metadata_close. */
struct metadata *metadata_new(const struct metadata_config *config);
void metadata_configure(struct metadata *metadata, const struct metadata_settings *settings);

/* Takes over the index that an earlier daemon left. The caller keeps `index_path` alive. */
int metadata_open(struct metadata *metadata, const char *index_path, struct volume *volume,
                  struct error_text *why);
void metadata_tick(struct metadata *metadata); /* a few times a second */
void metadata_stop(struct metadata *metadata);
bool metadata_is_idle(const struct metadata *metadata);

/* With `keep`, the index is saved and clients go on using it. Otherwise it is retired. */
void metadata_close(struct metadata *metadata, bool keep);
void metadata_free(struct metadata *metadata);

/* `changed` hears of each name that appears, goes, changes or is invalidated where the index had an
 * answer. It runs in the middle of a change, so it must not use the index. It may be NULL. */
void metadata_on_change(struct metadata *metadata, key_visitor *changed, void *context);

/* Sends later listings through `relay`, so that other nodes may answer them. */
void metadata_set_peers(struct metadata *metadata, struct peer_group *peers,
                        const struct relay *relay);

uv_loop_t *metadata_loop(const struct metadata *metadata);
struct ufs *metadata_ufs(const struct metadata *metadata);
struct peer_group *metadata_peers(const struct metadata *metadata); /* NULL outside a cluster */
struct volume *metadata_volume(const struct metadata *metadata);    /* NULL until it is open */
const char *metadata_name(const struct metadata *metadata);
uint32_t metadata_ttl(const struct metadata *metadata);

/* After metadata_stop, nothing more may be asked of the source. */
bool metadata_is_closing(const struct metadata *metadata);

/* With a manifest, the source is never asked about names. It is ready once that has been loaded. */
bool metadata_has_manifest(const struct metadata *metadata);
bool metadata_is_ready(const struct metadata *metadata);

/* The `header` of the index is NULL until metadata_open. */
const struct index *metadata_index(const struct metadata *metadata);

/* What the index has for a key, whatever its age. */
struct record *metadata_find(const struct metadata *metadata, const char *key, size_t length);
struct answer metadata_answer(const struct metadata *metadata, const char *key);

/* Visits every live record but the root, in no order. The visitor must not add any. */
void metadata_each(const struct metadata *metadata, record_visitor *visit, void *context);

struct metadata_usage {
    uint64_t file_count, file_bytes, unlisted_directories;
};
struct metadata_usage metadata_usage(const struct metadata *metadata);

/* Takes one step towards a fresh answer for the key, by the cheapest means. */
void metadata_refresh(struct metadata *metadata, const char *key, struct waiter *waiter);

/* Asks the source about this key alone. */
void metadata_look_up(struct metadata *metadata, const char *key, struct waiter *waiter);

/* Lists a directory that the index has. */
void metadata_list(struct metadata *metadata, const char *key, struct waiter *waiter);

/* Like those two, but a request that is already under way is too old to count. */
void metadata_look_up_anew(struct metadata *metadata, const char *key, struct waiter *waiter);
void metadata_list_anew(struct metadata *metadata, const char *key, struct waiter *waiter);

/* For prefetch: lists the directory that is the key's first `length` bytes, either together with
 * its siblings or for at most `pages` more pages. */
void metadata_prefetch_listing(struct metadata *metadata, const char *key, size_t length,
                               uint32_t pages);

/* Renews, in the background, what a client says is in use and about to expire (ipc/counters.h). */
void metadata_renew(struct metadata *metadata, uint64_t token);

/* Records that a key exists, and so every directory above it, down to one that is closed. */
int metadata_learn(struct metadata *metadata, const char *key, const struct ufs_attr *attr,
                   uint32_t checked, uint8_t flags, struct error_text *why);

/* Gives a block or a piece its slot. Returns the file's record, which may have moved. It is NULL if
 * the index has no room, or the piece's whole block is cached. */
struct record *metadata_add_block_slot(struct metadata *metadata, const char *key, uint64_t block);

/* Notes that somebody uses this key, so that the directories above it are not pruned. */
void metadata_note_use(struct metadata *metadata, const char *key);

/* Forgets the directories that are idle and have nothing cached, if that is due. No walk may be
 * open, and a command that comes in several requests puts pruning off between them. */
void metadata_prune(struct metadata *metadata);
void metadata_put_off_pruning(struct metadata *metadata);

/* Has the loop take another turn at once, for long work that goes on in each. */
void metadata_request_turn(struct metadata *metadata);
