#include "daemon/frontends/inotify/watches.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/inotify/replica.h"
#include "ipc/watch.h"

enum {
    IDLE_MS = 10000,   /* a client takes a replica's lock within this time of the reply */
    LISTED_MAX = 4096, /* names of a directory that a new watch puts into the replica */
};

struct user {
    uid_t uid;
    struct replica replica;
    uint64_t used_at;
    struct user *prev, *next;
};

struct watches {
    struct vfs_watcher watcher; /* it is registered while there are users */
    struct mount *mount;
    uv_loop_t *loop;
    struct user *users;
    struct addition *additions;
};

struct addition {
    struct watches *watches; /* NULL once those are closed */
    struct vfs_call call;
    size_t listed;
    struct addition *prev, *next;
    char key[];
};

static struct path_text directory_of(const struct watches *watches)
{
    return format_path("%s/" WATCHES_DIR, mount_directory(watches->mount));
}

static void on_change(struct vfs_watcher *watcher, const struct vfs_change *change)
{
    for (struct user *user = CONTAINER_OF(watcher, struct watches, watcher)->users; user;
         user = user->next)
        replica_repeat(&user->replica, change);
}

static struct user *open_user(struct watches *watches, uid_t uid, const char *name)
{
    struct user *user = NEW(struct user);
    *user = (struct user){ uid, .used_at = clock_ms() };
    if (replica_open(&user->replica, directory_of(watches).text, name) < 0) {
        free(user);
        return NULL;
    }
    if (!watches->users)
        vfs_watch(mount_vfs(watches->mount), &watches->watcher);
    DL_APPEND(watches->users, user);
    return user;
}

static void close_user(struct watches *watches, struct user *user)
{
    replica_close(&user->replica);
    LIST_TAKE_OUT(watches->users, user);
    free(user);
    if (!watches->users)
        vfs_unwatch(mount_vfs(watches->mount), &watches->watcher);
}

/* No user can list WATCHES_DIR, so the random part of a replica's name keeps the others out. */
static struct user *user_of(struct watches *watches, uid_t uid)
{
    struct user *user;
    DL_SEARCH_SCALAR(watches->users, user, uid, uid);
    uint64_t secret;
    if (!user && make_directories(directory_of(watches).text, 0711) == 0 &&
        uv_random(NULL, NULL, &secret, sizeof secret, 0, NULL) == 0)
        user = open_user(watches, uid, PATH_OF("%u-%016lx", uid, secret));
    if (user)
        user->used_at = clock_ms();
    return user;
}

struct watches *watches_new(struct mount *mount, uv_loop_t *loop)
{
    struct watches *watches = NEW(struct watches);
    *watches = (struct watches){ { .changed = on_change }, mount, .loop = loop };
    DIR *directory = opendir(directory_of(watches).text);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const char *rest = entry->d_name;
        uint64_t uid;
        if (text_take_number(&rest, &uid) && *rest == '-')
            open_user(watches, (uid_t)uid, entry->d_name);
    }
    if (directory)
        closedir(directory);
    return watches;
}

static void remove_replica(uv_work_t *work)
{
    remove_tree(work->data);
}

static void free_work(uv_work_t *work, UNUSED int status)
{
    free(work->data);
    free(work);
}

void watches_tick(struct watches *watches)
{
    struct user *user, *next;
    DL_FOREACH_SAFE(watches->users, user, next) {
        if (clock_ms() - user->used_at < IDLE_MS)
            continue;
        user->used_at = clock_ms();
        if (replica_is_in_use(&user->replica))
            continue;
        uv_work_t *work = NEW(uv_work_t);
        work->data = xstrdup(PATH_OF("%s/%s", directory_of(watches).text, user->replica.name));
        uv_queue_work(watches->loop, work, remove_replica, free_work);
        close_user(watches, user);
    }
}

void watches_close(struct watches *watches)
{
    for (struct addition *addition = watches->additions; addition; addition = addition->next)
        addition->watches = NULL;
    while (watches->users)
        close_user(watches, watches->users);
    free(watches);
}

static struct replica *replica_for(const struct addition *addition)
{
    struct user *user =
        addition->watches ? user_of(addition->watches, addition->call.caller->uid) : NULL;
    return user ? &user->replica : NULL;
}

static void finish(struct addition *addition, int error, const char *why)
{
    struct replica *replica = error < 0 ? NULL : replica_for(addition);
    struct vfs_result result = { error < 0 || replica ? error : -ENOSPC, .why = why };
    if (replica) {
        result.data = replica->name;
        result.size = strlen(replica->name);
    }
    if (addition->watches)
        LIST_TAKE_OUT(addition->watches->additions, addition);
    addition->call.done(addition->call.context, &result);
    free(addition);
}

static bool add_listed(void *context, const struct dir_entry *entry)
{
    struct addition *addition = context;
    struct replica *replica = replica_for(addition);
    if (replica)
        replica_add(replica,
                    PATH_OF("%s%s%.*s", addition->key, *addition->key ? "/" : "", entry->length,
                            entry->name),
                    entry->type == DT_DIR);
    return replica && ++addition->listed < LISTED_MAX;
}

static void after_listing(void *context, const struct vfs_result *result)
{
    struct addition *addition = context;
    struct replica *replica = result->error < 0 ? NULL : replica_for(addition);
    if (replica)
        replica_mark_watched(replica, addition->key);
    finish(addition, result->error, result->why);
}

/* The names that a directory has already must be in the replica before the watch is. Otherwise the
 * first change to each would have to create it there, which is an event too. */
static void after_access(void *context, const struct vfs_result *result)
{
    struct addition *addition = context;
    struct replica *replica = result->error < 0 ? NULL : replica_for(addition);
    bool is_directory = S_ISDIR(result->st.st_mode);
    int err = replica ? replica_prepare(replica, addition->key, is_directory) : result->error;
    if (!replica || err < 0 || !is_directory || replica_is_watched(replica, addition->key)) {
        finish(addition, err, result->why);
        return;
    }
    struct vfs_call call = { addition->call.caller, addition->call.job, after_listing,
                             .context = addition };
    vfs_readdir(mount_vfs(addition->watches->mount), &call, addition->key, "", add_listed);
}

void watches_add(struct watches *watches, const struct vfs_call *call, const char *key)
{
    struct addition *addition = xzalloc(sizeof *addition + strlen(key) + 1);
    addition->watches = watches;
    addition->call = *call;
    memcpy(addition->key, key, strlen(key) + 1);
    DL_APPEND(watches->additions, addition);
    struct vfs_call check = { call->caller, call->job, after_access, .context = addition };
    vfs_access(mount_vfs(watches->mount), &check, key, R_OK);
}
