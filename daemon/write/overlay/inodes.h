/* daemon/write/overlay/inodes.h: gives each name its inode number, as the key hash from which
 * posix_inode makes it.
 *
 * A new file gets the hash of its own key, which is what every node shows for the object. It takes
 * that along when it is renamed. Programs tell files apart by their numbers, so a new file whose
 * number another has, or has just had, gets a random one instead. */
#pragma once

#include "daemon/write/overlay/node.h"

uint64_t inode_of(const struct overlay_node *node);
void inode_assign(struct overlay_node *node, uint64_t key_hash); /* 0 for that of its own key */
void inode_assign_new(struct overlay_node *node);

/* The node's file is about to be removed or replaced, and programs may still have it open. */
void inode_note_removal(const struct overlay_node *node);

/* Takes a number back from a renamed file once the source has a new object under its old name. */
void inode_review(struct overlay_node *node);

void inodes_free(struct writer *writer); /* after the nodes */
