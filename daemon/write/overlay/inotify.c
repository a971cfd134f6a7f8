#include "daemon/write/overlay/inotify.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/inotify.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/keyset.h"
#include "base/path.h"
#include "daemon/write/overlay/tree.h"
#include "daemon/write/overlay/upper.h"
#include "daemon/write/staging/staging_dir.h"

enum {
    EVENTS = IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_CLOSE_WRITE | IN_ONLYDIR,
    NOT_WATCHED = -1,
};

struct inotify {
    struct writer *writer;
    int fd;
    uv_poll_t poll;
    enum { POLL_NONE, POLL_OPEN, POLL_CLOSING } poll_state;
    struct overlay_node *watched;
    char *events; /* those before `events_done` have been examined */
    size_t events_size, events_done, events_capacity;
    struct keyset to_scan;
    struct finding *findings;
    bool expects_events, needs_repair, has_warned;
    _Atomic bool is_stopped;
};

void directory_watch_forget(struct overlay_node *directory)
{
    struct inotify *inotify = directory->writer->inotify;
    if (directory->watch > 0) {
        assert(inotify->watched);
        HASH_DELETE(by_watch, inotify->watched, directory);
    }
    directory->watch = 0;
}

void directory_watch_stop(struct overlay_node *directory)
{
    if (directory->watch > 0)
        inotify_rm_watch(directory->writer->inotify->fd, directory->watch);
    directory_watch_forget(directory);
}

void directory_watch_start(struct overlay_node *directory, int fd)
{
    struct inotify *inotify = directory->writer->inotify;
    int watch = inotify_add_watch(inotify->fd, PATH_OF("/proc/self/fd/%d", fd), EVENTS);
    if (watch <= 0) {
        if (!inotify->has_warned)
            log_warning("%s: cannot watch its directories: %s; raise fs.inotify.max_user_watches "
                        "and max_user_instances, or a rename that bypasses libc is seen only when "
                        "the file is closed",
                        inotify->writer->mount_path, strerror(errno));
        inotify->has_warned = true;
        directory->watch = NOT_WATCHED;
        return;
    }
    struct overlay_node *before;
    HASH_FIND(by_watch, inotify->watched, &watch, sizeof watch, before);
    if (before)
        directory_watch_forget(before);
    directory->watch = watch;
    HASH_ADD(by_watch, inotify->watched, watch, sizeof watch, directory);
}

static struct path_text key_in(const struct overlay_node *directory, const char *name)
{
    return format_path("%s%s%s", directory->key, *directory->key ? "/" : "", name);
}

static struct finding *add_finding(struct inotify *inotify, enum finding_kind kind, const char *key)
{
    struct finding *finding = NEW(struct finding);
    *finding = (struct finding){ kind, .key = xstrdup(key) };
    DL_APPEND(inotify->findings, finding);
    return finding;
}

/* Whoever may write to the mount could move in a file that they may not read, for a daemon that is
 * root to open up. The link comes first, so that the file cannot be swapped after the check. */
static int adopt(const struct staging_dir *dir, int directory, const char *name,
                 struct finding *finding)
{
    struct path_text id = format_path("%016" PRIx64, finding->file.id = random_id());
    struct stat st;
    if (linkat(directory, name, dir->data, id.text, 0) < 0)
        return -errno;
    if (fstatat(dir->data, id.text, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(st.st_mode) ||
        st.st_nlink != 2 || (st.st_uid != dir->access.owner && !(st.st_mode & S_IROTH)) ||
        (st.st_uid != geteuid() && geteuid() != 0)) { /* the daemon could not set its access */
        unlinkat(dir->data, id.text, 0);
        return -EPERM;
    }
    finding->file.attributes =
        (struct attr){ .mode = st.st_mode & 0777, .uid = st.st_uid, .gid = st.st_gid };
    finding->inode = st.st_ino;
    return 0;
}

/* A second hard link is taken for a rename, which needs no right to the old name's directory. */
static bool is_forbidden_link(const struct staged_file *file, const struct overlay_node *above)
{
    const struct overlay_node *node = file ? file->node : NULL;
    return node && staging_dir_is_shared(node->writer->dir) && upper_holds(node) &&
           (node->parent != above || above->saved.attributes.mode & S_ISVTX);
}

static void examine_file(const struct overlay_node *above, int directory, const char *name,
                         const char *key)
{
    const struct writer *writer = above->writer;
    struct inotify *inotify = writer->inotify;
    struct xattr_meta meta;
    int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat st;
    bool is_ours = fd >= 0 && fgetxattr(fd, XATTR_META_NAME, &meta, sizeof meta) == sizeof meta &&
                   meta.mount == writer->config.mount_id && fstat(fd, &st) == 0;
    if (fd >= 0)
        close(fd);
    const struct staged_file *file = is_ours ? staged_find(writer, meta.file) : NULL;
    if (file && file->inode != st.st_ino) /* a copy that took the attribute along */
        is_ours = false;
    struct finding *finding =
        add_finding(inotify, is_ours ? FINDING_FILE_MOVED : FINDING_NEW_FILE, key);
    if (is_ours)
        finding->file.id = is_forbidden_link(file, above) ? 0 : meta.file;
    else
        finding->error = adopt(writer->dir, directory, name, finding);
}

/* `event` is 0 in a scan. */
static void examine(struct overlay_node *above, int directory, const char *name, uint32_t event)
{
    struct inotify *inotify = above->writer->inotify;
    struct path_text key = key_in(above, name);
    struct overlay_node *node = overlay_find_node(above->writer, key.text, strlen(key.text));
    const struct staged_file *file = node && !node_is_link(node) ? node->file : NULL;
    struct stat st;
    bool exists = fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
    if (!*key.text || (node && node->is_unshown))
        return;
    if (upper_agrees(node, exists ? &st : NULL)) {
        if (event & IN_CLOSE_WRITE && file && !staged_is_open(file))
            add_finding(inotify, FINDING_REWRITTEN, key.text);
    } else if (exists && S_ISREG(st.st_mode)) {
        examine_file(above, directory, name, key.text);
    } else if (exists && S_ISDIR(st.st_mode) && !file) {
        add_finding(inotify, FINDING_NEW_DIRECTORY, key.text)->file.attributes =
            (struct attr){ .mode = st.st_mode & 01777, .uid = st.st_uid, .gid = st.st_gid };
    } else if (event & IN_DELETE && file) {
        add_finding(inotify, FINDING_DELETED, key.text);
    } else if (node && (exists || !(event & (IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE)))) {
        show_again(node);
    }
}

/* Finds what no event has told of. */
static void scan(struct writer *writer, const char *key)
{
    struct overlay_node *directory = overlay_find_node(writer, key, strlen(key));
    int fd = directory && directory->saved.kind == NODE_DIRECTORY ? upper_open(directory) : -1;
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    for (const struct dirent *entry; stream && (entry = readdir(stream));) {
        if (!path_name_is_valid(entry->d_name, strlen(entry->d_name)))
            continue;
        examine(directory, fd, entry->d_name, 0);
        if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            scan(writer, key_in(directory, entry->d_name).text);
    }
    if (stream)
        closedir(stream);
}

static void repair(struct writer *writer)
{
    EACH_NODE(writer, node)
        if (node->saved.kind == NODE_DIRECTORY
                ? !node->watch || (node->parent && !upper_holds(node))
                : node_is_active(node) && !upper_holds(node))
            show_again(node);
}

static struct overlay_node *watched_by(const struct inotify *inotify,
                                       const struct inotify_event *event)
{
    struct overlay_node *directory;
    HASH_FIND(by_watch, inotify->watched, &event->wd, sizeof event->wd, directory);
    return event->len ? directory : NULL;
}

static void take_event(struct inotify *inotify, const struct inotify_event *event)
{
    struct overlay_node *directory = watched_by(inotify, event);
    int fd = directory ? upper_open(directory) : -1;
    if (event->mask & IN_Q_OVERFLOW)
        inotify_request_scan(inotify, "");
    if (fd < 0)
        return;
    examine(directory, fd, event->name, event->mask);
    close(fd);
}

/* False if it is one of the daemon's own renames, which the nodes already show. */
static bool take_rename(struct inotify *inotify, const struct inotify_event *from,
                        const struct inotify_event *to)
{
    const struct overlay_node *above_from = watched_by(inotify, from),
                              *above_to = watched_by(inotify, to);
    if (!above_from || !above_to)
        return false;
    struct path_text old = key_in(above_from, from->name), new = key_in(above_to, to->name);
    const struct overlay_node *node =
        overlay_find_node(inotify->writer, old.text, strlen(old.text));
    if (!*old.text || !*new.text || !node || node->saved.kind <= NODE_WHITEOUT ||
        (node->saved.kind == NODE_DIRECTORY && upper_holds(node)))
        return false;
    add_finding(inotify, FINDING_RENAMED, old.text)->other_key = xstrdup(new.text);
    return true;
}

/* The kernel's queue is short, so the events are taken at once, even if they must wait here. */
void inotify_read(struct inotify *inotify)
{
    enum { PIECE = 1 << 16 };
    if (inotify->events_done == inotify->events_size)
        inotify->events_done = inotify->events_size = 0;
    for (ssize_t size = 1; size > 0; inotify->events_size += (size_t)MAX(size, 0)) {
        size_t capacity =
            inotify->events_size < PIECE ? 2 * (size_t)PIECE : 4 * inotify->events_size;
        if (inotify->events_size + PIECE > inotify->events_capacity ||
            (inotify->events_size == 0 && inotify->events_capacity != capacity))
            inotify->events = xrealloc(inotify->events, inotify->events_capacity = capacity);
        size = read(inotify->fd, inotify->events + inotify->events_size, PIECE);
    }
}

/* Returns the event at an offset, and moves that past it; NULL at the end. */
static const struct inotify_event *event_at(const struct inotify *inotify, size_t *offset)
{
    if (*offset == inotify->events_size)
        return NULL;
    const struct inotify_event *event = (const struct inotify_event *)(inotify->events + *offset);
    *offset += sizeof *event + event->len;
    return event;
}

/* A rename shows first, and then queues its two events one by one. It holds the lock of the
 * directory until it has done both, and reading the directory waits for that lock. */
static void read_after_renames_in(struct inotify *inotify, const struct overlay_node *directory)
{
    struct dirent64 entry;
    int fd = directory ? upper_open(directory) : -1;
    if (fd >= 0) {
        getdents64(fd, &entry, sizeof entry);
        close(fd);
    }
    inotify_read(inotify);
}

bool inotify_has_move_from(struct inotify *inotify, const struct overlay_node *node)
{
    if (inotify->is_stopped)
        return false;
    read_after_renames_in(inotify, node->parent);
    size_t offset = inotify->events_done;
    for (const struct inotify_event *event; (event = event_at(inotify, &offset));)
        if (event->mask & IN_MOVED_FROM && watched_by(inotify, event) == node->parent &&
            strcmp(event->name, node->name) == 0)
            return true;
    return false;
}

static void take_next_event(struct inotify *inotify)
{
    size_t end = inotify->events_done;
    const struct inotify_event *event = event_at(inotify, &end);
    if (event->mask & IN_MOVED_FROM && end == inotify->events_size)
        read_after_renames_in(inotify, watched_by(inotify, event));
    event = event_at(inotify, &inotify->events_done);
    size_t after_next = inotify->events_done;
    const struct inotify_event *next = event_at(inotify, &after_next);
    if (event->mask & IN_MOVED_FROM && next && next->mask & IN_MOVED_TO &&
        next->cookie == event->cookie && take_rename(inotify, event, next))
        inotify->events_done = after_next;
    else
        take_event(inotify, event);
}

/* It stops at a finding, since what follows must be judged by the nodes as that leaves them. */
void inotify_examine(struct inotify *inotify)
{
    if (inotify->is_stopped)
        return;
    inotify_read(inotify);
    while (!inotify->findings && inotify->events_done < inotify->events_size)
        take_next_event(inotify);
    if (inotify->findings)
        return;
    KEYSET_EACH(&inotify->to_scan, member)
        scan(inotify->writer, member->key);
    keyset_clear(&inotify->to_scan);
    if (inotify->needs_repair && !inotify->findings) {
        inotify->needs_repair = false;
        repair(inotify->writer);
    }
}

void inotify_request_scan(struct inotify *inotify, const char *key)
{
    keyset_add(&inotify->to_scan, key);
    inotify->needs_repair |= !*key;
}

void inotify_expect_events(struct inotify *inotify)
{
    inotify->expects_events = true;
}

/* An owner's close comes just before its message, which should not have to wait for a batch. */
static bool is_close_by_owner(const struct inotify *inotify, const struct inotify_event *event)
{
    const struct overlay_node *directory = watched_by(inotify, event);
    if (!directory || event->mask != IN_CLOSE_WRITE)
        return false;
    struct path_text key = key_in(directory, event->name);
    const struct overlay_node *node =
        overlay_find_node(inotify->writer, key.text, strlen(key.text));
    return node && node->file && staged_is_open(node->file);
}

void inotify_begin_turn(struct inotify *inotify)
{
    if (!inotify->expects_events || inotify->is_stopped)
        return;
    inotify->expects_events = false;
    inotify_read(inotify);
    size_t next = inotify->events_done;
    for (const struct inotify_event *event;
         (event = event_at(inotify, &next)) && is_close_by_owner(inotify, event);)
        inotify->events_done = next;
}

bool inotify_has_findings(const struct inotify *inotify)
{
    return inotify->findings && !inotify->is_stopped;
}

bool inotify_is_behind(const struct inotify *inotify)
{
    return !inotify->is_stopped &&
           (inotify->findings || inotify->events_done < inotify->events_size ||
            inotify->to_scan.members || inotify->needs_repair);
}

struct finding *inotify_take_finding(struct inotify *inotify)
{
    struct finding *finding = inotify_has_findings(inotify) ? inotify->findings : NULL;
    if (finding)
        LIST_TAKE_OUT(inotify->findings, finding);
    return finding;
}

void finding_free(struct finding *finding)
{
    free(finding->key);
    free(finding->other_key);
    free(finding);
}

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    struct inotify *inotify = CONTAINER_OF(poll, struct inotify, poll);
    inotify->expects_events = true;
    writer_wake(inotify->writer);
}

void inotify_pause(struct inotify *inotify, bool pauses)
{
    if (inotify->poll_state == POLL_OPEN && pauses)
        uv_poll_stop(&inotify->poll);
    else if (inotify->poll_state == POLL_OPEN)
        uv_poll_start(&inotify->poll, UV_READABLE, on_readable);
}

struct inotify *inotify_open(struct writer *writer)
{
    struct inotify *inotify = NEW(struct inotify);
    *inotify = (struct inotify){ writer, .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC) };
    return inotify;
}

void inotify_start(struct inotify *inotify)
{
    if (inotify->fd < 0)
        return;
    uv_poll_init(metadata_loop(inotify->writer->metadata), &inotify->poll, inotify->fd);
    inotify->poll_state = POLL_OPEN;
    inotify_pause(inotify, false);
}

static void on_closed(uv_handle_t *poll)
{
    CONTAINER_OF(poll, struct inotify, poll)->poll_state = POLL_NONE;
}

void inotify_stop(struct inotify *inotify)
{
    inotify->is_stopped = true;
    if (inotify->poll_state != POLL_OPEN)
        return;
    inotify->poll_state = POLL_CLOSING;
    uv_close((uv_handle_t *)&inotify->poll, on_closed);
}

bool inotify_is_stopped(const struct inotify *inotify)
{
    return inotify->poll_state == POLL_NONE;
}

void inotify_close(struct inotify *inotify)
{
    struct finding *finding, *next;
    DL_FOREACH_SAFE(inotify->findings, finding, next)
        finding_free(finding);
    if (inotify->fd >= 0)
        close(inotify->fd);
    keyset_clear(&inotify->to_scan);
    free(inotify->events);
    free(inotify);
}
