/* daemon/write/overlay/view.h: what a program would see, by the overlay and the index as they are
 * in memory. Nothing here asks the source or changes anything, so it may be called between turns.
 */
#pragma once

#include "base/keyset.h"
#include "daemon/write/overlay/node.h"
#include "ipc/posix.h"

/* A link counts as a file. */
enum found { FOUND_NOTHING, FOUND_FILE, FOUND_DIRECTORY, FOUND_UNKNOWN };

/* The overlay alone; see writer_lookup and writer_list. */
struct overlay_entry view_entry(const struct writer *writer, const char *key);
struct dir_entry *view_list(const struct writer *writer, const char *key, size_t *count);

bool view_needs_index(const struct writer *writer, const char *key);
enum found view_find_in_index(const struct writer *writer, const char *key);
enum found view_find(const struct writer *writer, const char *key); /* by both */

/* What stat shows, but for the size and the times of a staged file. -EAGAIN if it is not known. */
int view_stat(const struct writer *writer, const char *key, struct stat *st);

bool view_is_listed(const struct writer *writer, const char *key); /* the index has its listing */

/* It looks at no more than `names_max` names of each layer. */
enum { EMPTY_CHECK_MAX = 64 };
bool view_seems_empty(const struct writer *writer, const char *key, size_t names_max);

/* Start it as zeros. No node may be freed while it is in use. */
struct child_cursor {
    bool has_started;
    const struct overlay_node *node;
    char name[NAME_MAX];
    size_t length;
};
enum found view_next_child(const struct writer *writer, const char *key,
                           struct child_cursor *cursor,
                           struct path_text *child); /* FOUND_NOTHING at the end */

void view_add_subdirectories(const struct writer *writer, const char *key, struct keyset *set);
