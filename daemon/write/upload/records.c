#include "daemon/write/upload/records.h"

#include "daemon/write/journal/journal.h"

LAYOUT(upload_state, 72, FIELD(upload_state, number, 0), FIELD(upload_state, oldest, 8),
       FIELD(upload_state, id, 16), FIELD(upload_state, content, 24),
       FIELD(upload_state, process_id, 32), FIELD(upload_state, job, 40),
       FIELD(upload_state, size, 48), FIELD(upload_state, kind, 56), FIELD(upload_state, flags, 60),
       FIELD(upload_state, attributes.mode, 64), FIELD(upload_state, save, NOT_IN_1),
       FIELD(upload_state, skipped.from, NOT_IN_1), FIELD(upload_state, skipped.until, NOT_IN_1),
       FIELD(upload_state, skipped.series, NOT_IN_1), FIELD(upload_state, skipped.marker, NOT_IN_1),
       LATER_ATTRIBUTES(upload_state, attributes));

LAYOUT(problem_state, 40, FIELD(problem_state, id, 0), FIELD(problem_state, job, 8),
       FIELD(problem_state, last_upload, 16), FIELD(problem_state, kind, 24),
       FIELD(problem_state, at, 28), FIELD(problem_state, is_told, 32),
       FIELD(problem_state, size, NOT_IN_1));

void record_upload(struct frame *frame, const struct upload *upload, bool exists)
{
    frame_add(frame, 'c', &upload->saved.number, sizeof upload->saved.number);
    if (!exists)
        return;
    encode_fields(frame, &upload_state_layout, &upload->saved);
    encode_number(frame, staged_id(upload->file));
    encode_string(frame, upload->node->key);
    encode_string(frame, upload->from ? upload->from->key : NULL);
    if (upload->session)
        frame_extend(frame, "+", 1);
    encode_string(frame, upload->session);
}

void record_problem(struct frame *frame, const struct problem *problem, bool exists)
{
    frame_add(frame, 'n', &problem->saved.id, sizeof problem->saved.id);
    if (!exists)
        return;
    encode_fields(frame, &problem_state_layout, &problem->saved);
    encode_number(frame, staged_id(problem->file));
    encode_string(frame, problem->key);
    encode_string(frame, problem->reason);
    encode_string(frame, problem->partial_key);
}

void upload_save(const struct upload *upload)
{
    record_upload(journal_frame(upload->node->writer->journal), upload, true);
}

void decode_upload(struct record_reader *reader, struct upload_state *state)
{
    decode_fields(reader, &upload_state_layout, state);
}

void decode_problem(struct record_reader *reader, struct problem_state *state)
{
    decode_fields(reader, &problem_state_layout, state);
}
