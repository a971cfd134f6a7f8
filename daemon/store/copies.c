#include "daemon/store/copies.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "base/units.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/space.h"

enum { IN_USE_MS = 30000 }; /* the time that a program may take to open a copy that it asked for */

struct copy {
    struct volume *volume;
    uint64_t mount_id, version, size, used_at;
    struct copy *prev, *next;
    char key[];
};

static struct user_directory *find_user_directory(const struct store *store, uint64_t id)
{
    struct user_directory *directory;
    LL_SEARCH_SCALAR(store->user_directories, directory, id, id);
    return directory;
}

uint64_t copies_user_directory(struct store *store, uint64_t mount_id, uid_t user)
{
    uint64_t id = layout_user_id(mount_id, user);
    if (!find_user_directory(store, id)) {
        struct user_directory *directory = NEW(struct user_directory);
        *directory = (struct user_directory){ id, mount_id, user, store->user_directories };
        store->user_directories = directory;
    }
    return id;
}

static struct path_text code_dir_of(const struct store *store, uint64_t id)
{
    const struct user_directory *own = find_user_directory(store, id);
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    if (own)
        layout_user_code_dir(&text, store->run_dir, own->mount_id, own->user);
    else
        layout_code_dir(&text, store->run_dir, id);
    return path;
}

static struct path_text path_in(const char *code_dir, const char *key, size_t length)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    text_add(&text, code_dir);
    text_add(&text, "/");
    text_add_bytes(&text, key, length);
    if (text.overflow)
        text_cut(&text, 0);
    return path;
}

static struct path_text target_of(const struct copy_op *op, size_t length)
{
    return path_in(op->code_dir.text, op->key, length);
}

static void charge(struct store *store, int64_t change)
{
    store->tiers[CODE_TIER].copy_bytes += (uint64_t)change;
    store->tiers[CODE_TIER].overhead += (uint64_t)change;
}

static void forget(struct store *store, struct copy *copy)
{
    charge(store, -(int64_t)copy->size);
    LIST_TAKE_OUT(store->copies, copy);
    free(copy);
}

/* A program that runs from the copy keeps it, since it is only unlinked. */
static void remove_copy(struct store *store, struct copy *copy)
{
    tier_remove_path(
        &store->tiers[CODE_TIER],
        path_in(code_dir_of(store, copy->mount_id).text, copy->key, strlen(copy->key)).text);
    forget(store, copy);
}

static void forget_all(struct store *store, uint64_t id)
{
    struct copy *copy, *next;
    DL_FOREACH_SAFE(store->copies, copy, next)
        if (copy->mount_id == id)
            forget(store, copy);
}

void copies_forget(struct store *store, uint64_t mount_id)
{
    forget_all(store, mount_id);
    for (struct user_directory **at = &store->user_directories, *each; (each = *at);) {
        if (each->mount_id == mount_id) {
            forget_all(store, each->id);
            *at = each->next;
            free(each);
        } else {
            at = &each->next;
        }
    }
}

static void do_nothing(struct work *work UNUSED)
{
}

void copies_await(struct store *store, struct work *work)
{
    work->run = do_nothing;
    thread_pool_submit(store->tiers[CODE_TIER].ordered_thread, work);
}

void copies_remove(struct volume *volume, volume_filter *chosen, void *context)
{
    struct copy *copy, *next;
    DL_FOREACH_SAFE(volume->store->copies, copy, next)
        if (copy->volume == volume && chosen(context, copy->key))
            remove_copy(volume->store, copy);
}

/* The length of the shortest part of a key, from its start, that `chosen` picks; or 0. */
static size_t topmost_chosen(const char *key, volume_filter *chosen, void *context)
{
    for (size_t length = 0; key[length];) {
        length = (size_t)(strchrnul(key + length + 1, '/') - key);
        if (chosen(context, PATH_OF("%.*s", (int)length, key)))
            return length;
    }
    return 0;
}

void copies_withdraw(struct volume *volume, volume_filter *chosen, void *context)
{
    struct store *store = volume->store;
    struct copy *copy, *next;
    DL_FOREACH_SAFE(store->copies, copy, next) {
        size_t length = copy->volume == volume ? topmost_chosen(copy->key, chosen, context) : 0;
        if (length == 0)
            continue;
        tier_remove_path(&store->tiers[CODE_TIER],
                         path_in(code_dir_of(store, copy->mount_id).text, copy->key, length).text);
        forget(store, copy);
    }
}

void copies_remove_directory(struct volume *volume, const char *key)
{
    for (size_t i = 0; i < volume->mount_count; i++)
        tier_remove_path(
            &volume->store->tiers[CODE_TIER],
            path_in(code_dir_of(volume->store, volume->mount_ids[i]).text, key, strlen(key)).text);
}

static struct copy *find(const struct copy_op *op)
{
    struct copy *copy = op->volume->store->copies;
    while (copy && (copy->mount_id != op->mount_id || strcmp(copy->key, op->key) != 0))
        copy = copy->next;
    return copy;
}

/* A name may have turned from a file into a directory, or back. */
static void remove_conflicts(const struct copy_op *op)
{
    struct copy *copy, *next;
    DL_FOREACH_SAFE(op->volume->store->copies, copy, next)
        if (copy->mount_id == op->mount_id &&
            (path_below(op->key, copy->key) ||
             (op->attr.kind == ENTRY_FILE && path_below(copy->key, op->key))))
            remove_copy(op->volume->store, copy);
}

static void fail(struct copy_op *op, int err)
{
    op->error = error_set(&op->why, err == -ENAMETOOLONG ? err : -EIO,
                          "cannot make a real copy in %s: %s; check that tier and its free space",
                          op->volume->store->tiers[CODE_TIER].path, strerror(-err));
}

/* Makes the directories of the key's first `length` bytes, inside the mount's access directory. */
static int make_parents(struct copy_op *op, size_t length)
{
    struct path_text top = tier_path(&op->volume->store->tiers[CODE_TIER], op->mount_id, "");
    int err = 0;
    /* A directory with the code directory of its own id is known to be accel's. */
    if (access(top.text, F_OK) < 0 && (err = access_dir_make(top.text, &op->access, &op->why)) == 0)
        err = make_directories(PATH_OF("%s/" CODE_DIR_PREFIX "%s", top.text, basename(top.text)),
                               0755);
    struct path_text path = target_of(op, length);
    return err < 0 ? err : *path.text ? make_directories(path.text, 0755) : -ENAMETOOLONG;
}

/* A copy that is on record is looked for all the same, since somebody may have deleted it. */
static void open_file(struct work *work)
{
    struct copy_op *op = CONTAINER_OF(work, struct copy_op, work);
    bool is_file = op->attr.kind == ENTRY_FILE;
    if (op->is_on_record && access(target_of(op, strlen(op->key)).text, F_OK) == 0)
        return;
    int err = make_parents(op, is_file ? 0 : strlen(op->key));
    if (err < 0 || (is_file && (op->fd = open(target_of(op, 0).text,
                                              O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600)) < 0))
        fail(op, err < 0 ? err : -errno);
}

static void take_room(struct copy_op *op)
{
    struct store *store = op->volume->store;
    struct tier *tier = &store->tiers[CODE_TIER];
    uint64_t size = op->attr.size;
    while (store->copies && tier->copy_bytes + size > tier->size / 2 &&
           store->copies->used_at + IN_USE_MS < clock_ms())
        remove_copy(store, store->copies);
    uint64_t room = tier->size - MIN(tier->size, tier->copy_bytes);
    charge(store, (int64_t)size);
    if (size <= room) {
        space_trim(store);
        return;
    }
    op->error = error_set(&op->why, -ENOSPC,
                          "a real copy needs %s, and the tier in %s has %s for copies; enlarge it",
                          SIZE_TEXT(size), tier->path, SIZE_TEXT(room));
    copy_cancel(op);
}

static void report(struct work *work)
{
    struct copy_op *op = CONTAINER_OF(work, struct copy_op, work);
    if (op->fd >= 0)
        take_room(op);
    op->done(op);
}

static void submit(struct copy_op *op, void (*run)(struct work *work))
{
    const struct user_directory *own = find_user_directory(op->volume->store, op->mount_id);
    op->access =
        own ? (struct access_scope){ own->user, getegid(), S_IRWXU } : op->volume->config.access;
    op->code_dir = code_dir_of(op->volume->store, op->mount_id);
    op->work = (struct work){ .run = run, .done = report };
    thread_pool_submit(op->volume->store->tiers[CODE_TIER].ordered_thread, &op->work);
}

void copy_begin(struct copy_op *op)
{
    struct store *store = op->volume->store;
    struct copy *copy = find(op);
    op->error = 0;
    op->fd = -1;
    op->is_on_record = copy && copy->version == op->attr.version;
    if (op->is_on_record) {
        copy->used_at = clock_ms();
        LIST_TAKE_OUT(store->copies, copy);
        DL_APPEND(store->copies, copy);
    } else if (op->attr.kind == ENTRY_DIRECTORY) {
        remove_conflicts(op);
    }
    submit(op, open_file);
}

void copy_cancel(struct copy_op *op)
{
    tier_close_fd(&op->volume->store->tiers[CODE_TIER], op->fd);
    charge(op->volume->store, -(int64_t)op->attr.size);
    op->fd = -1;
}

static void link_into_place(struct work *work)
{
    struct copy_op *op = CONTAINER_OF(work, struct copy_op, work);
    size_t length = strlen(op->key);
    struct path_text path = target_of(op, length);
    struct timespec stamp = { attr_seconds(op->attr.mtime_ns),
                              layout_copy_stamp(op->attr.version) };
    remove_tree(path.text);
    int err = make_parents(op, path_parent_length(op->key, length));
    if (err < 0 || fchmod(op->fd, 0444 | (op->mode & 0111 ? 0111 : 0)) < 0 ||
        futimens(op->fd, (struct timespec[]){ stamp, stamp }) < 0 ||
        linkat(AT_FDCWD, PATH_OF("/proc/self/fd/%d", op->fd), AT_FDCWD, path.text,
               AT_SYMLINK_FOLLOW) < 0)
        fail(op, err < 0 ? err : -errno);
    close(op->fd); /* before anybody is told, since exec refuses a file that is open for writing */
    op->fd = -1;
}

/* The copy goes on record at once. If linking fails, the next request finds that it is missing. */
void copy_finish(struct copy_op *op)
{
    if (!volume_find_mount(op->volume, op->mount_id) &&
        !find_user_directory(op->volume->store, op->mount_id)) {
        copy_cancel(op);
        op->error = error_set(&op->why, -ECANCELED, "its mount has been removed");
        op->done(op);
        return;
    }
    remove_conflicts(op);
    size_t size = strlen(op->key) + 1;
    struct copy *copy = xmalloc(sizeof *copy + size);
    *copy = (struct copy){ op->volume, op->mount_id, op->attr.version, op->attr.size,
                           .used_at = clock_ms() };
    memcpy(copy->key, op->key, size);
    DL_APPEND(op->volume->store->copies, copy);
    submit(op, link_into_place);
}
