/* daemon/write/writer_state.h: what the journal says of the writer as a whole. */
#pragma once

#include "daemon/write/journal/codec.h"
#include "daemon/write/overlay/mount_link.h"

enum { TOKENS = 512 };

struct writer_state {
    uint64_t boot, data_inode; /* if either differs, the upper tree is not to be trusted */
    uint32_t is_local;
    uint32_t ipc_version; /* in which the upper tree is written */
    uint64_t access;      /* a hash of the `access` that the staged files were last given */
    struct mount_link link;

    /* Those of the latest mutations, by which one that is sent again is recognised. */
    struct token {
        uint64_t token, file;
    } tokens[TOKENS];
    uint32_t next_token;
};

uint64_t hash_of_access(const struct access_scope *access);

void record_writer(struct frame *frame, const struct writer *writer);
void restore_writer(struct writer *writer, struct record_reader *reader); /* before the tokens */

void token_add(struct writer *writer, uint64_t token, uint64_t file);
const struct token *token_find(const struct writer *writer,
                               uint64_t token); /* also between turns */
void record_tokens(struct frame *frame, const struct writer *writer);
void restore_token(struct writer *writer, struct record_reader *reader); /* the oldest first */
