/* ipc/overlay.h: the files by which a writable mount shows what was written to it. A client reads
 * them with no message to the daemon.
 *
 *   tiers/1/writes/ID/     an access directory
 *     journal              the daemon's own
 *     authors              each process that writes holds a lock on one byte of it
 *     epoch                of the daemon that keeps this directory; see ipc/upper_filter.h
 *     data/FILE            a *staged* file; FILE is its id in 16 hex digits
 *     users/UID/FILE       a hard link to it, while that user has it open for writing
 *     .accel-code.ID/      the *upper tree*. It is named like a code directory, so that the library
 *                          maps its paths back to the mount too
 *
 * A name in the upper tree takes precedence over the index. It is a hard link to a staged file, a
 * directory, or a *stub*: a symbolic link that leads nowhere, and whose text says what to show. The
 * daemon makes and owns them all. The mode and owner that programs see are in an extended
 * attribute, struct xattr_meta.
 *
 * Where the mount has users other than the daemon's, the real permissions give them what that mode
 * gives, and data/ is closed to them. The kernel shows the attribute only to those who may read the
 * file or list the directory. The others get EACCES, and must ask the daemon. */
#pragma once

#include <sys/stat.h>

#include "base/attr.h"
#include "ipc/layout.h"

#define XATTR_META_NAME "user.accel"
#define GRANTS_DIR "users"

/* These bits of the real mode show, from a stat alone, that a file may have an xattr_meta. */
#define STAGED_FILE_MARK S_ISVTX
#define UPPER_DIRECTORY_MARK S_ISGID

enum { LOCK_FILE_MAX = 4096 }; /* a larger file is not taken for a lock file */

/* A directory shows these if it has none of its own. Zip cannot store a time before 1980. */
enum { DIRECTORY_TIME = 946684800, DIRECTORY_MODE = 0755 };

/* A file's *identity* tells a reader that a staged file, or a later version of the object, is the
 * file that it has open, changed in place. The upper bits select the file's locks, and they stay
 * the same even when the file is emptied and written again. */
enum { IDENTITY_LOCK_SHIFT = 34 };
#define IDENTITY_CONTENT_MASK ((UINT64_C(1) << IDENTITY_LOCK_SHIFT) - 1)

static inline uint64_t identity_of(uint64_t key_hash, uint64_t version)
{
    return (key_hash & ~IDENTITY_CONTENT_MASK) | (version & IDENTITY_CONTENT_MASK) | 1;
}

/* It has 64 bytes, so ext4 keeps it in the inode and needs no block for it. */
struct xattr_meta {
    uint64_t mount, file;
    uint64_t key_hash; /* gives its inode number, by posix_inode; or 0 for that of its own key */
    uint64_t identity;
    int64_t atime_ns, mtime_ns; /* of a directory; a staged file's real times count */
    uint32_t mode, uid, gid;
    union {
        uint32_t is_retired; /* a metacopy: the directory exists only if the index has it too */
        uint32_t is_spilled; /* the file lacks parts that are in the source, or soon will */
    };
};

static inline struct xattr_meta xattr_meta_of(uint64_t mount, const struct attr *attr)
{
    return (struct xattr_meta){ mount,          .identity = attr->identity,
                                attr->atime_ns, attr->mtime_ns,
                                attr->mode,     attr->uid,
                                attr->gid };
}

static inline struct attr xattr_meta_attr(const struct xattr_meta *meta)
{
    return (struct attr){ .mtime_ns = meta->mtime_ns,
                          .mode = meta->mode,
                          meta->uid,
                          meta->gid,
                          meta->atime_ns,
                          meta->identity };
}

/* The daemon frees parts of a file only while nobody can read them. So each open for reading locks
 * this byte, which the library keeps out of programs' own locks, and then tests `is_spilled`. The
 * daemon does those two in the other order. */
#define STAGED_READER_BYTE INT64_MAX

/* Does that for a new open. Returns the file's id if it must not be read, and otherwise 0. */
uint64_t overlay_announce_reader(int fd);

enum stub_kind {
    STUB_WHITEOUT = 'g',
    STUB_METACOPY = 's', /* attributes that hold only if the index has that version */
    STUB_REDIRECT = 'p', /* a file or a link whose bytes are that version of the object `source` */
    STUB_LINK = 'l', /* a symbolic link that was made here. Its version is a staged file's id. */
};

/* XFS takes no symbolic link of over 1,024 bytes. Only the daemon can tell a longer target. */
enum { STUB_TARGET_MAX = 896 };

struct stub {
    enum stub_kind kind;
    struct attr attributes; /* the kind is ENTRY_FILE or ENTRY_LINK */
    uint64_t version;
    uint64_t size;      /* of a redirect or a link */
    const char *source; /* for a link, its target; empty if that is over STUB_TARGET_MAX */
    uint64_t key_hash;  /* as in struct xattr_meta */
};

void stub_format(const struct stub *stub, struct text *text);
bool stub_parse(const char *text, struct stub *stub); /* `source` then points into the text */

/* Each adds a path to `text`. */
void overlay_file(struct text *text, const char *run_dir, uint64_t mount, const char *name);
void overlay_staged_file(struct text *text, const char *run_dir, uint64_t mount, uint64_t file);
void overlay_granted_file(struct text *text, const char *run_dir, uint64_t mount, uint64_t file,
                          uint64_t grantee); /* by which the caller of MUTATION_OPEN opens it */
void overlay_upper_tree(struct text *text, const char *run_dir, uint64_t mount);

/* The mount's own path is a symbolic link that goes through this descriptor to links/ in the run
 * directory. The library opens the descriptor once a process has created a file on a mount. That
 * process's renames that bypass libc then reach the upper tree, while other programs get ENOENT.
 * The link depends on the path alone, so daemons with the same mount can share it. */
enum { MOUNT_LINK_FD = 1023 };
#define LINKS_DIR "links"
void overlay_link_name(struct text *text, const char *mount_path);   /* within links/ */
void overlay_link_target(struct text *text, const char *mount_path); /* the text of the link */

/* The byte of `authors` that a process locks. */
static inline off_t overlay_process_byte(uint64_t process_id)
{
    return (off_t)(process_id >> 2);
}
