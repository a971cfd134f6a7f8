#include "ipc/overlay.h"

#include <string.h>

#include "base/path.h"
#include "base/sys.h"
#include "ipc/index.h"

/* Following a stub gives ENOTDIR. Its numbers take six bits a character, which keeps most
 * metacopies under the 60 bytes that ext4 stores without a block of their own. */
#define STUB_PREFIX "/dev/null/"

enum { FIRST_DIGIT = '0', DIGIT_BITS = 6, MODE_DIGITS = 2, ID_DIGITS = 6, LONG_DIGITS = 11 };

static void put(struct text *text, uint64_t number, unsigned digits)
{
    for (; digits > 0; digits--, number >>= DIGIT_BITS)
        text_add_bytes(text, &(char){ (char)(FIRST_DIGIT + (number & 63)) }, 1);
}

/* Leaves *cursor NULL if the digits are not there. */
static uint64_t take(const char **cursor, unsigned digits)
{
    uint64_t number = 0;
    for (unsigned i = 0; *cursor && i < digits; i++) {
        unsigned digit = (unsigned char)**cursor - (unsigned)FIRST_DIGIT;
        number |= (uint64_t)(digit & 63) << (i * DIGIT_BITS);
        *cursor = digit < 64 ? *cursor + 1 : NULL;
    }
    return number;
}

/* A metacopy or a redirect of a link has its letter in upper case. */
enum { LOWER_CASE = 'a' - 'A' };

void stub_format(const struct stub *stub, struct text *text)
{
    bool is_of_link = stub->attributes.kind == ENTRY_LINK &&
                      (stub->kind == STUB_METACOPY || stub->kind == STUB_REDIRECT);
    text_add(text, STUB_PREFIX);
    text_add_bytes(text, &(char){ (char)(stub->kind - (is_of_link ? LOWER_CASE : 0)) }, 1);
    if (stub->kind == STUB_WHITEOUT)
        return;
    put(text, stub->attributes.mode, MODE_DIGITS);
    put(text, stub->attributes.uid, ID_DIGITS);
    put(text, stub->attributes.gid, ID_DIGITS);
    put(text, (uint64_t)stub->attributes.atime_ns, LONG_DIGITS);
    put(text, (uint64_t)stub->attributes.mtime_ns, LONG_DIGITS);
    put(text, stub->version, LONG_DIGITS);
    bool is_whole = stub->kind != STUB_METACOPY;
    if (is_whole || stub->key_hash || stub->attributes.identity)
        put(text, stub->attributes.identity, LONG_DIGITS);
    if (is_whole || stub->key_hash)
        put(text, stub->key_hash, LONG_DIGITS);
    if (is_whole)
        put(text, stub->size, LONG_DIGITS);
    if (stub->kind == STUB_REDIRECT || (is_whole && stub->size <= STUB_TARGET_MAX))
        text_add(text, stub->source);
}

bool stub_parse(const char *text, struct stub *stub)
{
    const char *rest = text_after(text, STUB_PREFIX);
    if (!rest || !*rest)
        return false;
    char letter = *rest++;
    bool is_of_link = letter == STUB_METACOPY - LOWER_CASE || letter == STUB_REDIRECT - LOWER_CASE;
    *stub = (struct stub){ .kind = (enum stub_kind)(letter + (is_of_link ? LOWER_CASE : 0)) };
    stub->attributes.kind = is_of_link || stub->kind == STUB_LINK ? ENTRY_LINK : ENTRY_FILE;
    if (stub->kind != STUB_METACOPY && stub->kind != STUB_REDIRECT && stub->kind != STUB_LINK)
        return stub->kind == STUB_WHITEOUT;
    stub->attributes.mode = (uint32_t)take(&rest, MODE_DIGITS);
    stub->attributes.uid = (uint32_t)take(&rest, ID_DIGITS);
    stub->attributes.gid = (uint32_t)take(&rest, ID_DIGITS);
    stub->attributes.atime_ns = (int64_t)take(&rest, LONG_DIGITS);
    stub->attributes.mtime_ns = (int64_t)take(&rest, LONG_DIGITS);
    stub->version = take(&rest, LONG_DIGITS);
    if (rest && *rest)
        stub->attributes.identity = take(&rest, LONG_DIGITS);
    if (rest && *rest)
        stub->key_hash = take(&rest, LONG_DIGITS);
    if (stub->kind == STUB_METACOPY)
        return rest != NULL;
    stub->size = take(&rest, LONG_DIGITS);
    stub->source = rest;
    if (rest && stub->kind == STUB_LINK)
        return stub->size && strlen(rest) == (stub->size <= STUB_TARGET_MAX ? stub->size : 0);
    return rest && *rest && path_is_key(rest, strlen(rest));
}

void overlay_file(struct text *text, const char *run_dir, uint64_t mount, const char *name)
{
    text_add(text, run_dir);
    text_add(text, "/tiers/");
    text_add_number(text, STAGING_TIER);
    text_add(text, "/" WRITES_DIR "/");
    text_add_hex(text, mount);
    text_add(text, "/");
    text_add(text, name);
}

void overlay_staged_file(struct text *text, const char *run_dir, uint64_t mount, uint64_t file)
{
    overlay_file(text, run_dir, mount, "data/");
    text_add_hex(text, file);
}

void overlay_granted_file(struct text *text, const char *run_dir, uint64_t mount, uint64_t file,
                          uint64_t grantee)
{
    overlay_file(text, run_dir, mount, grantee ? GRANTS_DIR "/" : "data");
    if (grantee)
        text_add_number(text, (uint32_t)(grantee - 1));
    text_add(text, "/");
    text_add_hex(text, file);
}

void overlay_upper_tree(struct text *text, const char *run_dir, uint64_t mount)
{
    overlay_file(text, run_dir, mount, CODE_DIR_PREFIX);
    text_add_hex(text, mount);
}

uint64_t overlay_announce_reader(int fd)
{
    struct xattr_meta meta = { 0 };
    sys_lock_range(fd, F_OFD_SETLK, F_RDLCK, STAGED_READER_BYTE, 1);
    sys(fgetxattr, fd, XATTR_META_NAME, &meta, sizeof meta);
    return meta.is_spilled ? meta.file : 0;
}

void overlay_link_name(struct text *text, const char *mount_path)
{
    text_add(text, "accel-");
    text_add_hex(text, index_hash(mount_path, strlen(mount_path)));
}

void overlay_link_target(struct text *text, const char *mount_path)
{
    text_add(text, "/proc/self/fd/");
    text_add_number(text, MOUNT_LINK_FD);
    text_add(text, "/");
    overlay_link_name(text, mount_path);
}
