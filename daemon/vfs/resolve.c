/* daemon/vfs/resolve.c: follows links within the mount, for a front end whose clients cannot. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/vfs/lookup.h"

enum { LINKS_MAX = 40 }; /* as in the kernel */

struct walk {
    char done[PATH_MAX];     /* a key with no link in it */
    char rest[2 * PATH_MAX]; /* what is still to be walked from there */
    size_t at;               /* in `rest` */
    unsigned links;
    bool follows_last;
    int error_below; /* unless `done` is a directory, what any key below it gives */
    bool is_running, has_answer;
};

static void cut_last_part(struct walk *walk)
{
    walk->done[path_parent_length(walk->done, strlen(walk->done))] = '\0';
}

static int follow(struct op *op, const char *target)
{
    struct walk *walk = op->state;
    char rest[sizeof walk->rest];
    struct text text = TEXT_ON(rest);
    cut_last_part(walk);
    if (*target == '/') {
        target = text_after(target, op->vfs->policy->path);
        if (!target || (*target && *target != '/'))
            return -EXDEV;
        walk->done[0] = '\0';
    }
    text_add(&text, target);
    text_add(&text, walk->rest + walk->at);
    if (text.overflow)
        return -ENAMETOOLONG;
    memcpy(walk->rest, rest, text.length + 1);
    walk->at = 0;
    return ++walk->links > LINKS_MAX ? -ELOOP : 0;
}

/* Takes the outcome of a readlink of `done`. */
static int take_answer(struct op *op)
{
    struct walk *walk = op->state;
    int err = op->result.error;
    if (err == -EINVAL)
        walk->error_below = op->result.attr.kind == ENTRY_DIRECTORY ? 0 : -ENOTDIR;
    else if (err == -ENOENT || err == -ENOTDIR)
        walk->error_below = err;
    else
        return err < 0 ? err : follow(op, op->result.data);
    return 0;
}

/* Moves one part to `done`. Returns 1 if that may be a link. */
static int take_part(struct walk *walk)
{
    const char *part = walk->rest + walk->at + strspn(walk->rest + walk->at, "/");
    size_t length = strcspn(part, "/"), used = strlen(walk->done);
    walk->at = (size_t)(part - walk->rest) + length;
    if (length == 0 || (length == 1 && *part == '.'))
        return 0;
    if (length == 2 && part[0] == '.' && part[1] == '.') {
        cut_last_part(walk);
        return walk->error_below ? walk->error_below : used == 0 ? -EXDEV : 0;
    }
    if (length > NAME_MAX || used + length + 1 >= sizeof walk->done)
        return -ENAMETOOLONG;
    snprintf(walk->done + used, sizeof walk->done - used, "%s%.*s", used ? "/" : "", (int)length,
             part);
    return !walk->error_below && (walk->follows_last || part[length]);
}

/* A loop and not a chain of calls, since most answers come at once and a path has many parts. */
static void walk_on(struct op *op)
{
    struct walk *walk = op->state;
    int err = walk->has_answer ? 0 : take_answer(op);
    walk->has_answer = true;
    op->result.error = err;
    if (walk->is_running)
        return;
    while (op->result.error == 0 && walk->rest[walk->at]) {
        err = take_part(walk);
        op->result.error = MIN(err, 0);
        if (err <= 0)
            continue;
        struct vfs_call call = op_call(op, walk_on);
        walk->has_answer = false;
        walk->is_running = true;
        vfs_readlink(op->vfs, &call, walk->done);
        walk->is_running = false;
        if (!walk->has_answer)
            return;
    }
    op->result = (struct vfs_result){ op->result.error, .key = walk->done };
    op_finish_with_result(op);
}

/* A key that is known has no link above it. */
static void after_lookup(struct op *op)
{
    struct walk *walk = op->state;
    bool is_link = op->entry.attr.kind == ENTRY_LINK;
    if (op->result.error == 0 && !(is_link && walk->follows_last)) {
        op->result = (struct vfs_result){ .key = op->key };
        op_finish(op, 0);
    } else if (op->result.error == 0 || op->result.error == -ENOENT ||
               op->result.error == -ENOTDIR) {
        snprintf(walk->rest, sizeof walk->rest, "%s", op->key);
        walk_on(op);
    } else {
        op_finish_with_result(op);
    }
}

void vfs_resolve(struct vfs *vfs, const struct vfs_call *call, const char *key, bool follows_last)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (!op)
        return;
    struct walk *walk = op->state = xmalloc(sizeof *walk);
    walk->done[0] = '\0';
    walk->at = walk->links = 0;
    walk->follows_last = follows_last;
    walk->error_below = 0;
    walk->is_running = false;
    walk->has_answer = true;
    op_look_up(op, VFS_FILL_OBJECT, after_lookup);
}
