#include "preload/path/cwd.h"

#include "base/path.h"
#include "preload/path/proc_links.h"
#include "preload/read/upper.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/runtime/procfs.h"
#include "preload/write/mutation.h"

_Atomic bool cwd_on_mount;
_Atomic uint64_t cwd_denied_mkdir;

static _Atomic bool is_in_upper_tree; /* also set after a failed attempt */
static _Atomic unsigned changes;      /* odd while `current` is being written */
static char current[PATH_MAX];        /* empty on a writable mount, where a rename may change it */

bool cwd_decode(char *link)
{
    const char *path = layout_cwd_marked(link);
    if (!path && (!strstr(link, "/" WRITES_DIR "/") || !strstr(link, DELETED_SUFFIX) ||
                  !translate_internal_path(link)))
        return false;
    path = path ? path : link;
    size_t length = strlen(path);
    if (length <= strlen(DELETED_SUFFIX) ||
        strcmp(path + length - strlen(DELETED_SUFFIX), DELETED_SUFFIX) != 0)
        return false;
    length -= strlen(DELETED_SUFFIX);
    memmove(link, path, length);
    link[length] = '\0';
    return true;
}

bool cwd_ask_kernel(struct text *path)
{
    SCRATCH_OR_RETURN(real, false);
    const char *key;
    /* getcwd fails in a deleted directory, but the link in /proc still has its path. */
    bool ours = sys(getcwd, real.data, PATH_MAX) > 0
                    ? (mounts_are_writable() && translate_internal_path(real.data)) ||
                          mount_at(real.data, &key)
                    : read_link(AT_FDCWD, "/proc/self/cwd", real.data) > 0 && cwd_decode(real.data);
    if (ours && path)
        text_add(path, real.data);
    return ours;
}

bool cwd_get(struct text *path)
{
    if (in_vfork())
        return cwd_ask_kernel(path);
    while (cwd_on_mount) {
        unsigned before = changes;
        text_add_bytes(path, current, strnlen(current, sizeof current));
        atomic_thread_fence(memory_order_acquire);
        if (before % 2 == 0 && before == changes)
            return path->length || cwd_ask_kernel(path);
        text_cut(path, 0);
    }
    return false;
}

static void remember(const char *path)
{
    const char *key;
    const struct mount *mount = mount_at(path, &key);
    path = mount && mount->is_writable ? "" : path;
    uint64_t mask = fd_table_lock();
    changes++;
    memcpy(current, path, strlen(path) + 1);
    changes++;
    cwd_on_mount = true;
    fd_table_unlock(mask);
}

void cwd_refresh(void)
{
    if (!mounts_latest || in_vfork())
        return;
    SCRATCH_OR_RETURN(path);
    if (cwd_ask_kernel(&path))
        remember(path.data);
    else
        cwd_on_mount = false;
}

/* Makes the directories that spell out the name below `path`, enters the last, and deletes them
 * all. */
static int enter_below(struct text *path, const struct name *name)
{
    size_t base = path->length;
    text_add(path, CWD_MARKER);
    text_add_hex(path, process_random());
    name_add_path(name, path);
    if (path->length + strlen(DELETED_SUFFIX) >= PATH_MAX - 1)
        return -ENAMETOOLONG;
    long err = 0;
    for (size_t end = base + 1; err == 0 && end <= path->length; end++) {
        char kept = path->data[end];
        if (kept != '/' && kept != '\0')
            continue;
        path->data[end] = '\0';
        if ((err = sys(mkdirat, AT_FDCWD, path->data, 0700)) == 0)
            err = sys(fchmodat, AT_FDCWD, path->data, 0700); /* whatever the umask */
        path->data[end] = kept;
    }
    if (err == 0 && (err = sys(chdir, path->data)) == 0)
        sys(fchmodat, AT_FDCWD, path->data,
            0100); /* so that listing it fails, rather than looks empty */
    for (; path->length > base; text_cut(path, path_parent_length(path->data, path->length)))
        sys(unlinkat, AT_FDCWD, path->data, AT_REMOVEDIR);
    return (int)err;
}

static int enter_upper_tree(struct text *path, const struct name *name)
{
    if (!in_vfork())
        is_in_upper_tree = name->mount->is_writable;
    int err = name->mount->is_writable && !mount_is_in_kernel(name->mount) ? upper_path(name, path)
                                                                           : -EROFS;
    if (err == 0 && sys(chdir, path->data) < 0 &&
        (err = mutation_send(name, &(struct mutation_call){ .mutation.op = MUTATION_ENTER,
                                                            .is_optional = true })) == 0)
        err = (int)sys(chdir, path->data);
    text_cut(path, 0);
    return err;
}

static int enter_deleted_directory(struct text *path, const struct name *name)
{
    static const char *const fallbacks[] = { "/dev/shm", "/tmp" };
    layout_mount_file(path, process.run_dir, name->mount->id, "clients");
    int err = enter_below(path, name);
    for (size_t i = 0; err < 0 && i < ARRAY_LEN(fallbacks); i++) {
        text_cut(path, 0);
        text_add(path, fallbacks[i]);
        err = enter_below(path, name);
    }
    return err;
}

static int enter_kernel_mount(struct text *path, const struct name *name)
{
    name_add_path(name, path);
    int err =
        mount_is_in_kernel(name->mount) && !path->overflow ? (int)sys(chdir, path->data) : -ENODEV;
    text_cut(path, 0);
    return err;
}

int cwd_enter(const struct name *name)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    int err = enter_kernel_mount(&path, name) < 0 && enter_upper_tree(&path, name) < 0
                  ? enter_deleted_directory(&path, name)
                  : 0;
    if (err == 0 && !in_vfork()) {
        text_cut(&path, 0);
        name_add_path(name, &path);
        remember(path.data);
    }
    return err;
}

/* Returns 0 if the working directory is on no writable mount, and 1 if it was entered again. */
static int enter_again(int (*enter)(struct text *path, const struct name *name))
{
    SCRATCH_OR_RETURN(cwd, -ENOMEM);
    SCRATCH_OR_RETURN(path, -ENOMEM);
    const char *key;
    struct mount *mount = cwd_ask_kernel(&cwd) ? mount_at(cwd.data, &key) : NULL;
    if (!mount || !mount->is_writable)
        return 0;
    struct name name = name_of(mount, key, strlen(key));
    int err = enter(&path, &name);
    return err < 0 ? err : 1;
}

void cwd_enter_upper_tree(void)
{
    if (cwd_on_mount && !is_in_upper_tree)
        enter_again(enter_upper_tree);
}

int cwd_leave_upper_tree(void)
{
    if (!mounts_are_writable() || !cwd_is_ours())
        return 0;
    SCRATCH_OR_RETURN(real, 0);
    if (sys(getcwd, real.data, PATH_MAX) <= 0 || !translate_internal_path(real.data))
        return 0;
    if (!in_vfork())
        is_in_upper_tree = false;
    return enter_again(enter_deleted_directory);
}
