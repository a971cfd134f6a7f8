/* ufs/core/stored.h: the user metadata that holds an object's mode, owner and times.
 *
 * accel writes the keys of FSx for Lustre, and one of its own that names the format's version. It
 * also reads the keys of s3fs and rclone. Any thread may call. */
#pragma once

#include "ufs/core/write_step.h"

enum { STORED_KEY_COUNT = 11, STORED_VALUE_MAX = 47, STORED_TEXT_MAX = 256 };

/* Collects the metadata of one object. It starts as zeros. */
struct stored_keys {
    char values[STORED_KEY_COUNT][STORED_VALUE_MAX + 1];
};

/* Names have no prefix such as "x-amz-meta-". Their case does not matter, and "_" counts as "-". */
void stored_take(struct stored_keys *keys, const char *name, const char *value);

/* Adds the attributes to an attr that has its size and its time, and leaves `keys` as zeros. Values
 * that make no sense are left out. */
void stored_apply(struct stored_keys *keys, struct ufs_attr *attr);

/* Leaves only the attributes that are to be shown. */
void stored_filter(struct ufs_attr *attr, enum ufs_attributes shown);

/* Gives an attr that has no stored attributes those of another. */
void stored_copy(struct ufs_attr *attr, const struct attr *from);

struct stored_pair {
    char name[24], value[STORED_VALUE_MAX + 1];
};

/* The metadata that a write stores. It ends with an empty name. Azure's names need the `dash` "_".
 */
struct stored_pairs {
    struct stored_pair items[7];
};
struct stored_pairs stored_pairs_of(const struct ufs_write *write, char dash);

/* The value that a write's object inherits for a key of its origin, or NULL for none. The other
 * tools' keys are kept up to date. The result may lie in `buffer`. */
const char *stored_inherit(const struct ufs_write *write, const char *name, const char *value,
                           char buffer[STORED_VALUE_MAX + 1]);

/* The same metadata as one line, "NAME=VALUE,…", for an extended attribute. */
void stored_format_text(const struct ufs_write *write, struct text *text);
void stored_parse_text(const char *text, struct ufs_attr *attr);
