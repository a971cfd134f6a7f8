#include "daemon/write/writer_state.h"

#include "daemon/write/journal/journal.h"

LAYOUT(writer_state, 32, FIELD(writer_state, boot, 0), FIELD(writer_state, data_inode, 8),
       FIELD(writer_state, is_local, 16), FIELD(writer_state, link.made_from, 20),
       FIELD(writer_state, link.was_directory, 24), FIELD(writer_state, ipc_version, NOT_IN_1),
       FIELD(writer_state, access, NOT_IN_1));

LAYOUT(token, 16, FIELD(token, token, 0), FIELD(token, file, 8));

uint64_t hash_of_access(const struct access_scope *access)
{
    const uint32_t fields[] = { access->owner, access->group, access->mode };
    return index_hash((const char *)fields, sizeof fields);
}

void record_writer(struct frame *frame, const struct writer *writer)
{
    frame_add(frame, 'w', "", 0);
    encode_fields(frame, &writer_state_layout, writer->state);
}

void restore_writer(struct writer *writer, struct record_reader *reader)
{
    struct writer_state state;
    decode_fields(reader, &writer_state_layout, &state);
    if (reader->is_whole)
        *writer->state = state;
}

static void record_token(struct frame *frame, const struct writer_state *state, uint32_t slot)
{
    frame_add(frame, 't', &slot, sizeof slot);
    encode_fields(frame, &token_layout, &state->tokens[slot]);
}

void token_add(struct writer *writer, uint64_t token, uint64_t file)
{
    uint32_t slot = writer->state->next_token++ % TOKENS;
    writer->state->tokens[slot] = (struct token){ token, file };
    record_token(journal_frame(writer->journal), writer->state, slot);
}

const struct token *token_find(const struct writer *writer, uint64_t token)
{
    for (size_t i = 0; token && i < TOKENS; i++)
        if (writer->state->tokens[i].token == token)
            return &writer->state->tokens[i];
    return NULL;
}

void record_tokens(struct frame *frame, const struct writer *writer)
{
    for (uint32_t i = 0; i < TOKENS; i++) {
        uint32_t slot = (writer->state->next_token + i) % TOKENS;
        if (writer->state->tokens[slot].token)
            record_token(frame, writer->state, slot);
    }
}

void restore_token(struct writer *writer, struct record_reader *reader)
{
    uint32_t slot;
    struct token token;
    decode_fields(reader, &token_layout, &token);
    if (!reader->is_whole || reader->record->name_size != sizeof slot)
        return;
    memcpy(&slot, reader->record->name, sizeof slot);
    writer->state->tokens[slot % TOKENS] = token;
    writer->state->next_token = slot + 1;
}
