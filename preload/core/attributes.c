#include "preload/core/attributes.h"

#include <errno.h>
#include <sys/sysmacros.h>

enum {
    DEVICE_MAJOR = 0xacc, /* no driver has it */
    FILE_SYSTEM_MAGIC = 0x4143434c,
    IO_SIZE = 4096,
    /* A bucket keeps no time for a directory. Zip cannot store one from before 1980. */
    DIRECTORY_TIME = 946684800,
};

static unsigned device_minor(const struct mount *mount)
{
    return mount->id & 0xfffff;
}

mode_t mode_of(const struct mount *mount, const struct entry *entry)
{
    return entry->kind == ENTRY_DIRECTORY ? S_IFDIR | 0755 : S_IFREG | mount->file_mode;
}

int attributes_stat(const struct name *name, const struct entry *entry, struct stat *st)
{
    if (UNLIKELY(!st))
        return -EFAULT;
    const struct mount *mount = name->mount;
    bool directory = entry->kind == ENTRY_DIRECTORY;
    uint64_t size = directory ? IO_SIZE : entry->size;
    struct timespec time = { directory ? DIRECTORY_TIME : entry->mtime, 0 };
    static const struct stat zeros; /* a copy: GCC would clear it with a slow `rep stos` */
    *st = zeros;
    st->st_dev = makedev(DEVICE_MAJOR, device_minor(mount));
    st->st_ino = inode_of(mount, name->hash);
    st->st_nlink = 1; /* for a directory, this tells find not to count subdirectories by it */
    st->st_mode = mode_of(mount, entry);
    st->st_uid = mount->uid;
    st->st_gid = mount->gid;
    st->st_size = (off_t)size;
    st->st_blksize = IO_SIZE;
    st->st_blocks = (blkcnt_t)(ALIGN_UP(size, IO_SIZE) / 512);
    st->st_atim = st->st_mtim = st->st_ctim = time;
    return 0;
}

int attributes_statx(const struct name *name, const struct entry *entry, struct statx *st)
{
    if (!st)
        return -EFAULT;
    struct stat plain;
    attributes_stat(name, entry, &plain);
    struct statx_timestamp time = { .tv_sec = plain.st_mtime };
    *st = (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = IO_SIZE,
        .stx_nlink = (uint32_t)plain.st_nlink,
        .stx_uid = plain.st_uid,
        .stx_gid = plain.st_gid,
        .stx_mode = (uint16_t)plain.st_mode,
        .stx_ino = plain.st_ino,
        .stx_size = (uint64_t)plain.st_size,
        .stx_blocks = (uint64_t)plain.st_blocks,
        .stx_atime = time,
        .stx_ctime = time,
        .stx_mtime = time,
        .stx_dev_major = DEVICE_MAJOR,
        .stx_dev_minor = device_minor(name->mount),
    };
    return 0;
}

int attributes_statfs(const struct mount *mount, struct statfs *st)
{
    enum { FLAGS_ARE_VALID = 0x20 };
    if (!st)
        return -EFAULT;
    /* A bucket has no size, but df leaves out a file system that has no blocks. */
    *st = (struct statfs){
        .f_type = FILE_SYSTEM_MAGIC,
        .f_bsize = IO_SIZE,
        .f_frsize = IO_SIZE,
        .f_blocks = (UINT64_C(1) << 50) / IO_SIZE,
        .f_files = UINT32_MAX,
        .f_fsid = { { (int)mount->id, (int)(mount->id >> 32) } },
        .f_namelen = NAME_MAX,
        .f_flags = FLAGS_ARE_VALID | MOUNT_FLAGS,
    };
    return 0;
}
