/* pytest/writes/programs/walks.c: prints what libc's own walks and lookups find below a directory
 * that has links in it. Each line stands alone, so the test may sort them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static int nftw_flags;

/* Which of a directory's names is met first depends on the order, so only the last part shows. */
static int show(const char *path, const struct stat *st, int kind, struct FTW *where)
{
    const char *name = kind == FTW_D || kind == FTW_DP ? "a directory" : path + where->base;
    printf("nftw %d: %s %d %o\n", nftw_flags, name, kind, st->st_mode & S_IFMT);
    return 0;
}

static int show_plain(const char *path, const struct stat *st, int kind)
{
    printf("ftw: %s %d %d\n", kind == FTW_D ? "a directory" : strrchr(path, '/'), kind,
           kind == FTW_F ? (int)st->st_size : 0);
    return 0;
}

static void show_fts(int options)
{
    FTS *walk = fts_open((char *[]){ "walk", NULL }, options, NULL);
    for (const FTSENT *entry; (entry = fts_read(walk));)
        printf("fts %d: %s %d\n", options, entry->fts_path, entry->fts_info);
    fts_close(walk);
}

static void show_name(const char *path)
{
    char text[256] = "";
    struct stat st = { 0 };
    char *real = realpath(path, NULL);
    printf("realpath %s: %s\n", path, real ? real : strerror(errno));
    int fd = open(path, O_PATH | O_NOFOLLOW);
    fstat(fd, &st);
    errno = 0;
    long length = readlinkat(fd, "", text, sizeof text);
    printf("O_PATH %s: %o %d %s %d\n", path, st.st_mode & S_IFMT, length == st.st_size, text,
           errno);
    printf("cut %s: %ld\n", path, (long)readlink(path, text, 2));
    FILE *stream = freopen(path, "r", fopen("/dev/null", "r"));
    printf("freopen %s: %d\n", path, stream ? fgetc(stream) : -errno);
    if (S_ISLNK(st.st_mode))
        printf("lchmod %s: %s\n", path, lchmod(path, 0600) < 0 ? strerror(errno) : "done");
}

int main(int count, char **words)
{
    if (count != 2 || chdir(words[1]) < 0)
        return 1;
    const int all_flags[] = { 0, FTW_PHYS, FTW_DEPTH | FTW_CHDIR, FTW_PHYS | FTW_CHDIR };
    for (size_t i = 0; i < sizeof all_flags / sizeof *all_flags; i++)
        printf("nftw ends: %d\n", nftw("walk", show, 8, nftw_flags = all_flags[i]));
    printf("ftw ends: %d\n", ftw("walk", show_plain, 8));
    show_fts(FTS_PHYSICAL);
    show_fts(FTS_LOGICAL);
    glob_t found;
    glob("walk/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        show_name(found.gl_pathv[i]);
    glob("walk/*/*", GLOB_MARK, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        printf("glob: %s\n", found.gl_pathv[i]);
    DIR *directory = opendir("walk");
    for (const struct dirent *entry; (entry = readdir(directory));)
        printf("readdir: %s %d\n", entry->d_name, entry->d_type);
    return 0;
}
