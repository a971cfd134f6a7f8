/* daemon/frontends/fuse/call.h: a request of the kernel that is under way, as a chain of steps.
 * Each step ends the call, or starts one call of the VFS and names the step that gets its result.
 * That step may run before the VFS's function returns. Loop thread only. */
#pragma once

#include "daemon/frontends/fuse/context.h"

struct call;
typedef void call_step(struct call *call, const struct vfs_result *result);

extern const struct vfs_result no_error;

enum { SPANS_MAX = 32 };

struct call {
    struct kernel_mount *km;
    fuse_req_t request;    /* NULL for work of the daemon's own */
    struct inode *inode;   /* the request's; for a request about a name, the directory */
    struct handle *handle; /* or NULL; it stays open until the call ends */
    struct caller caller;
    uint64_t token; /* it stays the same if the kernel sends the request again */
    bool is_resent;
    struct vfs_call vfs;
    call_step *then;
    call_step *resume; /* follows a sequence of steps */
    struct work work;

    /* The arguments, as far as the request has them. The call owns `name` and `buffer`. */
    char *name, *buffer;
    struct fuse_file_info info;
    uint64_t size, offset;
    struct inode *child; /* that has the name; for a rename the call holds it */
    union {
        struct {
            struct attr attr;
            uint32_t fields;
        } change;
        struct inode *new_parent; /* of a rename or a link, whose new name is in `buffer` */
        struct {
            struct vfs_span *spans[SPANS_MAX];
            size_t span_count;
            uint64_t done;
        } read;
        struct {
            size_t used;
            bool is_plus, has_found;
        } list;
        const char *data; /* of a write */
        struct {
            struct flock range;
            pid_t pid;
            bool is_whole_file, may_wait;
            uint64_t waits_since;
        } lock;
        struct {
            struct inspection *inspection;
            pid_t process;
            uint64_t deadline;
        } close;
    };
    struct {
        struct vfs_file *file;
        call_step *use, *then;
        int error;
    } own;                    /* see call_with_own_file */
    struct call *prev, *next; /* among those that wait for the same thing */
};

struct kernel_mount *kernel_mount_of(fuse_req_t request);

/* `name` may be NULL. The caller is root until call_take_caller. */
struct call *call_new(fuse_req_t request, fuse_ino_t id, const char *name);
struct call *call_of_daemon(struct kernel_mount *km, struct inode *inode);
void call_take_caller(struct call *call);

/* The key of the call's name, or else of its inode. If it has none, this fails the call. */
bool call_key(struct call *call, struct path_text *key);

/* Each gives the argument for a call of the VFS. With the second, the change is made only once if
 * the kernel sends the request to the next daemon too. */
const struct vfs_call *call_then(struct call *call, call_step *then);
const struct vfs_call *call_once_then(struct call *call, call_step *then);

/* Opens the call's key just for this call, which `use` finds in own.file. `use` starts one call of
 * the VFS with call_release_own_file as its step, and `then` gets the first error of all. */
void call_with_own_file(struct call *call, int flags, mode_t mode, call_step *use, call_step *then);
call_step call_release_own_file;

/* Each ends the call. The first is for one that has been answered, and the second takes 0 or a
 * negative errno. The third also logs the result's reason. */
void call_free(struct call *call);
void call_end(struct call *call, int error);
call_step call_end_with_result;
