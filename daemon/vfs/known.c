#include "daemon/vfs/known.h"

#include <unistd.h>

#include "base/path.h"
#include "daemon/metadata/closed.h"
#include "daemon/store/posix_mount.h"

const struct dataset_half *half_for_contents(const struct vfs *vfs, const char *key)
{
    bool is_closed = vfs->closed->metadata && *key && metadata_is_closed(vfs->open->metadata, key);
    return is_closed ? vfs->closed : vfs->open;
}

const struct dataset_half *half_for_name(const struct vfs *vfs, const char *key)
{
    if (!vfs->closed->metadata)
        return vfs->open;
    return half_for_contents(vfs, PATH_OF("%.*s", (int)path_parent_length(key, strlen(key)), key));
}

struct record *known_record(const struct vfs *vfs, const char *key)
{
    return metadata_find(half_for_name(vfs, key)->metadata, key, strlen(key));
}

int known_merge(const struct vfs *vfs, struct overlay_entry *entry, int index_error,
                const struct attr *indexed)
{
    const struct policy_mount *policy = vfs->policy;
    int err = overlay_merge(entry, index_error, indexed);
    if (err == 0 && policy && policy->attributes >= ATTRIBUTES_KEEP && policy->write != WRITE_LOCAL)
        overlay_prefer_stored(entry, indexed);
    return err;
}

int known_entry(const struct vfs *vfs, const char *key, struct overlay_entry *entry,
                const char **source)
{
    *entry = (struct overlay_entry){ 0 };
    if (vfs->writer && writer_lookup(vfs->writer, key, entry, source) < 0)
        return -EAGAIN;
    if (!overlay_needs_index(entry))
        return overlay_merge(entry, 0, NULL);
    struct answer answer = metadata_answer(half_for_name(vfs, key)->metadata, key);
    struct attr attr = answer.error == 0 ? record_attr(answer.record) : (struct attr){ 0 };
    return known_merge(vfs, entry, answer.error == INDEX_CLOSED ? -EAGAIN : answer.error, &attr);
}

uint32_t known_time(const struct vfs *vfs, const char *key, uint32_t ttl)
{
    return directory_time(metadata_find(half_for_contents(vfs, key)->metadata, key, strlen(key)),
                          clock_wall(), ttl);
}

void known_stat(const struct vfs *vfs, const char *key, const struct overlay_entry *entry,
                struct stat *st)
{
    posix_stat_entry(&vfs->posix, index_hash(key, strlen(key)), entry, st);
    uint32_t time = vfs->policy && posix_needs_directory_time(&vfs->posix, st)
                        ? known_time(vfs, key, TTL_NEVER)
                        : 0;
    if (time)
        st->st_atim = st->st_mtim = st->st_ctim = (struct timespec){ time, 0 };
}

static uint32_t seconds_left(uint32_t checked, uint32_t ttl)
{
    uint32_t now = clock_wall();
    return !is_fresh(checked, now, ttl) ? 0 : ttl == TTL_NEVER ? ttl : ttl - (now - checked);
}

uint32_t known_absent_for(const struct vfs *vfs, const char *key)
{
    const struct metadata *metadata = half_for_name(vfs, key)->metadata;
    struct answer answer = metadata_answer(metadata, key);
    uint32_t ttl = ttl_in_seconds(vfs->policy, vfs->policy->listing_ttl_ms);
    return answer.error == -ENOENT ? seconds_left(answer.checked, ttl) : 0;
}

static void take_tag(struct vfs_facts *facts, char tag[UFS_TAG_MAX + 1], const char *text,
                     size_t length)
{
    length = MIN(length, UFS_TAG_MAX);
    facts->tag = memcpy(tag, text, length);
    tag[length] = '\0';
}

void known_facts(const struct vfs *vfs, const char *key, const char *source,
                 const struct overlay_entry *entry, struct vfs_facts *facts,
                 char tag[UFS_TAG_MAX + 1])
{
    const struct attr *attr = &entry->attr;
    bool is_staged = entry->kind == OVERLAY_STAGED;
    *facts = (struct vfs_facts){
        .identity =
            attr->identity ?: identity_of(index_hash(source, strlen(source)), attr->version),
        .fresh_for = TTL_NEVER,
        .is_staged = is_staged,
        .is_open_for_writing = is_staged && writer_file_is_open(vfs->writer, attr->version),
        .is_stream = is_staged && writer_file_is_stream(vfs->writer, attr->version),
    };
    struct overlay_entry now;
    if (vfs->policy && is_staged && writer_lookup(vfs->writer, key, &now, NULL) == 0 &&
        now.kind == OVERLAY_STAGED && now.attr.version == attr->version) {
        const char *uploaded = writer_uploaded_tag(vfs->writer, key);
        if (uploaded)
            take_tag(facts, tag, uploaded, strlen(uploaded));
    }
    if (!vfs->policy || is_staged || entry->kind == OVERLAY_LINK)
        return;
    const struct record *record = known_record(vfs, source);
    if (overlay_needs_index(entry) && *key)
        facts->fresh_for =
            record ? seconds_left(record->checked, metadata_ttl(vfs->open->metadata)) : 0;
    if (record && record->kind == ENTRY_FILE && record->version == attr->version &&
        record->tag_length > 0)
        take_tag(facts, tag, record->text + record->name_length, record->tag_length);
}

/* Visits the directories above a key, from the root down, as far as they are known. It stops at the
 * first for which `test` holds, and returns whether there was one. */
static bool any_above(const struct vfs *vfs, const char *key, const void *context,
                      bool (*test)(const void *context, const struct stat *directory))
{
    char above[PATH_MAX] = "";
    for (size_t length = 0; key[length] && length < sizeof above;) {
        struct overlay_entry entry;
        struct stat st;
        memcpy(above, key, length);
        above[length] = '\0';
        if (known_entry(vfs, above, &entry, NULL) == 0) {
            posix_stat_entry(&vfs->posix, 0, &entry, &st);
            if (S_ISDIR(st.st_mode) && test(context, &st))
                return true;
        }
        length = (size_t)(strchrnul(key + length + 1, '/') - key);
    }
    return false;
}

static bool denies_search(const void *caller, const struct stat *directory)
{
    return posix_permits(caller, directory, X_OK) != 0;
}

int known_check_search(const struct vfs *vfs, const struct caller *caller, const char *key)
{
    bool is_denied = caller->uid != 0 && any_above(vfs, key, caller, denies_search);
    return is_denied && !vfs_exempts(vfs, caller) ? -EACCES : 0;
}

static bool is_closed(const void *mount, const struct stat *st)
{
    return posix_is_closed(mount, st);
}

bool known_is_closed(const struct vfs *vfs, const char *key)
{
    struct overlay_entry entry;
    struct stat st;
    if (!vfs->posix.is_shared)
        return false;
    if (known_entry(vfs, key, &entry, NULL) == 0) {
        posix_stat_entry(&vfs->posix, 0, &entry, &st);
        if (is_closed(&vfs->posix, &st))
            return true;
    }
    return any_above(vfs, key, &vfs->posix, is_closed);
}

static bool hides_names(const void *caller, const struct stat *directory)
{
    return posix_permits(caller, directory, R_OK | X_OK) != 0;
}

/* While a change is half made nothing is known, and so nothing is told. */
bool vfs_may_see(const struct vfs *vfs, const struct caller *caller, const char *key)
{
    struct overlay_entry entry;
    if (!vfs->posix.is_shared || caller->uid == 0 || caller->uid == geteuid())
        return true;
    return known_entry(vfs, "", &entry, NULL) == 0 && !any_above(vfs, key, caller, hides_names);
}
