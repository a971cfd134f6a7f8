/* daemon/write/journal/codec.h: encodes the values of the journal's records (frames.h).
 *
 *   type  name    value
 *   w             the writer's fields
 *   t     slot    a token's fields
 *   b     id      a staged file's fields, its interim key or a link's target, and each owner's
 * fields d     id      that id again, and the bytes of a small staged file i     key     a node's
 * fields, the id of its staged file, its base's tag, its target's key c     number  an upload's
 * fields, its staged file's id, its key, `from`, "+" and its session e     id      an early
 * upload's id, whether it may have orphans, its key and its session s     id      a spill's id, how
 * many parts it may have in the source, and their directory n     id      a problem's fields, its
 * staged file's id, its key, reason and partial key
 *
 * Each layer lists its fields, in order, in a LAYOUT. They are stored as a count and then that many
 * numbers, each in unsigned LEB128. Each string ends in a NUL. What is not there is 0 or empty.
 *
 * Version 1 has each field at a fixed offset instead, and no interim or partial key. */
#pragma once

#include "daemon/write/journal/frames.h"

enum { NOT_IN_1 = 255 };

struct field {
    uint8_t offset, size, offset_in_1;
};

struct layout {
    size_t size, size_in_1, count;
    const struct field *fields;
};

#define FIELD(type, member, offset_in_1)                                                \
    {                                                                                   \
        offsetof(struct type, member), sizeof((struct type *)NULL)->member, offset_in_1 \
    }
#define ATTRIBUTES(type, at)                                                             \
    FIELD(type, attributes.atime_ns, at), FIELD(type, attributes.mtime_ns, (at) + 8),    \
        FIELD(type, attributes.mode, (at) + 16), FIELD(type, attributes.uid, (at) + 20), \
        FIELD(type, attributes.gid, (at) + 24), FIELD(type, attributes.identity, NOT_IN_1)
/* All but the mode of a struct attr that version 1 lacks. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LATER_ATTRIBUTES(type, attr)                                           \
    FIELD(type, attr.kind, NOT_IN_1), FIELD(type, attr.uid, NOT_IN_1),         \
        FIELD(type, attr.gid, NOT_IN_1), FIELD(type, attr.mtime_ns, NOT_IN_1), \
        FIELD(type, attr.atime_ns, NOT_IN_1)
// NOLINTEND(bugprone-macro-parentheses)
#define LAYOUT(type, size_in_1, ...)                                             \
    static const struct field type##_fields[] = { __VA_ARGS__ };                 \
    static const struct layout type##_layout = { sizeof(struct type), size_in_1, \
                                                 ARRAY_LEN(type##_fields), type##_fields }

/* Each extends the frame's last record. A NULL string is stored as an empty one. */
void encode_number(struct frame *frame, uint64_t number);
void encode_fields(struct frame *frame, const struct layout *layout, const void *state);
void encode_string(struct frame *frame, const char *string);

/* A value that is being read. Past its end, each call gives 0 or "" and clears `is_whole`. */
struct record_reader {
    const struct journal_record *record;
    const char *at, *end;
    bool is_version_1, is_whole;
};

uint64_t decode_number(struct record_reader *reader);
void decode_fields(struct record_reader *reader, const struct layout *layout, void *state);
const char *decode_string(struct record_reader *reader);

/* A journal may be damaged, so a key that comes from one must pass this. */
bool is_valid_key(const char *key, size_t length);
