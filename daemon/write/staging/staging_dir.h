/* daemon/write/staging/staging_dir.h: a mount's directory on the first disk tier, which
 * ipc/overlay.h describes. Every function blocks, so it is for a batch, or for opening and closing
 * the writer. */
#pragma once

#include <dirent.h>

#include "daemon/write/context.h"

#define ACL_XATTR_NAME "system.posix_acl_access"

struct staging_dir {
    char *path;
    struct access_scope access; /* what its files have been given */
    uid_t daemon_uid;
    int top, data, grants, upper, process_locks;
    int work;  /* private to the daemon: names are made here and then moved into the upper tree */
    int trash; /* what was taken out of the upper tree, until it is deleted */
    bool stamps_mappings; /* its file system moves a file's mtime at a store to a mapping */
};

static inline bool staging_dir_is_shared(const struct staging_dir *dir)
{
    return !access_scope_is_one_user(&dir->access);
}

/* Sets writer->dir, also if it fails. */
int staging_dir_open(struct writer *writer, struct error_text *why);
void staging_dir_close(struct staging_dir *dir, bool removes);

int staging_dir_apply_access(const struct staging_dir *dir, struct error_text *why);
int staging_dir_note_mode(const struct staging_dir *dir, bool is_local); /* see LOCAL_MARK */

/* Warns of each mount's directory that holds files and belongs to none of these writers. */
void staging_dirs_report_strays(const struct store *store, const struct writer *writers);

/* None of these follows a link, since whoever may write to the mount can plant one. */
int open_subdirectory(int above, const char *name);
DIR *open_listing(int above, const char *name);  /* or NULL */
void remove_at(int directory, const char *name); /* with all that is below it */
void remove_below(int directory);
