#include "daemon/write/upload/problems.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/upload/records.h"

enum { PROBLEMS_MAX = 1000, SHOWN_FOR_S = 24 * 3600 };

struct problem *problems_add(struct writer *writer, const struct problem_state *state,
                             const char *key, const char *reason, const char *partial_key,
                             struct staged_file *file)
{
    struct problem *problem = NEW(struct problem);
    *problem = (struct problem){ *state, xstrdup(key), xstrdup(reason), xstrdup(partial_key),
                                 .file = file ? staged_hold(file) : NULL };
    DL_APPEND(writer->queue->problems, problem);
    writer->queue->problem_count++;
    return problem;
}

static void report(struct writer *writer, struct problem_state state, const char *key,
                   const char *reason, const char *partial_key, struct staged_file *file)
{
    state.id = random_id();
    state.at = clock_wall();
    record_problem(journal_frame(writer->journal),
                   problems_add(writer, &state, key, reason, partial_key, file), true);
    log_warning("%s/%s: %s%s%s", writer->mount_path, key, reason,
                file ? "; its bytes are kept as " : "", file ? staged_path(file).text : "");
}

void problems_report_conflict(struct writer *writer, uint64_t job, const char *key,
                              const char *reason)
{
    struct problem_state state = { .job = job,
                                   .last_upload = writer->queue->last_upload,
                                   .kind = WRITE_PROBLEM_CONFLICT };
    report(writer, state, key, reason, "", NULL);
}

void problems_report_partial(const struct staged_file *file, const char *key, const char *reason)
{
    struct problem_state state = { .job = file->saved.job,
                                   .size = file->stamp.size,
                                   .kind = WRITE_PROBLEM_PARTIAL };
    report(file->writer, state, key, reason, file->node->key, NULL);
}

void problems_report_stray(struct staged_file *file, const char *key, const char *reason)
{
    struct problem_state state = { .job = file->saved.job, .kind = WRITE_PROBLEM_PARTIAL };
    report(file->writer, state, key, reason, "", file);
}

static void remove_problem(struct writer *writer, struct problem *problem)
{
    record_problem(journal_frame(writer->journal), problem, false);
    staged_release(problem->file);
    LIST_TAKE_OUT(writer->queue->problems, problem);
    writer->queue->problem_count--;
    free(problem->key);
    free(problem->reason);
    free(problem->partial_key);
    free(problem);
}

void problems_tick(struct writer *writer)
{
    struct problem *problem, *next;
    DL_FOREACH_SAFE(writer->queue->problems, problem, next)
        if (!problem->file && (writer->queue->problem_count > PROBLEMS_MAX ||
                               clock_wall() >= problem->saved.at + SHOWN_FOR_S))
            remove_problem(writer, problem);
}

uint64_t problems_discard(struct writer *writer, volume_filter *chosen, void *context)
{
    uint64_t bytes = 0;
    struct problem *problem, *next;
    DL_FOREACH_SAFE(writer->queue->problems, problem, next)
        if (!chosen || chosen(context, problem->key)) {
            bytes += problem->file ? problem->file->stamp.size : 0;
            remove_problem(writer, problem);
        }
    return bytes;
}

bool problems_hold_files(const struct writer *writer)
{
    const struct problem *problem = writer->queue->problems;
    while (problem && !problem->file)
        problem = problem->next;
    return problem != NULL;
}

bool problems_exist_below(const struct writer *writer, const char *key)
{
    const struct problem *problem = writer->queue->problems;
    while (problem && !path_below(problem->key, key))
        problem = problem->next;
    return problem != NULL;
}

static bool is_untold_conflict(const struct problem *problem, const struct upload_scope *scope)
{
    return problem->saved.kind == WRITE_PROBLEM_CONFLICT && !problem->saved.is_told &&
           upload_scope_has(scope, problem->key, problem->saved.job);
}

static void mark_as_told(struct writer *writer, struct problem *problem)
{
    problem->saved.is_told = true;
    record_problem(journal_frame(writer->journal), problem, true);
}

int problems_take_conflict(struct writer *writer, const struct upload_scope *scope,
                           struct error_text *why)
{
    for (struct problem *each = writer->queue->problems; each; each = each->next)
        if (is_untold_conflict(each, scope) && each->saved.last_upload >= scope->last_upload) {
            mark_as_told(writer, each);
            return error_set(why, -ESTALE, "%s", each->reason);
        }
    return 0;
}

static void visit_upload(const struct upload *upload, write_problem_visitor *visit, void *context)
{
    static const char *const waits[] = {
        [UFS_STORE] = "it is not in the source yet",
        [UFS_REMOVE] = "it is not removed from the source yet",
        [UFS_MAKE_DIRECTORY] = "the directory is not in the source yet",
        [UFS_REMOVE_DIRECTORY] = "the directory is not removed from the source yet",
        [UFS_ABANDON] = "the parts of an unfinished upload are not discarded yet",
        [UFS_SET_ATTRIBUTES] = "its new mode, owner or times are not in the source yet",
    };
    struct path_text path = upload->file ? staged_path(upload->file) : (struct path_text){ "" };
    visit(context, &(struct write_problem){
                       upload->why ? WRITE_PROBLEM_FAILED : WRITE_PROBLEM_WAITING,
                       upload->node->key, upload->why ? upload->why : waits[upload->saved.kind],
                       upload->file ? path.text : NULL, upload->saved.size, upload->saved.job });
}

/* A partial file is named by its staged file while it has one, which needs no library to read. */
static void visit_problem(const struct writer *writer, const struct problem *problem,
                          write_problem_visitor *visit, void *context)
{
    const char *key = problem->partial_key;
    const struct overlay_node *node = *key ? overlay_find_node(writer, key, strlen(key)) : NULL;
    struct staged_file *file = node ? node->file : problem->file;
    struct path_text path =
        file ? staged_path(file) : format_path("%s/%s", writer->mount_path, key);
    visit(context, &(struct write_problem){ problem->saved.kind, problem->key, problem->reason,
                                            file || *key ? path.text : NULL,
                                            file ? file->stamp.size : problem->saved.size,
                                            problem->saved.job });
}

void problems_each(const struct writer *writer, write_problem_visitor *visit, void *context)
{
    if (writer->figures.failed_uploads)
        for (const struct upload *upload = writer->queue->all; upload; upload = upload->next)
            if (upload->why)
                visit_upload(upload, visit, context);
    for (const struct problem *each = writer->queue->problems; each; each = each->next)
        visit_problem(writer, each, visit, context);
}

void problems_each_leftover(struct writer *writer, const struct upload_scope *scope,
                            bool marks_as_told, write_problem_visitor *visit, void *context)
{
    for (int failed = 1; failed >= 0; failed--)
        for (const struct upload *upload = writer->queue->all; upload; upload = upload->next)
            if (failed == (upload->why != NULL) && upload->saved.oldest <= scope->last_upload &&
                upload_scope_has(scope, upload->node->key, upload->saved.job))
                visit_upload(upload, visit, context);
    for (struct problem *each = writer->queue->problems; each; each = each->next)
        if (is_untold_conflict(each, scope)) {
            if (marks_as_told)
                mark_as_told(writer, each);
            visit_problem(writer, each, visit, context);
        }
}
