#include "daemon/write/permission.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/overlay/view.h"

_Static_assert((int)POSIX_SET_NOW == MUTATION_TIMES_NOW && (int)POSIX_SET_MODE == MUTATION_SET_MODE,
               "the rules take a mutation's flags");

/* The text of a process's uid_map or gid_map, if that is not the daemon's; else NULL. */
static char *other_map(pid_t pid, const char *name)
{
    char *ours = NULL, *theirs = NULL;
    size_t size;
    if (pid && read_whole_file(PATH_OF("/proc/self/%s", name), 64 * KiB, &ours, &size) == 0 &&
        read_whole_file(PATH_OF("/proc/%d/%s", pid, name), 64 * KiB, &theirs, &size) == 0 &&
        strcmp(ours, theirs) == 0) {
        free(theirs);
        theirs = NULL;
    }
    free(ours);
    return theirs;
}

/* Each line of a map is the first id inside, the first outside, and a count. */
static uint32_t id_outside(pid_t pid, const char *name, uint32_t id)
{
    char *map = other_map(pid, name);
    uint32_t outside = id;
    for (char *at = map, *before = NULL; at && at != before;) {
        before = at;
        unsigned long first = strtoul(at, &at, 10), mapped = strtoul(at, &at, 10);
        if (id - first < strtoul(at, &at, 10))
            outside = (uint32_t)(mapped + (id - first));
    }
    free(map);
    return outside;
}

bool writer_exempts(const struct writer *writer, const struct caller *caller)
{
    char *map = writer->posix.is_shared ? NULL : other_map(caller->pid, "uid_map");
    bool is_other = map != NULL;
    free(map);
    return is_other;
}

void permission_take_caller(struct write_op *op, const struct caller *caller)
{
    struct mutation *mutation = &op->mutation;
    struct attr *given = &mutation->attributes;
    bool makes = mutation->op == MUTATION_OPEN || mutation->op == MUTATION_MKDIR ||
                 mutation->op == MUTATION_SYMLINK;
    bool names_others = caller && (makes ? given->uid != caller->uid || given->gid != caller->gid
                                         : mutation->op == MUTATION_SET && caller->uid != 0);
    op->is_exempt = !caller || (names_others && writer_exempts(op->writer, caller));
    if (op->is_exempt) {
        op->caller = (struct caller){ .uid = makes ? given->uid : 0, .gid = given->gid };
        return;
    }
    op->caller = *caller;
    size_t size = caller->group_count * sizeof *caller->groups;
    op->caller.groups = size ? memcpy(xmalloc(size), caller->groups, size) : NULL;
    if (names_others && mutation->flags & MUTATION_SET_UID)
        given->uid = id_outside(caller->pid, "uid_map", given->uid);
    if (names_others && mutation->flags & MUTATION_SET_GID)
        given->gid = id_outside(caller->pid, "gid_map", given->gid);
}

static int unless_exempt(struct write_op *op, int error)
{
    if (error < 0 && !op->is_exempt)
        op->is_exempt = writer_exempts(op->writer, &op->caller);
    return op->is_exempt ? 0 : error;
}

int permit_access(struct write_op *op, const struct stat *st, int rights)
{
    return unless_exempt(op, posix_permits(&op->caller, st, rights));
}

static struct path_text parent_of(const char *key)
{
    return format_path("%.*s", (int)path_parent_length(key, strlen(key)), key);
}

static struct stat stat_of(const struct writer *writer, const struct attr *attr)
{
    struct stat st;
    posix_stat_entry(&writer->posix, 0, &(struct overlay_entry){ OVERLAY_METACOPY, .attr = *attr },
                     &st);
    return st;
}

/* In a bucket a directory goes with its last file, and comes with its first. So one that is missing
 * counts as what the overlay remembers of it, or else as the directory above it. */
static struct stat stat_of_directory(const struct writer *writer, const char *key)
{
    struct stat st;
    int err = view_stat(writer, key, &st);
    if (err == 0)
        return st;
    const struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    if (node && node->saved.kind == NODE_DIRECTORY) {
        struct attr attributes = overlay_attributes(node);
        return stat_of(writer, &attributes);
    }
    if (err == -ENOENT && *key) {
        char *above = xstrndup(key, path_parent_length(key, strlen(key)));
        st = stat_of_directory(writer, above);
        free(above);
    } else {
        posix_stat(&writer->posix, 0, &(struct attr){ .kind = ENTRY_DIRECTORY }, &st);
    }
    return st;
}

/* False for a directory that shows the mount's defaults, and for anything else. */
static bool has_own_mode(const struct writer *writer, const char *key, size_t length)
{
    const struct overlay_node *node = overlay_find_node(writer, key, length);
    if (node && node->saved.kind != NODE_CLEAR)
        return node->saved.kind == NODE_DIRECTORY;
    if (writer->attributes == ATTRIBUTES_OFF)
        return false;
    struct answer answer = lower_answer(writer, key);
    return answer.error == 0 && answer.record->kind == ENTRY_DIRECTORY &&
           record_attr(answer.record).mode;
}

int permit_search(struct write_op *op, const char *key)
{
    if (op->is_exempt || op->caller.uid == 0)
        return 0;
    char *above = xstrdup(key);
    int err = 0;
    for (size_t length = strlen(key); err == 0 && length > 0;) {
        above[length = path_parent_length(above, length)] = '\0';
        if (has_own_mode(op->writer, above, length)) {
            struct stat st = stat_of_directory(op->writer, above);
            err = permit_access(op, &st, X_OK);
        }
    }
    free(above);
    return err;
}

int permit_removal(struct write_op *op, const char *key)
{
    struct stat directory = stat_of_directory(op->writer, parent_of(key).text);
    struct stat st = { .st_uid = op->writer->posix.uid };
    view_stat(op->writer, key, &st);
    return unless_exempt(op, posix_may_remove(&op->caller, &directory, &st));
}

int permit_creation_in(struct write_op *op, const char *directory, struct attr *attr)
{
    struct stat st = stat_of_directory(op->writer, directory);
    if (attr)
        posix_inherit(&op->caller, &st, attr);
    return unless_exempt(op, posix_may_create(&op->caller, &st));
}

int permit_creation(struct write_op *op, const char *key, struct attr *attr)
{
    return permit_creation_in(op, parent_of(key).text, attr);
}

bool permission_depends_on_owner(const struct write_op *op, const char *key)
{
    if (op->is_exempt || op->caller.uid == 0)
        return false;
    struct stat directory = stat_of_directory(op->writer, parent_of(key).text);
    return directory.st_mode & S_ISVTX && directory.st_uid != op->caller.uid;
}

/* Any writer may take over an entry that shows the mount's defaults. That must not hold for a link,
 * whose mode says nothing, nor open a way around a sticky directory. */
static struct posix_mount rules_for(const struct write_op *op, const char *key,
                                    const struct attr *attr)
{
    struct posix_mount rules = op->writer->posix;
    if (attr->kind == ENTRY_LINK || (key && *key && permission_depends_on_owner(op, key)))
        rules.uid = (uid_t)-1;
    return rules;
}

int permit_setting(struct write_op *op, const char *key, struct attr *attr)
{
    uint32_t flags = op->mutation.flags;
    struct stat st = stat_of(op->writer, attr);
    struct attr wanted = op->mutation.attributes;
    struct posix_mount rules = rules_for(op, key, attr);
    int err = posix_set_attributes(&rules, &op->caller, &st, flags, &wanted);
    if (err < 0)
        return err;
    attr_take_access(attr, &wanted);
    attr->atime_ns = flags & MUTATION_SET_ATIME ? wanted.atime_ns : attr->atime_ns;
    attr->mtime_ns = flags & MUTATION_SET_MTIME ? wanted.mtime_ns : attr->mtime_ns;
    return 0;
}

static bool has_part_in(const struct write_op *op, const struct owner *owner)
{
    const struct mutation *mutation = &op->mutation;
    bool joins = mutation->op == MUTATION_JOIN && !owner->process_id &&
                 owner->pid == (uint32_t)mutation->pid;
    return joins || owner->handle == mutation->handle || owner->handle == mutation->parent ||
           (owner->grantee == op->caller.uid + UINT64_C(1) && owner->flags & OWNER_MAY_WRITE);
}

bool permission_is_stranger(const struct write_op *op)
{
    const struct staged_file *file = staged_find(op->writer, op->mutation.file);
    if (!file || !op->writer->posix.is_shared || op->is_exempt)
        return false;
    for (size_t i = 0; i < file->owner_count; i++)
        if (has_part_in(op, &file->owners[i]))
            return false;
    struct stat st = stat_of(op->writer, &file->saved.attributes);
    return op->caller.uid != st.st_uid && posix_permits(&op->caller, &st, W_OK) != 0;
}
