/* daemon/write/overlay/tree.h: the private state of overlay/. */
#pragma once

#include "daemon/write/overlay/node.h"

struct show_queue {
    struct overlay_node *first, *last;
};

struct overlay {
    struct overlay_node *root; /* also the hash table, whose first member it stays */
    struct overlay_node *by_age[N_AGE_LISTS];
    size_t retired_count;
    struct overlay_node *unsaved, **last_unsaved;
    struct show_queue to_show, to_hide; /* saved, and not yet in the upper tree */
    struct overlay_node **building;     /* directories that are being filled in work/ */
    struct overlay_node **to_sweep;     /* that were hidden, and may be needless */
    size_t building_count, sweep_count;
    struct overlay_node *move_from, *move_to; /* see upper_move_later */
    struct filter *filter;                    /* or NULL */
    struct inode_use *inodes;                 /* the numbers that a new file must not get */
    uint64_t removed_inodes[4096];
    size_t removal_count;
    struct overlay_node *reviewed; /* where overlay_review goes on; or NULL */
    bool has_trash, is_purging;
    struct work purge;
    int trash;
};

static inline void show_queue_push(struct show_queue *queue, struct overlay_node *node)
{
    if (node->awaits_showing)
        return;
    node->awaits_showing = true;
    node->next_to_show = NULL;
    *(queue->first ? &queue->last->next_to_show : &queue->first) = node;
    queue->last = node;
}

/* Unlike overlay_mark_changed, this adds nothing to the journal, so a batch may call it. */
static inline void show_again(struct overlay_node *node)
{
    node->is_unshown = true;
    show_queue_push(&node->writer->overlay->to_show, node);
}
