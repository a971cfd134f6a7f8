#include "daemon/names/tally.h"

#include "base/alloc.h"
#include "daemon/names/question.h"

static const char *reason_for(int error)
{
    switch (error) {
    case -ENOENT:
        return "no such file or directory; check the path, or refresh it if it is new";
    case -ENOTDIR:
        return "a part of the path is a file, not a directory; check the path";
    case -ESTALE:
        return "it keeps changing in the source; try again";
    case -EIO:
        return QUESTION_UNSETTLED;
    default:
        return strerror(-error);
    }
}

void tally_fail(struct tally *tally, const char *top, const char *key, int error,
                const char *reason)
{
    if (tally->failure_count < CONTROL_FAILURES_MAX)
        tally->failures[tally->failure_count] = (struct failure){
            xformat("%s%s%s", top, *key ? "/" : "", key),
            xstrdup(reason ? reason : reason_for(error)),
        };
    tally->failure_count++;
}

void tally_clear(struct tally *tally)
{
    for (uint64_t i = 0; i < tally_failures_kept(tally); i++) {
        free(tally->failures[i].path);
        free(tally->failures[i].reason);
    }
    *tally = (struct tally){ 0 };
}
