/* Listing: streams, getdents64, and the walkers that glibc builds on its own internal calls. */
#include <fts.h>
#include <ftw.h>
#include <glob.h>

#include "pytest/preload/programs/probe.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* readdir_r still has callers */

/* Walkers meet names in the file system's own order, so they are added up, not printed. */
static unsigned seen, seen_sum;

static void see(const char *path, long detail)
{
    if (strncmp(path, root, strlen(root)) == 0)
        path += strlen(root);
    seen++;
    seen_sum += digest(path, strlen(path)) * (unsigned)(2 * detail + 1);
}

static void show_seen(void)
{
    say("saw %u names, %08x", seen, seen_sum);
    seen = seen_sum = 0;
}

CASE(streams)
{
    LISTS(opendir(root));
    LISTS(opendir(at("many/")));
    LISTS(opendir(at("hello.txt")));
    LISTS(opendir(at("missing")));
    LISTS(fdopendir(open_in_tree("dir")));
    LISTS(fdopendir(open_in_tree("hello.txt")));
    DIR *directory = opendir(at("dir"));
    NEED(directory);
    int fd = dirfd(directory);
    SHOW(fcntl(fd, F_GETFD));
    OPENS(openat(fd, "inner.txt", O_RDONLY));
    SHOW(closedir(directory));
    SHOW(fcntl(fd, F_GETFD));
}

CASE(every_readdir)
{
    DIR *directory = opendir(at("many"));
    struct dirent entry, *result;
    struct dirent64 entry64, *result64;
    NEED(directory);
    while ((result64 = readdir64(directory)))
        see(result64->d_name, result64->d_type);
    show_seen();
    rewinddir(directory);
    while (readdir_r(directory, &entry, &result) == 0 && result)
        see(entry.d_name, entry.d_type);
    show_seen();
    rewinddir(directory);
    while (readdir64_r(directory, &entry64, &result64) == 0 && result64)
        see(entry64.d_name, entry64.d_type);
    show_seen();
}

CASE(entries_agree_with_stat)
{
    DIR *directory = opendir(at("dir"));
    NEED(directory);
    for (struct dirent *entry; (entry = readdir(directory));) {
        NEED(fstatat(dirfd(directory), entry->d_name, &info, 0) == 0);
        see(entry->d_name, entry->d_ino == info.st_ino && entry->d_type == IFTODT(info.st_mode));
    }
    show_seen();
}

CASE(seekdir)
{
    static long places[MANY];
    static char names[MANY][NAME_MAX + 1];
    DIR *directory = opendir(at("many"));
    NEED(directory);
    for (int i = 0; i < MANY; i++) {
        places[i] = telldir(directory);
        stpcpy(names[i], readdir(directory)->d_name);
    }
    for (int i = MANY - 1; i >= 0; i -= 33) {
        seekdir(directory, places[i]);
        SHOW(strcmp(readdir(directory)->d_name, names[i]));
    }
}

static void see_records(long size)
{
    for (char *next = buffer; next < buffer + size; next += ((struct dirent64 *)next)->d_reclen)
        see(((struct dirent64 *)next)->d_name, ((struct dirent64 *)next)->d_type);
}

CASE(getdents)
{
    int fd = open_in_tree("many"), copy = dup(fd);
    long size;
    SHOW(getdents64(fd, buffer, 8));
    while ((size = getdents64(fd, buffer, 100)) > 0)
        see_records(size);
    show_seen();
    SHOW(getdents64(copy, buffer, PAGES));
    SHOW(lseek(copy, 0, SEEK_SET));
    while ((size = syscall(SYS_getdents64, fd, buffer, PAGES)) > 0)
        see_records(size);
    show_seen();
    off_t base;
    see_records(getdirentries(open_in_tree("dir"), buffer, PAGES, &base));
    show_seen();
    SHOW(getdents64(open_in_tree("hello.txt"), buffer, PAGES));
}

/* Python's os.listdir(fd) lists a duplicate and rewinds it for the next caller. */
CASE(duplicates_share_a_position)
{
    int fd = open_in_tree("dir");
    LISTS(fdopendir(dup(fd)));
    DIR *directory = fdopendir(dup(fd));
    NEED(directory);
    SHOW(readdir(directory) != NULL);
    rewinddir(directory);
    closedir(directory);
    LISTS(fdopendir(fd));
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void show_list(struct dirent **list, int count)
{
    for (int i = 0; i < count; i++) {
        say("%s, type %d", list[i]->d_name, list[i]->d_type);
        free(list[i]);
    }
    if (count >= 0)
        free(list);
}

CASE(scandir)
{
    struct dirent **list = NULL;
    struct dirent64 **list64 = NULL;
    int count, fd = open_in_tree("dir");
    SHOW(count = scandir(root, &list, is_visible, alphasort));
    show_list(list, count);
    SHOW(count = scandir64(at("dir"), &list64, NULL, versionsort64));
    show_list((struct dirent **)list64, count);
    SHOW(count = scandirat(fd, "deep", &list, NULL, alphasort));
    show_list(list, count);
    SHOW(scandirat64(fd, "../many", &list64, NULL, NULL));
    SHOW(scandir(at("missing"), &list, NULL, NULL));
    SHOW(scandir(at("empty"), &list, NULL, NULL));
}

static void show_matches(const char *pattern, int flags)
{
    glob_t found = { 0 };
    int result = glob(pattern, flags, NULL, &found);
    say("glob %s: %d, flags %x", pattern, result, result ? 0 : found.gl_flags);
    for (size_t i = 0; i < found.gl_pathc; i++)
        say("  %s", found.gl_pathv[i]);
    globfree(&found);
}

CASE(glob)
{
    show_matches(at("*"), GLOB_MARK);
    show_matches(at("*/*/*.txt"), 0);
    show_matches(at("*/"), 0);
    show_matches(at("many/1[0-1]?"), 0);
    show_matches(at("{empty,missing,dir/.h*}"), GLOB_BRACE);
    show_matches(at("hello.txt"), 0);
    show_matches(at("missing/*"), GLOB_ERR);
    show_matches(at("*.none"), GLOB_NOCHECK);
    glob64_t found;
    SHOW(glob64(at("*.bin"), 0, NULL, &found) ?: (long)found.gl_pathc);
    NEED(chdir(at("dir")) == 0);
    show_matches("../*.bin", 0);
    show_matches("*", 0);
}

static int visit(const char *path, const struct stat *status, int kind)
{
    see(path, kind + (kind == FTW_F ? status->st_size : 0));
    return 0;
}

static int visit_with_depth(const char *path, const struct stat *status, int kind,
                            struct FTW *where)
{
    see(path + where->base, where->level);
    return visit(path, status, kind);
}

static int visit_from_inside(const char *path, const struct stat *status, int kind,
                             struct FTW *where)
{
    if (kind == FTW_F)
        see(path, digest_file(path + where->base));
    return visit(path, status, kind);
}

static int skip_many(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    visit(path, status, kind);
    return strcmp(path + where->base, "many") == 0 ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}

static int stop_at_a_file(const char *path, const struct stat64 *status, int kind,
                          struct FTW *where)
{
    return kind == FTW_F && status->st_size > 0 && path[where->base] ? 42 : 0;
}

CASE(nftw)
{
    SHOW(ftw(root, visit, 4));
    show_seen();
    SHOW(nftw(at("dir"), visit_with_depth, 1, FTW_PHYS | FTW_MOUNT));
    show_seen();
    SHOW(nftw(at("dir/"), visit_with_depth, 4, FTW_DEPTH));
    show_seen();
    SHOW(nftw(at("dir"), visit_from_inside, 4, FTW_CHDIR));
    show_seen();
    SHOW(access("inner.txt", F_OK));
    SHOW(nftw(root, skip_many, 4, FTW_ACTIONRETVAL));
    show_seen();
    SHOW(nftw(at("hello.txt"), visit_with_depth, 4, 0));
    show_seen();
    SHOW(nftw64(root, stop_at_a_file, 4, 0));
    SHOW(nftw(at("missing"), visit_with_depth, 4, 0));
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void walk(int options)
{
    FTS *walker = fts_open((char *[]){ at("dir"), at("empty"), at("missing"), at("many"), NULL },
                           options, by_name);
    NEED(walker);
    for (FTSENT *entry; (entry = fts_read(walker));) {
        bool is_file = entry->fts_info == FTS_F;
        say("%s (%s) at level %d: kind %d, error %d, %08x", entry->fts_path, entry->fts_name,
            entry->fts_level, entry->fts_info, entry->fts_errno,
            is_file ? digest_file(entry->fts_accpath) : 0);
        if (entry->fts_info == FTS_D && strcmp(entry->fts_name, "many") == 0)
            fts_set(walker, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_D)
            for (FTSENT *child = fts_children(walker, 0); child; child = child->fts_link)
                say("  child %s", child->fts_name);
    }
    SHOW(fts_close(walker));
}

CASE(fts)
{
    walk(FTS_PHYSICAL);
    walk(FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV | FTS_SEEDOT);
    walk(FTS_LOGICAL | FTS_COMFOLLOW);
}
