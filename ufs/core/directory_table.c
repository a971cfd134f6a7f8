#include "ufs/core/directory_table.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "ufs/core/source.h"

enum { IDLE_MS = 60000, SWEEP_FROM = 4096 };

struct directory *directory_find(const struct ufs *ufs, const char *key, size_t length)
{
    struct directory *directory;
    HASH_FIND(hh, ufs->directories, key, length, directory);
    return directory;
}

static void sweep(struct ufs *ufs, uint64_t now)
{
    struct directory *directory, *next;
    HASH_ITER(hh, ufs->directories, directory, next) {
        if (directory->length == 0 || directory->has_evidence || directory->flag.probe ||
            directory->marker.probe || directory->writing.probe ||
            directory->used_ms + IDLE_MS > now)
            continue;
        TABLE_REMOVE(ufs->directories, directory);
        free(directory);
    }
    ufs->directories_swept = HASH_COUNT(ufs->directories);
}

struct directory *directory_get(struct ufs *ufs, const char *key, size_t length)
{
    uint64_t now = clock_ms();
    struct directory *directory = directory_find(ufs, key, length);
    if (!directory) {
        if (HASH_COUNT(ufs->directories) >= MAX(SWEEP_FROM, 2 * ufs->directories_swept))
            sweep(ufs, now);
        directory = xzalloc(sizeof *directory + length + 1);
        directory->length = length;
        memcpy(directory->key, key, length);
        HASH_ADD_KEYPTR(hh, ufs->directories, directory->key, length, directory);
    }
    directory->used_ms = now;
    return directory;
}

void directories_free(struct ufs *ufs)
{
    while (ufs->directories) {
        struct directory *directory = ufs->directories;
        TABLE_REMOVE(ufs->directories, directory);
        free(directory);
    }
}
