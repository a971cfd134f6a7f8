#include "cli/paths.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/path.h"
#include "cli/client.h"
#include "cli/install.h"
#include "cli/list_file.h"
#include "cli/mounts.h"
#include "cli/output.h"
#include "ipc/control.h"
#include "policy/sources.h"

#define GATHERED_SIZE_MAX GiB

/* The table is open to every user, so it has no URLs. The daemon is asked for them once. */
static int load_sources(const json_t **mounts, struct error_text *why)
{
    static json_t *status;
    int err = status ? 0 : client_status(0, CLIENT_PATIENCE_MS, &status, why);
    *mounts = json_object_get(status, "mounts");
    return err;
}

/* Takes the mount whose source lies nearest above the URL, and of several such a writable one. */
static int path_of_source(const char *url, struct path_text *path, struct error_text *why)
{
    const json_t *mounts, *mount;
    size_t i, best = 0;
    int err = load_sources(&mounts, why);
    json_array_foreach(mounts, i, mount) {
        char *source = control_decode(get_string(mount, "source"));
        const char *rest = source ? text_after(url, source) : NULL;
        size_t rank = rest ? 2 * strlen(source) + !text_same(get_string(mount, "write"), "off") : 0;
        char *top = control_decode(get_string(mount, "path"));
        if (top && rank > best && (!*rest || *rest == '/' || rest[-1] == '/')) {
            best = rank;
            *path = absolute_path(PATH_OF("%s/%s", top, rest));
        }
        free(top);
        free(source);
    }
    return err < 0 || best
               ? err
               : error_set(why, -ENOENT,
                           "no mount's source covers %.200s; `accel status` lists the sources",
                           url);
}

int paths_resolve(const struct table *table, const char *given, struct path_text *path,
                  struct error_text *why)
{
    if (!scheme_of(given) || !text_after(strchrnul(given, ':'), "://")) {
        *path = mounts_resolve(table, given);
        return 0;
    }
    char *url = NULL;
    int err = make_source(&(struct document){ .name = "a URL in place of a path", .why = why }, 0,
                          given, &url)
                  ? path_of_source(url, path, why)
                  : -EINVAL;
    free(url);
    return err;
}

struct path_list {
    json_t *paths;
    const struct table *table;
    uint64_t size;
};

static bool add_path(void *context, const char *given)
{
    struct path_list *list = context;
    const struct table *table = list->table;
    json_t *paths = list->paths;
    if ((list->size += strlen(given) + 1) > GATHERED_SIZE_MAX) {
        log_error("the list is over %s; split it", SIZE_TEXT(GATHERED_SIZE_MAX));
        return false;
    }
    struct path_text path = { "" };
    struct error_text why;
    if (paths_resolve(table, given, &path, &why) < 0) {
        log_error("%s", why.text);
        return false;
    }
    if (!path.text[0]) {
        log_error("the path \"%.100s\" is empty, over %d bytes, or relative to a directory that is "
                  "gone; give one on a mount",
                  given, PATH_MAX - 1);
        return false;
    }
    size_t before = json_array_size(paths);
    for (size_t i = 0; i < table->count; i++)
        if (path_below(table->mounts[i].path, path.text))
            json_array_append_new(paths, encode_string(table->mounts[i].path));
    if (json_array_size(paths) == before)
        json_array_append_new(paths, encode_string(path.text));
    return true;
}

json_t *paths_gather(const struct arguments *arguments)
{
    const char *from_file = arguments->text[FLAG_FROM_FILE];
    if (from_file)
        install_preload_self_for(from_file, arguments->argv);
    struct error_text why;
    struct table *table = NULL;
    if (mounts_load(&table, &why) < 0) {
        log_error("%s", why.text);
        return NULL;
    }
    json_t *paths = json_array();
    struct path_list list = { paths, table, 0 };
    bool ok = true;
    for (size_t i = 0; ok && i < arguments->operand_count; i++)
        ok = add_path(&list, arguments->operands[i]);
    if (ok && from_file)
        ok = list_file_each_line(from_file, add_path, &list);
    else if (arguments->operand_count == 0)
        ok = add_path(&list, mount_holding(table, absolute_path(".").text) ? "." : "/");
    free(table);
    if (ok)
        return paths;
    json_decref(paths);
    return NULL;
}

json_t *paths_next_batch(json_t *paths, size_t *next, size_t limit, size_t size_max)
{
    json_t *batch = json_array();
    for (size_t size = 0;
         *next < json_array_size(paths) && json_array_size(batch) < limit && size < size_max;) {
        json_t *path = json_array_get(paths, (*next)++);
        size += json_dumpb(path, NULL, 0, JSON_ENCODE_ANY) + 1;
        json_array_append(batch, path);
    }
    return batch;
}
