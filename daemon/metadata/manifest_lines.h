/* daemon/metadata/manifest_lines.h: the lines of a manifest, a saved listing.
 *
 *     accel-manifest 1
 *     source URL               what the keys are relative to
 *     directory KEY            needed only for an empty one
 *     SIZE MTIME TAG KEY       a file; the TAG is the source's, or "-" for none
 *     link SIZE MTIME TAG KEY  a symbolic link
 *     with MODE OWNER TIMES    before any of those three, on its line, for stored attributes: an
 *                              octal mode, UID:GID and MTIME:ATIME in nanoseconds, each or "-"
 *     end COUNT                of the entries, so that a cut-off manifest is noticed
 *
 * Version 1 has neither "link" nor "with", and is written where neither is needed.
 * In a URL, a key or a tag, "%" and each byte that is not visible ASCII is written as %XX. */
#pragma once

#include "ipc/index.h"
#include "ufs/ufs.h"

#define MANIFEST_MAGIC "accel-manifest"

enum { MANIFEST_VERSION = 2, MANIFEST_LINE_MAX = 3 * (PATH_MAX + UFS_TAG_MAX) + 192 };

/* Each adds at most MANIFEST_LINE_MAX bytes, apart from the first line of the start. */
void manifest_add_start(struct text *out, const char *source, unsigned version);
void manifest_add_entry(struct text *out, const char *key, const struct record *record);
void manifest_add_end(struct text *out, uint64_t count);

/* The earliest version that can describe this record. */
unsigned manifest_version_for(const struct record *record);

struct manifest_line {
    enum { MANIFEST_START, MANIFEST_SOURCE, MANIFEST_ENTRY, MANIFEST_END } kind;
    const char *text; /* the URL or the key */
    uint64_t number;  /* the version or the count */
    struct ufs_attr attr;
};

/* Takes a line without its ending, and changes it. Returns what is wrong with it, or NULL. */
const char *manifest_parse_line(char *line, struct manifest_line *out);
