/* ufs/core/directories.h: what is known about the stored attributes of a source's directories.
 *
 * A listing of S3 has no metadata, and no store's has that of the directories above. So an empty
 * *flag object* lies in each directory that has an entry with stored attributes, and in each above
 * it. Only a *flagged* directory costs requests for its entries. A directory is also flagged once a
 * reply has shown attributes in it or below it. An ordinary source thus costs one request, for the
 * flag in its root, and none if a listing of the root is recent.
 *
 * It is private to ufs/core, and for the loop thread only. Keys come with a length and no NUL. */
#pragma once

#include "ufs/core/backend.h"

#define FLAG_NAME ".accel-attributes"

/* Waits for any number of requests. `done` runs after the last, never from inside these calls. */
struct directory_wait {
    void (*done)(struct directory_wait *wait);
    uint64_t since_ms; /* by clock_ms; what was asked earlier is asked again */
    unsigned pending;
    struct ufs_result failure; /* the first; the owner frees it */
};

/* Ends one of the pending requests, which had this result. */
void directory_wait_end(struct directory_wait *wait, const struct ufs_result *result);

enum directory_state { DIRECTORY_PENDING, DIRECTORY_PLAIN, DIRECTORY_FLAGGED };

/* Asks for what is not known of the attributes of a directory and of those above it, and of its
 * flag. The second leaves out its flag, and so only says whether anything is pending. */
enum directory_state directory_examine(struct ufs *ufs, const char *key, size_t length,
                                       struct directory_wait *wait);
bool directory_describe(struct ufs *ufs, const char *key, size_t length,
                        struct directory_wait *wait);

/* Asks for a directory's marker, though its parent is not flagged, unless that has been done. */
void directory_sample_marker(struct ufs *ufs, const char *key, size_t length,
                             struct directory_wait *wait);

/* When a file in it was last found to have no attributes of another tool; 0 for never. */
uint64_t directory_sampled_at(const struct ufs *ufs, const char *key, size_t length);
void directory_note_sample(struct ufs *ufs, const char *key, size_t length, uint64_t asked_ms);

/* These take what a request that was sent at `asked_ms` has shown. */
void directory_note_flag(struct ufs *ufs, const char *key, size_t length, bool is_there,
                         uint64_t asked_ms);
void directory_note_marker(struct ufs *ufs, const char *key, size_t length,
                           const struct ufs_attr *attr, uint64_t asked_ms);

bool directory_is_flagged(const struct ufs *ufs, const char *key, size_t length);

/* Makes sure of the flags in all the directories above a key. */
void directories_flag_above(struct ufs *ufs, const char *key, struct directory_wait *wait);

void directory_note_removal(struct ufs *ufs, const char *key);
