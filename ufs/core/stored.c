#include "ufs/core/stored.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION "1"

/* Each of the other tools' keys lies KEY_OTHER after the key of FSx that means the same. */
enum key { KEY_MODE, KEY_UID, KEY_GID, KEY_MTIME, KEY_ATIME, KEY_OTHER, KEY_OWN = 2 * KEY_OTHER };

static const char *const names[STORED_KEY_COUNT] = {
    "file-permissions",
    "file-owner",
    "file-group",
    "file-mtime",
    "file-atime",
    "mode",
    "uid",
    "gid",
    "mtime",
    "atime",
    "accel-attributes",
};

static uint32_t bit_of(int key)
{
    static const uint32_t bits[] = { ATTR_HAS_MODE, ATTR_HAS_OWNER, ATTR_HAS_OWNER, ATTR_HAS_TIMES,
                                     ATTR_HAS_TIMES };
    return key == KEY_OWN ? ATTR_HAS_ANY : bits[key % KEY_OTHER];
}

static int key_of(const char *name)
{
    for (int key = 0; key < STORED_KEY_COUNT; key++) {
        const char *a = names[key], *b = name;
        for (; *a && *a == (*b == '_' ? '-' : tolower((unsigned char)*b)); a++)
            b++;
        if (!*a && !*b)
            return key;
    }
    return -1;
}

void stored_take(struct stored_keys *keys, const char *name, const char *value)
{
    int key = key_of(name);
    if (key >= 0 && value && strlen(value) <= STORED_VALUE_MAX)
        memcpy(keys->values[key], value, strlen(value) + 1);
}

static bool parse_number(const char *text, int base, uint64_t most, uint32_t *out)
{
    char *end;
    uint64_t number = strtoull(text, &end, base);
    *out = (uint32_t)number;
    return isdigit((unsigned char)*text) && !*end && number <= most;
}

/* s3fs writes `mode` in decimal and rclone in octal. Only one of the two gives a type that fits. */
static int base_of_mode(const char *text, bool has_bytes)
{
    uint32_t mode;
    if (*text == '0' || !parse_number(text, 10, UINT16_MAX, &mode))
        return 8;
    return S_ISREG(mode) || S_ISDIR(mode) || (S_ISLNK(mode) && has_bytes) || mode <= 0777 ? 10 : 8;
}

static bool parse_mode(const char *text, bool is_other, uint64_t size, uint32_t *mode)
{
    return parse_number(text, is_other ? base_of_mode(text, size > 0) : 8, UINT16_MAX, mode);
}

static int64_t take_fraction(const char **text)
{
    int64_t ns = 0, unit = SECOND_NS;
    if (**text == '.')
        while (isdigit((unsigned char)*++*text))
            ns += (**text - '0') * (unit /= 10);
    return ns;
}

static bool parse_date(const char *text, int64_t *ns)
{
    struct tm date = { 0 }, zone = { 0 };
    if (!(text = strptime(text, "%Y-%m-%dT%H:%M:%S", &date)))
        return false;
    int64_t fraction = take_fraction(&text);
    text = strptime(text, "%z", &zone);
    return text && !*text &&
           !__builtin_add_overflow(attr_time(timegm(&date) - zone.tm_gmtoff), fraction, ns);
}

/* FSx gives nanoseconds with "ns" or else milliseconds, and the others seconds or RFC 3339. */
static bool parse_time(const char *text, bool is_other, int64_t *ns)
{
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    const char *rest = end;
    if (errno || rest == text)
        return false;
    if (!is_other) {
        bool is_ns = strcmp(rest, "ns") == 0;
        return (is_ns || !*rest) && !__builtin_mul_overflow(number, is_ns ? 1 : 1000000, ns);
    }
    if (*rest == '-')
        return parse_date(text, ns);
    int64_t fraction = take_fraction(&rest);
    return !*rest &&
           !__builtin_add_overflow(attr_time(number), *text == '-' ? -fraction : fraction, ns);
}

/* Another tool that changes an object of ours updates its own key alone, so that one wins. */
static const char *value_of(const struct stored_keys *keys, enum key key, bool *is_other)
{
    bool is_wanted = *keys->values[key] || !*keys->values[KEY_OWN];
    *is_other = is_wanted && *keys->values[key + KEY_OTHER];
    return keys->values[key + (*is_other ? KEY_OTHER : 0)];
}

static void parse_keys(const struct stored_keys *keys, struct ufs_attr *attr)
{
    bool is_other;
    uint32_t mode, uid, gid;
    const char *text = value_of(keys, KEY_MODE, &is_other);
    if (parse_mode(text, is_other, attr->size, &mode)) {
        attr->mode |= ATTR_HAS_MODE | (mode & ATTR_PERMISSIONS);
        if (S_ISLNK(mode) && attr->size > 0 && attr->size <= LINK_TARGET_MAX)
            attr->kind = ENTRY_LINK;
    }
    if (parse_number(value_of(keys, KEY_UID, &is_other), 10, UINT32_MAX - 1, &uid) &&
        parse_number(value_of(keys, KEY_GID, &is_other), 10, UINT32_MAX - 1, &gid)) {
        attr->mode |= ATTR_HAS_OWNER;
        attr->uid = uid;
        attr->gid = gid;
    }
    int64_t mtime, atime;
    text = value_of(keys, KEY_MTIME, &is_other);
    if (!parse_time(text, is_other, &mtime))
        return;
    text = value_of(keys, KEY_ATIME, &is_other);
    attr->mode |= ATTR_HAS_TIMES;
    attr->uploaded_ns = attr->mtime_ns;
    attr->mtime_ns = mtime;
    attr->atime_ns = parse_time(text, is_other, &atime) ? atime : mtime;
}

void stored_apply(struct stored_keys *keys, struct ufs_attr *attr)
{
    parse_keys(keys, attr);
    attr->is_described = true;
    attr->is_foreign = attr->mode & ATTR_HAS_ANY && !*keys->values[KEY_OWN];
    *keys = (struct stored_keys){ 0 };
}

void stored_filter(struct ufs_attr *attr, enum ufs_attributes shown)
{
    if (!(attr->mode & ATTR_HAS_ANY) ||
        shown >= (attr->is_foreign ? UFS_ATTRIBUTES_ALL : UFS_ATTRIBUTES_OWN))
        return;
    if (attr->mode & ATTR_HAS_TIMES)
        attr->mtime_ns = attr->uploaded_ns;
    if (attr->kind == ENTRY_LINK && attr->mode & ATTR_HAS_MODE && attr->tag[0] != UFS_LINK_MARK)
        attr->kind = ENTRY_FILE; /* only its mode made it a link */
    attr->mode = attr->uid = attr->gid = 0;
    attr->atime_ns = attr->uploaded_ns = 0;
}

void stored_copy(struct ufs_attr *attr, const struct attr *from)
{
    attr->mode = from->mode & (ATTR_HAS_ANY | (from->mode & ATTR_HAS_MODE ? ATTR_PERMISSIONS : 0));
    attr->uid = from->mode & ATTR_HAS_OWNER ? from->uid : 0;
    attr->gid = from->mode & ATTR_HAS_OWNER ? from->gid : 0;
    attr->is_described = true;
    if (from->mode & ATTR_HAS_TIMES) {
        attr->uploaded_ns = attr->mtime_ns;
        attr->mtime_ns = from->mtime_ns;
        attr->atime_ns = from->atime_ns;
    }
}

static uint32_t mode_with_type(const struct attr *attr)
{
    mode_t type = attr->kind == ENTRY_DIRECTORY ? S_IFDIR
                  : attr->kind == ENTRY_LINK    ? S_IFLNK
                                                : S_IFREG;
    return type | (attr->mode & ATTR_PERMISSIONS);
}

static void format_value(const struct attr *attr, enum key key, char out[STORED_VALUE_MAX + 1])
{
    const size_t size = STORED_VALUE_MAX + 1;
    if (key == KEY_MODE)
        snprintf(out, size, "%07o", mode_with_type(attr));
    else if (key == KEY_UID || key == KEY_GID)
        snprintf(out, size, "%u", key == KEY_UID ? attr->uid : attr->gid);
    else if (key == KEY_OWN)
        snprintf(out, size, FORMAT_VERSION);
    else
        snprintf(out, size, "%" PRId64 "ns", key == KEY_MTIME ? attr->mtime_ns : attr->atime_ns);
}

struct stored_pairs stored_pairs_of(const struct ufs_write *write, char dash)
{
    struct stored_pairs pairs = { 0 };
    struct stored_pair *pair = pairs.items;
    for (int key = 0; key < STORED_KEY_COUNT; key++) {
        if ((key >= KEY_OTHER && key != KEY_OWN) || !(write->attributes.mode & bit_of(key)))
            continue;
        snprintf(pair->name, sizeof pair->name, "%s", names[key]);
        *strchr(pair->name, '-') = dash;
        format_value(&write->attributes, (enum key)key, pair++->value);
    }
    return pairs;
}

/* In the form of the old value, so that the tool which wrote that can read it. */
static void format_other_time(int64_t ns, const char *old, char out[STORED_VALUE_MAX + 1])
{
    struct timespec time = time_of_ns(ns);
    struct tm date;
    size_t length = strchr(old, 'T') ? strftime(out, STORED_VALUE_MAX, "%Y-%m-%dT%H:%M:%S",
                                                gmtime_r(&time.tv_sec, &date))
                                     : 0;
    if (length)
        snprintf(out + length, STORED_VALUE_MAX + 1 - length, ".%09ldZ", time.tv_nsec);
    else
        snprintf(out, STORED_VALUE_MAX + 1, "%s%lld.%09lld", ns < 0 ? "-" : "",
                 llabs(ns / SECOND_NS), llabs(ns % SECOND_NS));
}

const char *stored_inherit(const struct ufs_write *write, const char *name, const char *value,
                           char buffer[STORED_VALUE_MAX + 1])
{
    const struct attr *attr = &write->attributes;
    int key = key_of(name);
    if (key < 0)
        return value;
    bool is_other = key >= KEY_OTHER && key != KEY_OWN;
    if (!is_other && write->sets_attributes)
        return NULL;
    if (!is_other || !(attr->mode & bit_of(key)))
        return bit_of(key) == ATTR_HAS_TIMES && !write->keeps_bytes ? NULL : value;
    key -= KEY_OTHER;
    if (key == KEY_MODE)
        snprintf(buffer, STORED_VALUE_MAX + 1,
                 base_of_mode(value, attr->kind != ENTRY_DIRECTORY) == 10 ? "%u" : "%o",
                 mode_with_type(attr));
    else if (bit_of(key) == ATTR_HAS_OWNER)
        format_value(attr, (enum key)key, buffer);
    else
        format_other_time(key == KEY_MTIME ? attr->mtime_ns : attr->atime_ns, value, buffer);
    return buffer;
}

void stored_format_text(const struct ufs_write *write, struct text *text)
{
    struct stored_pairs pairs = stored_pairs_of(write, '-');
    for (const struct stored_pair *pair = pairs.items; *pair->name; pair++) {
        text_add(text, pair == pairs.items ? "" : ",");
        text_add(text, pair->name);
        text_add(text, "=");
        text_add(text, pair->value);
    }
}

void stored_parse_text(const char *text, struct ufs_attr *attr)
{
    char copy[STORED_TEXT_MAX], *rest = copy;
    struct stored_keys keys = { 0 };
    snprintf(copy, sizeof copy, "%s", text);
    for (char *value; (value = strsep(&rest, ","));) {
        const char *name = strsep(&value, "=");
        stored_take(&keys, name, value);
    }
    stored_apply(&keys, attr);
}
