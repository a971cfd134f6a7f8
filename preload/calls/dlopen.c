/* preload/calls/dlopen.c: loads a library from a mount, by way of a real copy of it. */
#include "preload/calls/call.h"
#include "preload/calls/trampoline.h"
#include "preload/exec/elf_deps.h"
#include "preload/exec/library_file.h"
#include "preload/runtime/procfs.h"

struct kept_path {
    struct kept_path *next;
    char text[];
};

/* The path must outlive the trampoline, which leaves no frame to free it. */
static const char *keep(const char *path)
{
    static struct kept_path *_Atomic all;
    for (const struct kept_path *kept = all; kept; kept = kept->next)
        if (strcmp(kept->text, path) == 0)
            return kept->text;
    struct kept_path *kept = malloc(sizeof *kept + strlen(path) + 1);
    if (!kept)
        return NULL;
    memcpy(kept->text, path, strlen(path) + 1);
    kept->next = all;
    while (!atomic_compare_exchange_weak(&all, &kept->next, kept))
        continue;
    return kept->text;
}

/* Once a library is loaded, the loader finds it by its soname and searches no path. */
static void load_ahead(UNUSED void *context, const char *copy)
{
    NEXT_IF_LOADED(dlopen)(copy, RTLD_LAZY);
}

/* Each returns 1 if it has set `real` to the path that the loader should get. */

static int find_by_path(const char *path, struct text *real)
{
    struct route route;
    if (!route_fully(&route, AT_FDCWD, path, 0))
        return 0;
    struct trace_span span = trace_begin();
    int err = route.name.mount ? library_file_find(&route, real) : route.error;
    if (route.name.mount)
        trace_end(span, "dlopen", &route.name, err);
    else if (err == 0 && !real->length)
        text_add(real, route.path);
    route_end(&route);
    return err < 0 ? err : 1;
}

static int find_by_search(const struct library_search *search, const char *name, const void *caller,
                          struct text *real)
{
    bool may_be_ours = process.runs_copies || mounts_are_named_in(search->library_path);
    const char *object = may_be_ours ? symbols_object_at(caller) : NULL;
    if (!object)
        return 0;
    SCRATCH_OR_RETURN(program, -ENOMEM);
    if (!*object)
        read_link(AT_FDCWD, "/proc/self/exe", program.data);
    return elf_deps_find(search, *object ? object : program.data, name, real);
}

static void redirect(uintptr_t *argument, const void *caller)
{
    const char *path = (const char *)*argument, *kept;
    if (!path || process.off)
        return;
    SCRATCH_OR_RETURN(real);
    int saved_errno = errno;
    struct library_search search = { variable_in(environ, "LD_LIBRARY_PATH"), load_ahead, NULL };
    int found = strchr(path, '/') && *path != '$' ? find_by_path(path, &real)
                                                  : find_by_search(&search, path, caller, &real);
    if (found > 0 && (kept = keep(real.data))) {
        process.runs_copies = true;
        *argument = (uintptr_t)kept;
    }
    if (found > 0 || (found == 0 && mounts_are_named_in(search.library_path)))
        elf_deps_copy(&search, (const char *)*argument);
    errno = saved_errno;
}

static void *load_nothing(void)
{
    return NULL;
}

static void *prepare(void *theirs, uintptr_t *path, const void *caller)
{
    if (theirs)
        redirect(path, caller);
    return theirs ? theirs : (void *)load_nothing;
}

PREPARES void *before_dlopen(struct arguments *arguments)
{
    library_enter();
    return prepare(NEXT_IF_LOADED(dlopen), &arguments->values[0], arguments->caller);
}
TRAMPOLINE(dlopen, before_dlopen);

PREPARES void *before_dlmopen(struct arguments *arguments)
{
    library_enter();
    return prepare(NEXT_IF_LOADED(dlmopen), &arguments->values[1], arguments->caller);
}
TRAMPOLINE(dlmopen, before_dlmopen);
