#include "daemon/write/upload/precondition.h"

#include "base/alloc.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/queue.h"
#include "daemon/write/upload/schedule.h"

enum { RECENT_S = 2, PROMPT_MS = 1000, CHECKS_AT_ONCE = 4 };

struct check {
    struct ufs_op op;
    struct overlay_node *node;
    uint64_t prompt_until, answered_at;
    struct check *prev, *next;
};

/* Times are whole seconds. If the name was never seen before, an object of the very second of the
 * open counts as older, as does any that a prompt answer shows: both err by a second at most. */
static bool was_there_first(const struct node_state *node, const struct ufs_attr *attr,
                            bool is_prompt)
{
    if (node->base.kind != BASE_UNKNOWN)
        return upload_time_of(attr) < node->opened;
    return upload_time_of(attr) <= node->opened || is_prompt;
}

/* An open would have followed a link, and may have had no right to write to another user's file. */
static bool open_would_spare(const struct overlay_node *node, const struct ufs_attr *attr)
{
    if (!(node->saved.flags & NODE_OPENED_BLINDLY) || node->saved.kind != NODE_FILE)
        return false;
    struct attr ours = overlay_attributes(node), theirs;
    struct stat st;
    memcpy(&theirs, attr, sizeof theirs);
    posix_stat(&node->writer->posix, 0, &theirs, &st);
    return S_ISLNK(st.st_mode) ||
           (attr->mode & ATTR_HAS_MODE &&
            posix_permits(&(struct caller){ .uid = ours.uid, .gid = ours.gid }, &st, W_OK) != 0);
}

/* `attr` is NULL if the source has nothing. Returns whether the base is now what it has. */
static bool take_answer(struct overlay_node *node, const struct ufs_attr *attr, bool is_prompt)
{
    bool is_file = attr && attr->kind != ENTRY_DIRECTORY;
    if (node->redirected_from || (is_file && strcmp(attr->tag, node->tag) == 0))
        return !node->redirected_from;
    if (node->saved.base.kind == BASE_FILE)
        node->saved.flags |= NODE_INDEX_IS_STALE;
    bool is_adopted = !is_file || (was_there_first(&node->saved, attr, is_prompt) &&
                                   !open_would_spare(node, attr));
    if (is_adopted)
        overlay_set_base(node, base_kind_of(attr), attr, clock_wall());
    else if (node->saved.base.kind == BASE_UNKNOWN)
        overlay_set_base(node, BASE_ABSENT, NULL, 0);
    if (!is_adopted && attr->kind == ENTRY_LINK && node->is_checking)
        node->saved.flags |= NODE_HAS_MET_LINK;
    return is_adopted;
}

bool precondition_adopt(struct overlay_node *node, const struct ufs_attr *found)
{
    bool was_a_guess = node->saved.flags & NODE_BASE_IS_GUESS;
    node->saved.flags &= ~NODE_BASE_IS_GUESS;
    overlay_mark_unsaved(node);
    return was_a_guess && take_answer(node, found, false);
}

static void end_check(struct check *check)
{
    struct overlay_node *node = check->node;
    const struct ufs_result *result = &check->op.result;
    if (!result->error || result->error == -ENOENT) {
        node->saved.flags &= ~NODE_HAS_MET_LINK;
        node->writer->queue->may_stat = true;
        take_answer(node, result->error ? NULL : &result->attr,
                    check->answered_at <= check->prompt_until);
    }
    node->is_checking = false;
    node->writer->queue->checking--;
    /* Keys that may write but not read get an upload with no condition. */
    if (!result->error || result->error == -ENOENT || result->error == -EACCES)
        node->saved.flags &= ~NODE_BASE_IS_GUESS;
    node->writer->queue->may_stat &= result->error != -EACCES;
    overlay_mark_unsaved(node);
    if (node->uploads && node->uploads->is_running && !node->uploads->attempt)
        attempt_after_check(node->uploads, result);
    else
        schedule_examine(node->uploads);
    ufs_result_free(&check->op.result);
    free(check);
}

void precondition_take_answers(struct writer *writer)
{
    for (struct check *check; (check = writer->queue->answered);) {
        LIST_TAKE_OUT(writer->queue->answered, check);
        end_check(check);
    }
}

static void on_answer(struct ufs_op *op)
{
    struct check *check = CONTAINER_OF(op, struct check, op);
    check->answered_at = clock_ms();
    DL_APPEND(check->node->writer->queue->answered, check);
    writer_wake(check->node->writer);
}

static void ask(struct overlay_node *node, uint64_t prompt_until)
{
    if (node->is_checking || node->writer->is_stopping)
        return;
    struct check *check = NEW(struct check);
    check->node = node;
    check->prompt_until = prompt_until;
    check->op =
        (struct ufs_op){ .request = { .verb = UFS_STAT, .key = node->key }, .done = on_answer };
    node->is_checking = true;
    node->writer->queue->checking++;
    ufs_submit(metadata_ufs(node->writer->metadata), &check->op);
}

void precondition_check(struct overlay_node *node)
{
    ask(node, 0);
}

void precondition_note_call(struct overlay_node *node, bool is_blind)
{
    const struct base *base = &node->saved.base;
    if (!node->uploads)
        node->saved.flags &= ~NODE_OPENED_BLINDLY;
    if (!is_blind && base->kind == BASE_UNKNOWN && !node->uploads)
        overlay_set_base(node, BASE_ABSENT, NULL, 0); /* as the call found it */
    if (!is_blind)
        return;
    bool is_sure = base->kind != BASE_UNKNOWN &&
                   (clock_wall() - base->checked <= RECENT_S ||
                    (base->kind == BASE_ABSENT && overlay_is_own_directory(node->parent)));
    if (is_sure || node->uploads || node->readers || node->is_checking ||
        !writer_publishes(node->writer))
        return;
    node->saved.flags |= NODE_BASE_IS_GUESS;
    node->saved.opened = clock_wall();
    overlay_mark_unsaved(node);
    /* A request for each of very many files would slow them all. */
    if (base->kind == BASE_UNKNOWN &&
        (node->writer->queue->checking < CHECKS_AT_ONCE || node->writer->mode != WRITE_BACK))
        ask(node, clock_ms() + PROMPT_MS);
}
