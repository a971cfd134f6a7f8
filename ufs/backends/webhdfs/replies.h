/* ufs/backends/webhdfs/replies.h: reads what a name node answers. Pure functions of their bytes;
 * `json` may be NULL if `size` is 0. Those that return a string give what is wrong with the reply,
 * or NULL. */
#pragma once

#include <string.h>

#include "ufs/ufs.h"

#define HDFS_REPLY_SIZE_MAX (64 * MiB)

/* Starts the name of a directory that holds an upload. Listings leave those out. */
#define HDFS_STAGING ".accel-upload-"

/* The suffix of an append's session, and of the hidden file that holds its new bytes. */
#define HDFS_TAIL ".tail"

/* The extended attribute that holds the id of the change that made a file, and how to ask for it.
 */
#define HDFS_ID_XATTR "xattr.name=user.accel.change"
#define HDFS_GET_ID "GETXATTRS&" HDFS_ID_XATTR "&encoding=text"

struct hdfs_exception {
    char name[64], message[256]; /* empty if the reply is no RemoteException */
};

void hdfs_parse_exception(const char *json, size_t size, struct hdfs_exception *exception);
bool hdfs_is_standby(const struct hdfs_exception *exception);

/* HDFS has no ETag: the tag is made of the file's id, its time and its length. */
const char *hdfs_parse_status(const char *json, size_t size, struct ufs_attr *attr);
bool hdfs_size_of_tag(const char *tag, uint64_t *size);

/* Whether the file of that FileStatus has these permission bits. */
bool hdfs_has_mode(const char *json, size_t size, mode_t mode);

/* Whether that FileStatus has a flag such as "ecBit". */
bool hdfs_has_flag(const char *json, size_t size, const char *flag);

/* The tag of the same file with another length, and a star for the time, which is not known yet. */
struct hdfs_grown_tag {
    char text[UFS_TAG_MAX + 1];
};
struct hdfs_grown_tag hdfs_grown_tag(const char *tag, uint64_t size);

/* Takes a reply to LISTSTATUS_BATCH or LISTSTATUS. `after` is the page's cursor, or NULL. The
 * listing of a file has no entries, and does not set result->attr.kind == ENTRY_DIRECTORY. */
const char *hdfs_parse_listing(const char *json, size_t size, const char *after,
                               struct ufs_result *result);

/* Gives the startAfter of a cursor. Each empty page adds a leading slash, so that the cursor
 * differs. */
static inline const char *hdfs_name_of_cursor(const char *cursor)
{
    return cursor + strspn(cursor, "/");
}

/* Whether the reply is {"boolean": false}, which is how several operations fail. */
bool hdfs_returned_false(const char *json, size_t size);

/* The first makes the attribute value that ties a change's id to the version that it made. The
 * second finds that id in a reply to GETXATTRS, and gives 0 if it is not about `tag`. */
char *hdfs_make_id_xattr(uint64_t id, const char *tag);
uint64_t hdfs_parse_id_xattr(const char *json, size_t size, const char *tag);

/* Adds the text of the first attribute in a reply to GETXATTRS, without its quotes. */
void hdfs_parse_xattr(const char *json, size_t size, struct text *text);
