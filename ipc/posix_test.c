#include "ipc/posix.h"

#include <sys/statvfs.h>

#include "base/unit_test.h"

#define FILE_OF(bytes, tag) .kind = ENTRY_FILE, .size = (bytes), .version = (tag)
#define DIRECTORY .kind = ENTRY_DIRECTORY

static const struct posix_mount read_only = { 0x123456789abcdef0, 10, 20, 0644,
                                              .access_mode = 0700 };
static const struct posix_mount writable = { 0x123456789abcdef0, 10, 20, 0644, true,
                                             .access_mode = 0700 };

static void test_the_overlay_goes_before_the_index(void **state UNUSED)
{
    static const struct {
        const char *why;
        uint64_t kind;
        struct attr over, indexed;
        int index_error, error;
        enum overlay_kind layer;
        uint64_t size;
    } cases[] = {
        { "an object", OVERLAY_NOTHING, { 0 }, { FILE_OF(5, 1) }, .size = 5 },
        { "nothing at all", OVERLAY_NOTHING, .index_error = -ENOENT, .error = -ENOENT },
        { "a removed object", OVERLAY_WHITEOUT, { 0 }, { FILE_OF(5, 1) }, .error = -ENOENT },
        { "below a file", OVERLAY_BELOW_FILE, { 0 }, { FILE_OF(5, 1) }, .error = -ENOTDIR },
        { "staged", OVERLAY_STAGED, { FILE_OF(7, 2) }, { FILE_OF(5, 1) }, 0, 0, OVERLAY_STAGED, 7 },
        { "renamed", OVERLAY_REDIRECT, { FILE_OF(7, 2) }, { 0 }, -EIO, 0, OVERLAY_REDIRECT, 7 },
        { "made", OVERLAY_DIRECTORY, { DIRECTORY }, { 0 }, -ENOENT, 0, OVERLAY_DIRECTORY, 0 },
        { "set",
          OVERLAY_METACOPY,
          { FILE_OF(0, 1) },
          { FILE_OF(5, 1) },
          0,
          0,
          OVERLAY_METACOPY,
          5 },
        { "set, then replaced", OVERLAY_METACOPY, { FILE_OF(0, 2) }, { FILE_OF(5, 1) }, .size = 5 },
        { "set, then removed", OVERLAY_METACOPY, { DIRECTORY }, { 0 }, -ENOENT, .error = -ENOENT },
        { "directory", OVERLAY_METACOPY, { DIRECTORY }, { DIRECTORY }, .layer = OVERLAY_METACOPY },
        { "now a file", OVERLAY_METACOPY, { DIRECTORY }, { FILE_OF(5, 0) }, .size = 5 },
    };
    FOR_EACH_CASE(row, cases) {
        struct overlay_entry entry = { (enum overlay_kind)row->kind, .attr = row->over };
        int err = overlay_merge(&entry, row->index_error, &row->indexed);
        expect(err == row->error, "%s: %d", row->why, err);
        expect(err || (entry.kind == row->layer && entry.attr.size == row->size), "%s", row->why);
    }
}

static void test_stat_shows_each_layer(void **state UNUSED)
{
    enum { KEY = 1000, OTHER_KEY = 2000, REAL_INODE = 77 };
    static const struct {
        const char *why;
        enum overlay_kind layer;
        enum entry_kind kind;
        uint64_t key_hash, inode_from;
        mode_t mode;
        uid_t uid;
        long blocks, seconds, nanoseconds;
    } cases[] = {
        { "an object", OVERLAY_NOTHING, ENTRY_FILE, 0, KEY, S_IFREG | 0644, 10, 16, 3, 0 },
        { "a prefix", OVERLAY_NOTHING, ENTRY_DIRECTORY, 0, KEY, S_IFDIR | 0755, 10, 8,
          DIRECTORY_TIME, 0 },
        { "a metacopy", OVERLAY_METACOPY, ENTRY_FILE, 0, KEY, S_IFREG | 0600, 1, 16, 3, 5 },
        { "a new directory", OVERLAY_DIRECTORY, ENTRY_DIRECTORY, 0, KEY, S_IFDIR | 0600, 1, 8, 3,
          5 },
        { "a new file", OVERLAY_STAGED, ENTRY_FILE, 0, 0, S_IFREG | 0600, 1, 2, 3, 5 },
        { "a staged object", OVERLAY_STAGED, ENTRY_FILE, KEY, KEY, S_IFREG | 0600, 1, 2, 3, 5 },
        { "renamed", OVERLAY_REDIRECT, ENTRY_FILE, OTHER_KEY, OTHER_KEY, S_IFREG | 0600, 1, 16, 3,
          5 },
    };
    FOR_EACH_CASE(row, cases) {
        struct attr attr = { 5000, 1, 3 * SECOND_NS + 5, row->kind, .mode = 0600, .uid = 1 };
        struct overlay_entry entry = { row->layer, attr, row->key_hash, REAL_INODE, 2 };
        struct stat st;
        posix_stat_entry(&writable, KEY, &entry, &st);
        uint64_t inode = row->inode_from ? posix_inode(writable.id, row->inode_from) : REAL_INODE;
        expect(st.st_ino == inode && st.st_dev == makedev(0xacc, 0xcdef0), "%s", row->why);
        expect(st.st_mode == row->mode && st.st_uid == row->uid && st.st_blocks == row->blocks,
               "%s", row->why);
        expect(st.st_mtime == row->seconds && st.st_mtim.tv_nsec == row->nanoseconds, "%s",
               row->why);
        expect(posix_needs_directory_time(&writable, &st) == (row->seconds == DIRECTORY_TIME), "%s",
               row->why);
    }
}

static void test_statfs_shows_space_only_if_writable(void **state UNUSED)
{
    struct statfs st;
    posix_statfs(&read_only, 8 * KiB, 4 * KiB, &st);
    assert_true(st.f_flags & ST_RDONLY && st.f_blocks > 2 && st.f_bavail == 0);
    posix_statfs(&writable, 8 * KiB, 4 * KiB, &st);
    assert_true(!(st.f_flags & ST_RDONLY) && st.f_blocks == 2 && st.f_bavail == 1);
}

static void test_open_follows_its_flags(void **state UNUSED)
{
    static const struct attr small = { FILE_OF(1, 1) }, large = { FILE_OF(MiB, 1) };
    static const struct attr directory = { DIRECTORY };
    static const struct {
        const char *why;
        struct open_facts open;
        int if_read_only, if_writable;
    } cases[] = {
        { "reading", { O_RDONLY, .attr = &small }, OPEN_READ, OPEN_READ },
        { "reading nothing", { O_RDONLY, .error = -ENOENT }, -ENOENT, -ENOENT },
        { "writing", { O_WRONLY, .attr = &small }, -EROFS, OPEN_STAGE },
        { "emptying", { O_TRUNC, .attr = &small }, -EROFS, OPEN_STAGE },
        { "a path alone", { O_PATH | O_RDWR | O_CREAT, .attr = &small }, OPEN_READ, OPEN_READ },
        { "creating", { O_CREAT, .error = -ENOENT }, -EROFS, OPEN_STAGE },
        { "no parent",
          { O_CREAT, .error = -ENOENT, .parent_error = -ENOENT },
          -ENOENT,
          OPEN_STAGE },
        { "a slash", { O_CREAT, .ends_in_slash = true, .error = -ENOTDIR }, -EISDIR, -EISDIR },
        { "a dot",
          { O_CREAT | O_EXCL, .ends_in_dots = true, .attr = &directory },
          -EEXIST,
          -EEXIST },
        { "exclusive", { O_CREAT | O_EXCL, .attr = &small }, -EEXIST, OPEN_STAGE },
        { "a lock file", { O_CREAT, .attr = &small, .may_write = true }, OPEN_READ, OPEN_STAGE },
        { "a reader's lock file", { O_CREAT, .attr = &small }, OPEN_READ, OPEN_READ },
        { "no lock file", { O_CREAT, .attr = &large, .may_write = true }, OPEN_READ, OPEN_READ },
        { "creating a directory", { O_CREAT | O_DIRECTORY, .error = 0 }, -EINVAL, -EINVAL },
        { "creating over a directory", { O_CREAT, .attr = &directory }, -EISDIR, -EISDIR },
        { "listing a file", { O_DIRECTORY, .attr = &small }, -ENOTDIR, -ENOTDIR },
        { "temporary", { O_TMPFILE | O_RDWR, .attr = &directory }, -EROFS, OPEN_STAGE },
        { "temporary, to read", { O_TMPFILE, .attr = &directory }, -EINVAL, -EINVAL },
    };
    FOR_EACH_CASE(row, cases)
        for (int is_writable = 0; is_writable < 2; is_writable++) {
            struct open_facts open = row->open;
            open.flags = posix_open_flags(open.flags);
            open.is_writable = is_writable;
            int result = posix_open_begin(&open);
            if (result == OPEN_LOOK_UP)
                result = posix_open_finish(&open);
            expect(result == (is_writable ? row->if_writable : row->if_read_only), "%s, %d: %d",
                   row->why, is_writable, result);
        }
}

static void test_access_grants_rights_by_class(void **state UNUSED)
{
    enum { DAEMON = 5, OWNER = 10, GROUP = 20, BOTH = R_OK | W_OK };
    static const gid_t groups[] = { 7, GROUP };
    static const struct {
        const char *why;
        struct caller caller;
        mode_t mode;
        int rights;
    } cases[] = {
        { "root", { .uid = 0 }, 0, BOTH },
        { "the daemon's user", { .uid = DAEMON }, 0, BOTH },
        { "the owner", { .uid = OWNER }, 0700, BOTH },
        { "the owner always reads", { OWNER, .gid = GROUP }, 0070, R_OK },
        { "the group", { 11, .gid = GROUP }, 0750, R_OK },
        { "a supplementary group", { 11, 1, 0, 2, groups }, 0770, BOTH },
        { "the group is not everyone", { 11, .gid = GROUP }, 0707, 0 },
        { "a stranger", { 11, 1, 0, 1, groups }, 0770, 0 },
        { "writing needs reading", { .uid = 11 }, 0772, 0 },
        { "everyone", { .uid = 11 }, 0755, R_OK },
    };
    FOR_EACH_CASE(row, cases) {
        struct access_scope access = { OWNER, GROUP, row->mode };
        expect(posix_mount_rights(&row->caller, &access, DAEMON) == row->rights, "%s", row->why);
    }
}

#define ENTRY(mode, user, group)                               \
    {                                                          \
        .st_mode = (mode), .st_uid = (user), .st_gid = (group) \
    }

static const struct caller root, owner = { 1, .gid = 5 }, member = { 2, .gid = 5 },
                                 stranger = { 3, .gid = 6 };
static const struct posix_mount shared = { 1, 0, 5, 0664, true, true, 0770 };

static void test_the_access_call(void **state UNUSED)
{
    enum { BOTH = R_OK | W_OK };
    static const struct {
        const char *why;
        const struct posix_mount *mount;
        const struct caller *caller;
        mode_t shown;
        int rights, mode, error;
    } cases[] = {
        { "reading", &read_only, &stranger, 0644, R_OK, R_OK, 0 },
        { "no rights", &read_only, &owner, 0644, 0, F_OK, -EACCES },
        { "an unknown bit", &read_only, &owner, 0644, R_OK, 8, -EINVAL },
        { "a read-only mount", &read_only, &root, 0644, BOTH, W_OK, -EROFS },
        { "a writer", &writable, &owner, 0644, BOTH, W_OK, 0 },
        { "a reader", &writable, &owner, 0644, R_OK, W_OK, -EACCES },
        { "a protected file", &writable, &owner, 0555, BOTH, W_OK, -EACCES },
        { "root and a protected file", &writable, &root, 0, BOTH, BOTH, 0 },
        { "running data", &writable, &root, 0666, BOTH, X_OK, -EACCES },
        { "running a program", &writable, &member, 0710, R_OK, X_OK, 0 },
        { "root searching", &read_only, &root, S_IFDIR, R_OK, X_OK, 0 },
        { "the owner's bits alone", &writable, &owner, 0066, BOTH, R_OK, -EACCES },
        { "the group's bits alone", &writable, &member, 0606, BOTH, R_OK, -EACCES },
        { "the others' bits", &writable, &stranger, 0660, BOTH, R_OK, -EACCES },
    };
    FOR_EACH_CASE(row, cases) {
        struct stat st = ENTRY(row->shown, 1, 5);
        expect(posix_check_access(row->mount, &st, row->caller, row->rights, row->mode) ==
                   row->error,
               "%s", row->why);
    }
}

static void test_removing_a_name(void **state UNUSED)
{
    static const struct {
        const char *why;
        const struct caller *caller;
        mode_t mode;
        uid_t directory_owner;
        int error;
    } cases[] = {
        { "an open directory", &member, 0777, 0, 0 },
        { "no right to write", &member, 0755, 0, -EACCES },
        { "no right to search", &member, 0766, 0, -EACCES },
        { "another's file in a sticky one", &member, 01777, 0, -EPERM },
        { "one's own file there", &owner, 01777, 0, 0 },
        { "one's own sticky directory", &member, 01777, 2, 0 },
        { "root", &root, 01000, 2, 0 },
    };
    const struct stat file = ENTRY(0666, 1, 5);
    FOR_EACH_CASE(row, cases) {
        struct stat directory = ENTRY(S_IFDIR | row->mode, row->directory_owner, 5);
        expect(posix_may_remove(row->caller, &directory, &file) == row->error, "%s", row->why);
    }
}

static void test_setting_attributes(void **state UNUSED)
{
    enum { MODE = POSIX_SET_MODE, UID = POSIX_SET_UID, GID = POSIX_SET_GID };
    enum { TIME = POSIX_SET_MTIME, NOW = TIME | POSIX_SET_ATIME | POSIX_SET_NOW };
    static const struct {
        const char *why;
        const struct caller *caller;
        uint32_t fields, was[3], given[3]; /* the mode, the owner and the group */
        int error;
        uint32_t is[3];
    } cases[] = {
        { "chmod", &owner, MODE, { 0644, 1, 5 }, { 0600 }, 0, { 0600, 1, 5 } },
        { "another's file", &member, MODE, { 0666, 1, 5 }, { 0666 }, .error = -EPERM },
        { "the mount owner's file", &member, MODE, { 0600, 0, 5 }, { 0666 }, .error = -EPERM },
        { "an object of nobody's", &member, MODE, { 0664, 0, 5 }, { 0600 }, 0, { 0600, 2, 5 } },
        { "one that is not writable", &stranger, MODE, { 0664, 0, 5 }, { 0 }, .error = -EPERM },
        { "setgid of another group", &owner, MODE, { 0644, 1, 6 }, { 02755 }, 0, { 0755, 1, 6 } },
        { "giving it away", &owner, UID, { 0644, 1, 5 }, { 0, 2 }, .error = -EPERM },
        { "a foreign group", &owner, GID, { 0644, 1, 5 }, { 0, 0, 6 }, .error = -EPERM },
        { "one's own group", &owner, GID, { 0644, 1, 6 }, { 0, 0, 5 }, 0, { 0644, 1, 5 } },
        { "chown of a program", &root, UID, { 06755, 1, 5 }, { 0, 2 }, 0, { 0755, 2, 5 } },
        { "a time", &member, TIME, { 0666, 1, 5 }, .error = -EPERM },
        { "touch", &member, NOW, { 0666, 1, 5 }, .is = { 0666, 1, 5 } },
        { "touch with no right", &member, NOW, { 0644, 1, 5 }, .error = -EACCES },
    };
    FOR_EACH_CASE(row, cases) {
        struct stat st = ENTRY(S_IFREG | row->was[0], row->was[1], row->was[2]);
        struct attr attr = { .mode = row->given[0], row->given[1], row->given[2] };
        int err = posix_set_attributes(&shared, row->caller, &st, row->fields, &attr);
        expect(err == row->error, "%s", row->why);
        expect(err < 0 ||
                   (attr.mode == row->is[0] && attr.uid == row->is[1] && attr.gid == row->is[2]),
               "%s", row->why);
    }
}

static void test_what_is_closed(void **state UNUSED)
{
    static const struct {
        const char *why;
        mode_t mode;
        gid_t group;
        bool is_closed;
    } cases[] = {
        { "readable by all", S_IFREG | 0644, 6, false },
        { "private", S_IFREG | 0600, 5, true },
        { "of the mount's group", S_IFREG | 0640, 5, false },
        { "of another group", S_IFREG | 0640, 6, true },
        { "closed to one group", S_IFREG | 0604, 6, true },
        { "an open directory", S_IFDIR | 0750, 5, false },
        { "one that cannot be listed", S_IFDIR | 0711, 5, true },
        { "one that cannot be searched", S_IFDIR | 0744, 5, true },
    };
    FOR_EACH_CASE(row, cases) {
        struct stat st = ENTRY(row->mode, 1, row->group);
        expect(posix_is_closed(&shared, &st) == row->is_closed, "%s", row->why);
        expect(!posix_is_closed(&writable, &st), "%s, on a mount of one user", row->why);
    }
}

/* Every name is one letter. In `overlay`, a capital stands for a whiteout of the small letter. */
static void test_listings_are_merged(void **state UNUSED)
{
    static const struct {
        const char *why, *listed, *overlay, *after;
        unsigned skipped;
        const char *shown; /* capitals come from the overlay */
    } cases[] = {
        { "neither", NULL, "", "", 0, "" },
        { "the index alone", "abc", "", "", 0, "abc" },
        { "the overlay alone, unsorted", NULL, "dbeac", "", 0, "ABCDE" },
        { "interleaved", "bd", "eca", "", 0, "AbCdE" },
        { "a name in both", "abc", "b", "", 0, "aBc" },
        { "whiteouts", "abc", "BD", "", 0, "ac" },
        { "after a name", "bd", "ace", "c", 0, "dE" },
        { "after a name that has gone", "ad", "be", "c", 0, "dE" },
        { "a whiteout takes a position", "abcd", "B", "", 3, "d" },
        { "skipped past the end", "ab", "c", "", 9, "" },
    };
    FOR_EACH_CASE(row, cases) {
        struct index ix = { xzalloc(16 * KiB), .size = 16 * KiB };
        struct listing *listing = index_at(&ix, 1, 0);
        for (const char *name = row->listed; name && *name; name++) {
            struct record *record = index_record(&ix, 16 * (listing->count + 1));
            record->kind = ENTRY_FILE;
            record->text[record->name_length++] = *name;
            listing->children[listing->count++] = index_ref_of(&ix, record);
        }
        struct dir_entry overlay[8], entry;
        struct dir_cursor cursor = { &ix, row->listed ? listing : NULL, .overlay = overlay };
        for (const char *name = row->overlay; *name; name++)
            overlay[cursor.overlay_count++] =
                (struct dir_entry){ &"abcde"[(*name | ' ') - 'a'], 0, 1,
                                    *name < 'a' ? DT_UNKNOWN : DT_DIR };
        dir_entries_sort(overlay, cursor.overlay_count);
        dir_cursor_seek(&cursor, row->after, strlen(row->after));
        dir_cursor_skip(&cursor, row->skipped);
        char shown[16] = "", *end = shown;
        while (dir_cursor_next(&cursor, &entry))
            if (entry.type != DT_UNKNOWN)
                *end++ = (char)(entry.type == DT_DIR ? *entry.name - 'a' + 'A' : *entry.name);
        expect_text(row->why, shown, row->shown);
        free(ix.header);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_overlay_goes_before_the_index),
        cmocka_unit_test(test_stat_shows_each_layer),
        cmocka_unit_test(test_statfs_shows_space_only_if_writable),
        cmocka_unit_test(test_open_follows_its_flags),
        cmocka_unit_test(test_access_grants_rights_by_class),
        cmocka_unit_test(test_the_access_call),
        cmocka_unit_test(test_removing_a_name),
        cmocka_unit_test(test_setting_attributes),
        cmocka_unit_test(test_what_is_closed),
        cmocka_unit_test(test_listings_are_merged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
