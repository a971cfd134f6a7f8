/* daemon/store/copies.h: real copies of files, for what the library cannot follow: the dynamic
 * loader, exec, and programs without the library. Each mount has its own, in its code directory
 * (ipc/layout.h). They count against CODE_TIER, and the least recently used go first.
 *
 * Threading: the loop thread only. The file calls run on the tier's threads, in order. */
#pragma once

#include "daemon/store/store.h"

struct copy_op {
    struct volume *volume; /* the caller sets these six */
    uint64_t mount_id;
    const char *key;
    struct attr attr; /* of a file or a directory */
    mode_t mode;
    void (*done)(struct copy_op *op);

    int error; /* 0, or a negative errno with the reason in `why` */
    struct error_text why;
    int fd;

    struct work work; /* private */
    struct access_scope access;
    struct path_text code_dir;
    bool is_on_record;
};

/* If `done` finds neither an error nor a descriptor, the copy is in place, and stays for a while.
 * With a descriptor, the caller writes the file's bytes to it and calls one of the other two. */
void copy_begin(struct copy_op *op);
void copy_finish(struct copy_op *op); /* calls `done` again, maybe before it returns */
void copy_cancel(struct copy_op *op);

/* Returns the id of a code directory that only this user of the mount can enter. It takes the place
 * of the mount's id, for copies from any volume. */
uint64_t copies_user_directory(struct store *store, uint64_t mount_id, uid_t user);

/* Calls `work->done` once the copies that were removed so far are gone from the disk. */
void copies_await(struct store *store, struct work *work);

/* Removes the copies that `chosen` picks. */
void copies_remove(struct volume *volume, volume_filter *chosen, void *context);

/* The same, together with the directories above them that it picks, whose names must go too. */
void copies_withdraw(struct volume *volume, volume_filter *chosen, void *context);
void copies_remove_directory(struct volume *volume, const char *key); /* that has no copy in it */

/* Forgets the copies of a mount and of its users, and leaves their files. */
void copies_forget(struct store *store, uint64_t mount_id);
