/* daemon/node/mount.h: a path at which programs see a dataset, with its access, pins and writer.
 * Its life is mount_create, mount_start, mount_stop and, once it is idle, mount_close. The node
 * makes those calls. Front ends use the rest.
 *
 * Threading: the loop thread only.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/node/dataset.h"
#include "daemon/vfs/vfs.h"

struct mount;

enum mount_state {
    MOUNT_CREATED,
    MOUNT_SERVING,
    MOUNT_STOPPED, /* another takes its place: in the next daemon, or on another dataset */
    MOUNT_REMOVED,
    MOUNT_FAILED, /* it could not start on its new dataset */
};

/* It is quick, and makes the mount's directory in the run directory. */
int mount_create(const struct node_context *node, const struct policy_mount *config,
                 struct dataset *dataset, struct mount **out, struct error_text *why);

/* Opens its writer, and does nothing the second time. A mount that a reload adds has no pins. */
int mount_start(struct mount *mount, bool may_have_pins, struct error_text *why);

/* For a new policy that gives it the same id. The first does all that can fail, and is undone by
 * calling both with the old one. */
int mount_prepare(struct mount *mount, const struct policy_mount *config, struct error_text *why);
void mount_configure(struct mount *mount, const struct policy_mount *config);

void mount_tick(struct mount *mount);
void mount_stop(struct mount *mount, enum mount_state state);
bool mount_is_idle(const struct mount *mount);
void mount_close(struct mount *mount);

/* While it is held, neither it nor its dataset is closed, and the index is not pruned. */
void mount_hold(struct mount *mount);
void mount_release(struct mount *mount);

uint64_t mount_id(const struct mount *mount);
enum mount_state mount_state(const struct mount *mount);
const char *mount_path(const struct mount *mount);
const char *mount_directory(const struct mount *mount);             /* in the run directory */
const struct policy_mount *mount_config(const struct mount *mount); /* NULL once it has stopped */
struct dataset *mount_dataset(const struct mount *mount);
struct metadata *mount_metadata(const struct mount *mount); /* of its dataset */
struct vfs *mount_vfs(const struct mount *mount);
struct writer *mount_writer(const struct mount *mount); /* NULL if it has never been writable */

struct path_text mount_path_of(const struct mount *mount, const char *key);
struct rule_effect mount_effect(const struct mount *mount, const char *key);

/* Call the first before work that may use the source; see dataset_charge_to. */
void mount_note_use(struct mount *mount);
const uint64_t *mount_source_counts(struct mount *mount);

const struct pins *mount_pins(const struct mount *mount);

/* Takes over `pins`, saves them, and if that works applies them. `done` runs later, with NULL or
 * the reason of the failure. One change must be done before the next is made. */
void mount_replace_pins(struct mount *mount, struct pins pins,
                        void (*done)(void *context, const char *failure), void *context);
bool mount_is_saving_pins(const struct mount *mount);
