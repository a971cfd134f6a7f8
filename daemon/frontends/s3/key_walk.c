#include "daemon/frontends/s3/key_walk.h"

#include "base/alloc.h"

enum { KEY_ROOM = PATH_MAX + NAME_MAX + 2 };

/* A directory that the walk is in. */
struct level {
    struct level *parent;
    size_t key_length; /* with its slash */
    struct walk_entry entry;
    const char *start;  /* its names must start with this */
    const char *marker; /* what follows its key in the marker; NULL if that is not in it */
    size_t probed;      /* no directory that is shorter than this waits undiscovered */
    bool has_listed, is_own_key_due, is_exhausted;
    char after[NAME_MAX + 2];

    struct walk_entry *names; /* the latest listing */
    size_t name_count, next_name;
    struct walk_entry *waiting; /* directories; the last is the first in the order of keys */
    size_t waiting_count;
};

struct key_walk {
    struct level *level;
    char *prefix, *marker;
    char key[KEY_ROOM];
    char probe[NAME_MAX + 1];
    bool is_probing;
};

static void clear_entry(struct walk_entry *entry)
{
    free(entry->name);
    free((char *)entry->facts.tag);
}

static void clear_entries(struct walk_entry *entries, size_t count)
{
    for (size_t i = 0; entries && i < count; i++)
        clear_entry(&entries[i]);
    free(entries);
}

static struct walk_entry take_entry(struct walk_entry *entry)
{
    struct walk_entry taken = *entry;
    *entry = (struct walk_entry){ 0 };
    return taken;
}

/* Writes the greatest possible name that sorts before these bytes. */
static void name_before(char out[NAME_MAX + 1], const char *name, size_t length)
{
    memset(out, 0xff, NAME_MAX);
    memcpy(out, name, MIN(length, NAME_MAX));
    out[length ? NAME_MAX : 0] = '\0';
    if (length > 0 && length <= NAME_MAX)
        out[length - 1]--;
}

/* The walk's key is that of the directory. */
static void enter(struct key_walk *walk, struct walk_entry entry, const char *start)
{
    struct level *level = NEW(struct level);
    *level = (struct level){ walk->level, strlen(walk->key), entry, .start = start };
    walk->level = level;
    const char *rest = *walk->marker ? text_after(walk->marker, walk->key) : NULL;
    if (!rest || strcmp(rest, start) < 0) {
        name_before(level->after, start, strlen(start));
        return;
    }
    size_t length = strcspn(rest, "/");
    level->marker = rest;
    level->probed = MAX(strlen(start), 1);
    memcpy(level->after, rest, MIN(length + (rest[length] == '/'), NAME_MAX));
}

static void leave(struct key_walk *walk)
{
    struct level *level = walk->level;
    walk->level = level->parent;
    clear_entry(&level->entry);
    clear_entries(level->names, level->name_count);
    clear_entries(level->waiting, level->waiting_count);
    free(level);
}

struct key_walk *key_walk_new(const char *prefix, const char *marker)
{
    struct key_walk *walk = NEW(struct key_walk);
    walk->prefix = xstrdup(prefix);
    walk->marker = xstrdup(strcmp(marker, prefix) < 0 ? "" : marker);
    const char *slash = strrchr(walk->prefix, '/'), *start = slash ? slash + 1 : walk->prefix;
    size_t length = (size_t)(start - walk->prefix);
    if (length < PATH_MAX && strlen(start) <= NAME_MAX &&
        (!*walk->marker || text_after(marker, prefix))) {
        memcpy(walk->key, prefix, length);
        enter(walk, (struct walk_entry){ 0 }, start);
    }
    return walk;
}

void key_walk_free(struct key_walk *walk)
{
    if (!walk)
        return;
    while (walk->level)
        leave(walk);
    free(walk->prefix);
    free(walk->marker);
    free(walk);
}

/* A directory that is the start of the marker's name sorts before that name, and yet has keys after
 * the marker if the marker goes on with a byte up to the slash. Returns its length, or 0. */
static size_t next_probe(struct level *level)
{
    size_t last = level->marker ? MIN(strcspn(level->marker, "/"), NAME_MAX) : 0;
    for (; level->marker && level->probed <= last; level->probed++)
        if ((unsigned char)level->marker[level->probed] <= '/')
            return level->probed;
    return 0;
}

static struct walk_step ask_for_names(struct key_walk *walk, size_t probe_length)
{
    struct level *level = walk->level;
    walk->is_probing = probe_length > 0;
    if (walk->is_probing)
        name_before(walk->probe, level->marker, probe_length);
    return (struct walk_step){ WALK_NEEDS_NAMES,
                               walk->key,
                               .after = walk->is_probing ? walk->probe : level->after,
                               .is_probe = walk->is_probing,
                               .is_first = !level->has_listed,
                               .is_resumed = level->marker != NULL };
}

struct walk_entry walk_entry_of(const struct stat *st, const struct attr *attr,
                                const struct vfs_facts *facts)
{
    return (struct walk_entry){
        .attr = *attr, *facts, st->st_mode, st->st_uid, (uint64_t)st->st_size, st->st_mtime
    };
}

static struct walk_entry copy_item(const struct vfs_item *item)
{
    struct walk_entry entry = walk_entry_of(&item->st, &item->attr, &item->facts);
    entry.name = xstrdup(item->name);
    entry.facts.tag = xstrdup_or_null(item->tag);
    return entry;
}

void key_walk_supply(struct key_walk *walk, const struct vfs_item *items, size_t count,
                     bool is_last)
{
    struct level *level = walk->level;
    level->is_own_key_due = !level->has_listed && !level->marker && !*level->start && *walk->key;
    level->has_listed = true;
    if (walk->is_probing && level->marker) {
        size_t length = level->probed++;
        if (count > 0 && S_ISDIR(items->st.st_mode) && strlen(items->name) == length &&
            memcmp(items->name, level->marker, length) == 0)
            APPEND(level->waiting, level->waiting_count) = copy_item(items);
        return;
    }
    clear_entries(level->names, level->name_count);
    level->names = xmalloc((count + 1) * sizeof *level->names);
    level->name_count = level->next_name = 0;
    for (size_t i = 0; i < count && text_after(items[i].name, level->start); i++)
        level->names[level->name_count++] = copy_item(&items[i]);
    level->is_exhausted = is_last || count == 0 || level->name_count < count;
    if (count > 0)
        snprintf(level->after, sizeof level->after, "%s", items[count - 1].name);
}

void key_walk_skip(struct key_walk *walk)
{
    leave(walk);
}

/* Whether the keys in a directory sort before a name that comes after it in its listing. */
static bool is_passed(const char *directory, const char *name)
{
    const char *rest = text_after(name, directory);
    return !rest || (unsigned char)*rest > '/';
}

static struct walk_step enter_waiting(struct key_walk *walk)
{
    struct level *level = walk->level;
    struct walk_entry entry = level->waiting[--level->waiting_count];
    snprintf(walk->key + level->key_length, KEY_ROOM - level->key_length, "%s/", entry.name);
    enter(walk, entry, "");
    walk->level->is_exhausted = walk->level->key_length >= PATH_MAX;
    return (struct walk_step){ WALK_DIRECTORY, walk->key, .entry = &walk->level->entry,
                               .is_resumed = walk->level->marker != NULL };
}

struct walk_step key_walk_next(struct key_walk *walk)
{
    for (struct level *level; (level = walk->level);) {
        struct walk_entry *next =
            level->next_name < level->name_count ? &level->names[level->next_name] : NULL;
        size_t probe_length = level->is_exhausted ? 0 : next_probe(level);
        walk->key[level->key_length] = '\0';
        if (level->is_own_key_due) {
            level->is_own_key_due = false;
            return (struct walk_step){ WALK_INSIDE, walk->key, &level->entry, .is_empty = !next };
        }
        if (probe_length || (!next && !level->is_exhausted))
            return ask_for_names(walk, probe_length);
        if (level->waiting_count > 0 &&
            (!next || is_passed(level->waiting[level->waiting_count - 1].name, next->name)))
            return enter_waiting(walk);
        if (next && S_ISDIR(next->mode)) {
            level->next_name++;
            APPEND(level->waiting, level->waiting_count) = take_entry(next);
        } else if (next) {
            level->next_name++;
            snprintf(walk->key + level->key_length, KEY_ROOM - level->key_length, "%s", next->name);
            return (struct walk_step){ WALK_FILE, walk->key, .entry = next };
        } else {
            leave(walk);
        }
    }
    return (struct walk_step){ .event = WALK_END };
}
