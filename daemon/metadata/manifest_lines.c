#include "daemon/metadata/manifest_lines.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/path.h"

static void add_escaped(struct text *out, const char *bytes, size_t length)
{
    static const char digits[] = "0123456789ABCDEF";
    bool is_dash = length == 1 && *bytes == '-';
    for (const unsigned char *c = (const unsigned char *)bytes; length-- > 0; c++)
        if (*c > ' ' && *c < 0x7f && *c != '%' && !is_dash)
            text_add_bytes(out, (const char *)c, 1);
        else
            text_add_bytes(out, (char[]){ '%', digits[*c >> 4], digits[*c & 15] }, 3);
}

void manifest_add_start(struct text *out, const char *source, unsigned version)
{
    text_add(out, MANIFEST_MAGIC " ");
    text_add_number(out, version);
    text_add(out, "\nsource ");
    add_escaped(out, source, strlen(source));
    text_add(out, "\n");
}

unsigned manifest_version_for(const struct record *record)
{
    return record->kind == ENTRY_LINK || record->flags & RECORD_HAS_ANY ? 2 : 1;
}

static void add_attributes(struct text *out, const struct attr *attr)
{
    text_add(out, "with ");
    text_add(out,
             attr->mode & ATTR_HAS_MODE ? PATH_OF("%o ", attr->mode & ATTR_PERMISSIONS) : "- ");
    text_add(out, attr->mode & ATTR_HAS_OWNER ? PATH_OF("%u:%u ", attr->uid, attr->gid) : "- ");
    text_add(out, attr->mode & ATTR_HAS_TIMES
                      ? PATH_OF("%" PRId64 ":%" PRId64 " ", attr->mtime_ns, attr->atime_ns)
                      : "- ");
}

void manifest_add_entry(struct text *out, const char *key, const struct record *record)
{
    struct attr attr = record_attr(record);
    if (attr.mode & ATTR_HAS_ANY)
        add_attributes(out, &attr);
    text_add(out, record->kind == ENTRY_LINK ? "link " : "");
    if (record->kind == ENTRY_DIRECTORY) {
        text_add(out, "directory");
    } else {
        text_add_number(out, (int64_t)record->size);
        text_add(out, " ");
        text_add_number(out, record->mtime);
        text_add(out, record->tag_length ? " " : " -");
        add_escaped(out, record->text + record->name_length, record->tag_length);
    }
    text_add(out, " ");
    add_escaped(out, key, strlen(key));
    text_add(out, "\n");
}

void manifest_add_end(struct text *out, uint64_t count)
{
    text_add(out, "end ");
    text_add_number(out, (int64_t)count);
    text_add(out, "\n");
}

static bool unescape(char *text)
{
    char *out = text;
    for (; *text; text++) {
        if (*text != '%') {
            *out++ = *text;
            continue;
        }
        if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]) ||
            !(*out++ = (char)strtol((char[]){ text[1], text[2], '\0' }, NULL, 16)))
            return false;
        text += 2;
    }
    *out = '\0';
    return true;
}

static bool take_number(const char *word, uint64_t *out)
{
    return word && text_take_number(&word, out) && !*word;
}

static const char *take_key(char *rest, struct manifest_line *out)
{
    out->kind = MANIFEST_ENTRY;
    out->text = rest;
    return rest && *rest && unescape(rest) && path_is_key(rest, strlen(rest))
               ? NULL
               : "its key is not a clean relative path";
}

static const char *take_file(char *rest, struct manifest_line *out)
{
    const char *time = strsep(&rest, " ");
    char *tag = strsep(&rest, " ");
    uint64_t seconds;
    if (!rest || !take_number(time + (*time == '-'), &seconds))
        return "it is not \"SIZE MTIME TAG KEY\"";
    if (out->attr.size > OBJECT_SIZE_MAX)
        return "its size is over 64 TiB";
    out->attr.mtime_ns = attr_time(*time == '-' ? -(int64_t)seconds : (int64_t)seconds);
    if (strcmp(tag, "-") == 0)
        *tag = '\0';
    bool is_usable = unescape(tag) && strlen(tag) <= UFS_TAG_MAX && (*tag || out->attr.size == 0);
    bool is_marked = out->attr.kind == ENTRY_LINK && *tag == UFS_LINK_MARK;
    for (const char *c = tag + is_marked; *c; c++) /* it goes into a header */
        is_usable = is_usable && isprint((unsigned char)*c) && *c != '"';
    if (!is_usable)
        return "its tag is missing, too long or not printable";
    memcpy(out->attr.tag, tag, strlen(tag) + 1);
    return take_key(rest, out);
}

/* Takes "-", or numbers with colons between them. It sets `bit` in the mode if they are there. */
static bool take_numbers(char **rest, int base, int64_t least, int64_t most, int64_t *numbers,
                         size_t count, uint32_t bit, uint32_t *mode)
{
    char *word = strsep(rest, " ");
    if (!*rest || strcmp(word, "-") == 0)
        return *rest != NULL;
    for (size_t i = 0; i < count; i++) {
        const char *start = word;
        errno = 0;
        numbers[i] = strtoll(start, &word, base);
        if (errno || word == start || *word++ != (i + 1 < count ? ':' : '\0') ||
            numbers[i] < least || numbers[i] > most)
            return false;
    }
    *mode |= bit;
    return true;
}

static const char *take_attributes(char *rest, struct manifest_line *out)
{
    int64_t mode = 0, owner[2] = { 0 }, times[2] = { 0 };
    uint32_t has = 0;
    if (!take_numbers(&rest, 8, 0, ATTR_PERMISSIONS, &mode, 1, ATTR_HAS_MODE, &has) ||
        !take_numbers(&rest, 10, 0, UINT32_MAX, owner, 2, ATTR_HAS_OWNER, &has) ||
        !take_numbers(&rest, 10, INT64_MIN, INT64_MAX, times, 2, ATTR_HAS_TIMES, &has) ||
        text_after(rest, "with "))
        return "it is not \"with MODE UID:GID MTIME:ATIME\" and an entry";
    const char *problem = manifest_parse_line(rest, out);
    if (problem || out->kind != MANIFEST_ENTRY)
        return problem ?: "only a file, a link or a directory has attributes";
    struct ufs_attr *attr = &out->attr;
    attr->mode = has | (uint32_t)mode;
    attr->uid = (uint32_t)owner[0];
    attr->gid = (uint32_t)owner[1];
    attr->uploaded_ns = attr->mtime_ns;
    if (has & ATTR_HAS_TIMES) {
        attr->mtime_ns = times[0];
        attr->atime_ns = times[1];
    }
    return NULL;
}

static const char *take_link(char *rest, struct manifest_line *out)
{
    out->attr.kind = ENTRY_LINK;
    bool has_size = take_number(strsep(&rest, " "), &out->attr.size) && out->attr.size > 0 &&
                    out->attr.size <= LINK_TARGET_MAX;
    return has_size ? take_file(rest, out) : "a link's size is not from 1 to 4095";
}

const char *manifest_parse_line(char *line, struct manifest_line *out)
{
    *out = (struct manifest_line){ .attr.is_described = true };
    char *rest = line;
    const char *word = strsep(&rest, " ");
    if (strcmp(word, "with") == 0)
        return take_attributes(rest, out);
    if (strcmp(word, "link") == 0)
        return take_link(rest, out);
    if (take_number(word, &out->attr.size))
        return take_file(rest, out);
    if (strcmp(word, "directory") == 0) {
        out->attr.kind = ENTRY_DIRECTORY;
        return take_key(rest, out);
    }
    if (strcmp(word, "source") == 0) {
        *out = (struct manifest_line){ .kind = MANIFEST_SOURCE, .text = rest };
        return rest && unescape(rest) ? NULL : "its URL is missing or wrongly escaped";
    }
    bool is_start = strcmp(word, MANIFEST_MAGIC) == 0;
    out->kind = is_start ? MANIFEST_START : MANIFEST_END;
    return (is_start || strcmp(word, "end") == 0) && take_number(rest, &out->number)
               ? NULL
               : "it is not a line of a manifest";
}
