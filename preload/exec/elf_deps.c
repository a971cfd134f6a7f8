#include "preload/exec/elf_deps.h"

#include "base/path.h"
#include "preload/exec/library_file.h"
#include "preload/path/proc_links.h"
#include "preload/path/route.h"
#include "preload/runtime/elf.h"

enum { DEPTH_MAX = 32, SEEN_MAX = PATH_MAX / sizeof(uint64_t) };

enum finding { NOT_THERE, IN_COPY, IN_UNREACHABLE_COPY, ON_LOCAL_DISK };

/* An ELF file whose libraries are being looked for. */
struct object {
    struct elf elf;
    const char *origin; /* its directory; for a copy, the original's */
    const char *path;
    size_t code_dir_length; /* of the part of `path` that is a code directory; or 0 */
    const struct object *loader;
};

struct traversal {
    const struct library_search *search;
    uint64_t *seen; /* hashes of names, since the loader loads each name once */
    size_t seen_count;
};

static const char *after_origin(const char *text)
{
    const char *rest = text_after(text, "$ORIGIN");
    return rest ? rest : text_after(text, "${ORIGIN}");
}

/* `neighbour` is the object from whose $ORIGIN the path starts, or NULL. The loader gets from one
 * copy to another only within a code directory. */
static int try_path(const char *path, const struct object *neighbour, struct text *copy)
{
    struct route route;
    if (!route_fully(&route, AT_FDCWD, path, 0))
        return sys(faccessat, AT_FDCWD, path, F_OK) == 0 ? ON_LOCAL_DISK : NOT_THERE;
    int result = route.name.mount ? library_file_find(&route, copy) : -ENOENT;
    size_t shared = neighbour ? neighbour->code_dir_length : 0;
    if (result == 0 && !strstr(copy->data, "/" CODE_DIR_PREFIX))
        result = ON_LOCAL_DISK;
    else if (result == 0)
        result = shared && strncmp(copy->data, neighbour->path, shared) == 0 ? IN_COPY
                                                                             : IN_UNREACHABLE_COPY;
    else if (!route_found_file(&route) &&
             (result == -ENOENT || result == -ENOTDIR || result == -EACCES || result == -EISDIR ||
              result == -ELOOP))
        result = NOT_THERE;
    route_end(&route);
    return result;
}

/* Looks for `name` in `directory`, which is `length` long. With no name, that is the whole path. */
static int try_directory(const struct object *owner, const char *directory, size_t length,
                         const char *name, struct text *copy)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    text_cut(copy, 0);
    const char *rest = after_origin(directory);
    if (rest)
        text_add(&path, owner->origin);
    text_add_bytes(&path, rest ? rest : directory, length - (size_t)(rest ? rest - directory : 0));
    if (name) {
        text_add(&path, path.length ? "/" : "");
        text_add(&path, name);
    }
    return path.overflow ? NOT_THERE : try_path(path.data, rest ? owner : NULL, copy);
}

static int try_list(const struct object *owner, const char *list, const char *name,
                    struct text *copy)
{
    int result = NOT_THERE;
    while (list && *list && result == NOT_THERE) {
        size_t length = strcspn(list, ":");
        result = try_directory(owner, list, length, name, copy);
        list += length + (list[length] == ':');
    }
    return result;
}

static const char *string_of(const struct object *object, long tag)
{
    return elf_next_string(&object->elf, tag, &(size_t){ 0 });
}

/* Searches in the order that ld.so(8) gives. */
static int find(const struct library_search *search, const struct object *object, const char *name,
                struct text *copy)
{
    if (strchr(name, '/'))
        return try_directory(object, name, strlen(name), NULL, copy);
    const char *run_path = string_of(object, DT_RUNPATH);
    int result = NOT_THERE;
    for (const struct object *o = object; o && !run_path && result == NOT_THERE; o = o->loader)
        result = try_list(o, string_of(o, DT_RPATH), name, copy);
    if (result == NOT_THERE)
        result = try_list(object, search->library_path, name, copy);
    return result == NOT_THERE ? try_list(object, run_path, name, copy) : result;
}

static bool object_open(struct object *object, const char *path)
{
    char *origin = scratch_take();
    if (!origin || !elf_open(path, &object->elf)) {
        scratch_give(origin);
        return false;
    }
    struct text text = text_over(origin, PATH_MAX);
    text_add_bytes(&text, path, path_parent_length(path, strlen(path)));
    const char *code_dir = link_translate("", origin) ? strstr(path, "/" CODE_DIR_PREFIX) : NULL;
    object->path = path;
    object->code_dir_length = code_dir ? (size_t)(strchrnul(code_dir + 1, '/') - path) : 0;
    object->origin = origin;
    return true;
}

static void object_close(const struct object *object)
{
    elf_close(&object->elf);
    scratch_give((char *)object->origin);
}

static bool is_new(struct traversal *traversal, const char *name)
{
    uint64_t hash = index_hash(name, strlen(name));
    for (size_t i = 0; i < traversal->seen_count; i++)
        if (traversal->seen[i] == hash)
            return false;
    if (traversal->seen_count == SEEN_MAX)
        return false;
    traversal->seen[traversal->seen_count++] = hash;
    return true;
}

static int copy_needed(struct traversal *traversal, const char *path, const struct object *loader,
                       int depth)
{
    struct object object = { .loader = loader };
    if (depth > DEPTH_MAX || !object_open(&object, path))
        return 0; /* the loader will say what is wrong with it */
    char *buffer = scratch_take();
    int err = buffer ? 0 : -ENOMEM;
    size_t cursor = 0;
    for (const char *name; err >= 0 && (name = elf_next_string(&object.elf, DT_NEEDED, &cursor));) {
        struct text copy = text_over(buffer, PATH_MAX);
        int found = is_new(traversal, name) ? find(traversal->search, &object, name, &copy) : 0;
        bool copied = found == IN_COPY || found == IN_UNREACHABLE_COPY;
        err = copied ? copy_needed(traversal, buffer, &object, depth + 1) : MIN(found, 0);
        if (err == 0 && found == IN_UNREACHABLE_COPY)
            traversal->search->on_unreachable(traversal->search->context, buffer);
    }
    scratch_give(buffer);
    object_close(&object);
    return err;
}

int elf_deps_copy(const struct library_search *search, const char *path)
{
    SCRATCH_OR_RETURN(seen, -ENOMEM);
    return copy_needed(&(struct traversal){ search, .seen = (uint64_t *)seen.data }, path, NULL, 0);
}

int elf_deps_find(const struct library_search *search, const char *caller, const char *name,
                  struct text *copy)
{
    struct object object = { 0 };
    if (!object_open(&object, caller))
        return 0;
    int found = find(search, &object, name, copy);
    object_close(&object);
    return found < 0 ? found : found == IN_COPY || found == IN_UNREACHABLE_COPY;
}
