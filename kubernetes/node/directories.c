#include "kubernetes/node/directories.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cli/install.h"
#include "kubernetes/tenant/tenant.h"

#define TIER "_tier" /* no namespace has such a name */

enum { SUPPORT_FILE_MAX = 256 << 20 };

static json_t *kinds(void)
{
    return at(chart, "directories");
}

struct path_text directory_of(const char *kind, const char *space)
{
    return format_path(TOP_DIR "/%s/%s", kind, space);
}

struct path_text tier_directory(size_t disk, const char *space)
{
    return format_path(TOP_DIR "/disk-%zu/%s/" VOLUME_DIR "/" TIER, disk, space);
}

struct path_text volume_on_node(const char *kind, const char *space)
{
    const char *top = json_string_value(json_object_get(kinds(), kind));
    return top ? format_path("%s/%s/" VOLUME_DIR, top, space) : (struct path_text){ "" };
}

int directories_check(struct error_text *why)
{
    struct stat st;
    if (stat(ROOT_ONLY_DIR, &st) < 0 || st.st_uid != 0 || st.st_mode & 077)
        return error_set(why, -EPERM,
                         ROOT_ONLY_DIR " is open to others; give it the mode 0700 in the image");
    EACH_PAIR(kinds(), kind, path) {
        if (stat(directory_of(kind, "").text, &st) < 0 || st.st_uid != 0 || st.st_mode & 022)
            return error_set(why, -EPERM,
                             "%s on the node is not a directory of root's alone; remove it",
                             json_string_value(path));
    }
    return 0;
}

json_t *directories_find(void)
{
    json_t *users = json_object();
    EACH_PAIR(kinds(), kind, path) {
        DIR *top = opendir(directory_of(kind, "").text);
        struct stat st;
        for (const struct dirent *entry; top && (entry = readdir(top));)
            if (entry->d_name[0] != '.' &&
                lstat(directory_of(kind, entry->d_name).text, &st) == 0 && S_ISDIR(st.st_mode) &&
                st.st_uid == 0 && st.st_gid != 0 && (st.st_mode & 0777) == 0750)
                put_number(users, entry->d_name, st.st_gid);
        if (top)
            closedir(top);
    }
    return users;
}

static int make(const char *path, uid_t owner, gid_t group, mode_t mode)
{
    bool is_made = (mkdir(path, 0700) == 0 || errno == EEXIST) && lchown(path, owner, group) == 0;
    return is_made && chmod(path, mode) == 0 ? 0 : -errno;
}

/* It is made under another name, so that a volume is there whole or not at all. */
static int make_volume(const char *kind, const char *space, uid_t user)
{
    struct path_text volume = format_path("%s/" VOLUME_DIR, directory_of(kind, space).text);
    struct path_text draft = format_path("%s.new", volume.text);
    if (access(volume.text, F_OK) == 0)
        return 0;
    uid_t owner = text_same(kind, "run") ? user : 0;
    int err = remove_tree(draft.text) ?: make(draft.text, owner, owner, 0755);
    if (err == 0 && text_after(kind, "disk-")) {
        err = make(PATH_OF("%s/" TIER, draft.text), user, user, 0755)
                  ?: make(PATH_OF("%s/%s", draft.text, space), 0, 0, 0755);
        if (err == 0 && symlink("..", PATH_OF("%s/%s/" VOLUME_DIR, draft.text, space)) < 0)
            err = -errno;
    }
    return err == 0 && rename(draft.text, volume.text) < 0 ? -errno : err;
}

/* Each file is replaced whole, since running pods load them. */
static int copy_tree(const char *from, const char *to)
{
    DIR *directory = opendir(from);
    if (!directory) {
        char *data;
        size_t size;
        int err = read_whole_file(from, SUPPORT_FILE_MAX, &data, &size);
        if (err < 0)
            return err;
        err = replace_file(to, data, size, 0644);
        free(data);
        return err;
    }
    int err = make_directories(to, 0755);
    for (const struct dirent *entry; err == 0 && (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            err = copy_tree(PATH_OF("%s/%s", from, entry->d_name),
                            PATH_OF("%s/%s", to, entry->d_name));
    closedir(directory);
    return err;
}

static int copy_support(const char *space)
{
    static const char *const names[] = { LIBRARY_NAME, "libaccel-python.so", "accel-python" };
    struct path_text from,
        to = format_path("%s/" VOLUME_DIR "/" SUPPORT_NAME, directory_of("datasets", space).text);
    int err = make_directories(to.text, 0755);
    for (size_t i = 0; err == 0 && i < ARRAY_LEN(names); i++)
        err = install_find(names[i], &from, &(struct error_text){ "" })
                  ?: copy_tree(from.text, PATH_OF("%s/%s", to.text, names[i]));
    return err;
}

int directories_make(const char *space, uid_t user, struct error_text *why)
{
    int err = 0;
    EACH_PAIR(kinds(), kind, path)
        err = err ?: make(directory_of(kind, space).text, 0, user, 0750) ?: make_volume(kind, space, user);
    err =
        err ?: make(PATH_OF("%s/" PRIVATE_DIR, directory_of("run", space).text), user, user, 0700);
    err = err ?: copy_support(space);
    return err == 0 ? 0
                    : error_set(
                          why, err,
                          "cannot make the directories of namespace %s: %s; check the node's disks",
                          space, strerror(-err));
}

void directories_remove(const char *space)
{
    EACH_PAIR(kinds(), kind, path) {
        int err = remove_tree(directory_of(kind, space).text);
        if (err < 0)
            log_warning("cannot remove %s/%s: %s", json_string_value(path), space, strerror(-err));
    }
}
