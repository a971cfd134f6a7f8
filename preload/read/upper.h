/* preload/read/upper.h: reads the overlay of a writable mount from its upper tree (ipc/overlay.h).
 * It uses system calls alone, and sends no message unless the tree is closed to this user. */
#pragma once

#include "preload/runtime/mounts.h"

/* Adds the name's path in the upper tree to `path`. */
int upper_path(const struct name *name, struct text *path);

/* It gives ERROR_CLOSED if this user may not see the entry there (closed.h). */
int upper_read(const struct name *name, struct overlay_entry *entry);

/* Each gives the merged entry of an open file: one of the index, or a staged one. */
void upper_describe(const struct name *name, const struct attr *attr, struct overlay_entry *entry);
void upper_describe_staged(int fd, struct overlay_entry *entry);

/* Sets `entry` if the text is a stub's. Returns the stub's source, if it has one. */
const char *upper_parse_stub(const char *text, struct overlay_entry *entry);

/* The key of a redirect, or the target of a link, if the name still has a stub of that version;
 * otherwise NULL. It lies in the empty `buffer`. */
const char *upper_stub_source(const struct name *name, uint64_t version, struct text *buffer);

/* Sets *source to the name that a redirect to that version leads to, with its key in the empty
 * `key`. It fails with -EAGAIN if the name has become something else. */
int upper_follow_redirect(const struct name *name, uint64_t version, struct text *key,
                          struct name *source);

/* Whether a file with this mode and device, as the kernel gives them, could be in an upper tree. */
bool upper_may_hold(mode_t mode, dev_t device);

/* Reads the xattr_meta of a staged file, and returns its mount; or NULL for any other file. An
 * empty `path` means the descriptor. */
struct mount *staged_meta(int fd, const char *path, struct xattr_meta *meta);

/* Does the same for any descriptor, at little cost for the host's own. `meta` may be NULL. */
struct mount *staged_meta_of_fd(int fd, struct xattr_meta *meta);
