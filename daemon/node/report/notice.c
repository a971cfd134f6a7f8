#include "daemon/node/report/notice.h"

#include <errno.h>

#include "daemon/vfs/activity.h"

enum { REPEAT_MS = 60000 };

struct search {
    struct mount *mount;
    uint64_t job;
    const struct caller *reader;
    struct error_text *why;
    bool has_found;
};

static void consider(void *context, const struct write_problem *problem)
{
    struct search *search = context;
    if (search->has_found || problem->kind != WRITE_PROBLEM_FAILED || problem->job != search->job ||
        !vfs_may_see(mount_vfs(search->mount), search->reader, problem->key))
        return;
    search->has_found = true;
    error_set(search->why, 0, "cannot upload %s, which stays on this node and is tried again: %s",
              problem->key, problem->reason);
}

int notice_for_job(struct mount *mount, uint64_t job, const struct caller *reader,
                   struct error_text *why)
{
    struct search search = { mount, job, reader, .why = why };
    if (writer_figures(mount_writer(mount)).failed_uploads)
        writer_each_problem(mount_writer(mount), consider, &search);
    return search.has_found && activity_take_turn_to_tell(mount_vfs(mount), job, REPEAT_MS) ? -EIO
                                                                                            : 0;
}
