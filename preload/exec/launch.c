#include "preload/exec/launch.h"

#include "base/path.h"
#include "preload/exec/elf_deps.h"
#include "preload/exec/environment.h"
#include "preload/exec/fork.h"
#include "preload/exec/interpreter.h"
#include "preload/fd/aux_fds.h"
#include "preload/fd/descriptors.h"
#include "preload/paging/paging.h"
#include "preload/path/cwd.h"
#include "preload/path/route.h"
#include "preload/read/data.h"
#include "preload/read/permissions.h"
#include "preload/read/real_copy.h"
#include "preload/read/upper.h"
#include "preload/runtime/elf.h"
#include "preload/runtime/next.h"
#include "preload/runtime/procfs.h"
#include "preload/runtime/report.h"
#include "preload/write/exit_hooks.h"

enum { INTERPRETERS_MAX = 5, LIBRARY_DIRECTORIES_SIZE = 2048 };

struct launch {
    int dirfd, flags;
    const char *path;
    char *const *arguments, *const *variables;
    bool
        from_mount; /* the program is on a mount or behind its links, or interprets such a script */
    int depth;
};

static int run(const struct launch *launch);

static bool is_inheritable(int fd, UNUSED void *context)
{
    return sys(fcntl, fd, F_GETFD) == 0 && (descriptor_is_ours(fd) || staged_meta_of_fd(fd, NULL));
}

bool launch_needs_library(char *const arguments[])
{
    for (size_t i = 0; arguments && arguments[i]; i++)
        if (mounts_are_named_in(arguments[i]))
            return true;
    return cwd_is_ours() || ((process.has_inherited_fds || process.has_staged_files) &&
                             each_descriptor(is_inheritable, NULL));
}

static bool loads_the_library(const char *path, int depth)
{
    struct file_header header;
    struct stat st;
    struct elf elf;
    if (depth > INTERPRETERS_MAX || sys_stat(AT_FDCWD, path, &st, 0) < 0 || !S_ISREG(st.st_mode))
        return true; /* exec will fail, so nothing need be fetched */
    if (header_read(&header, path) && header_is_script(&header))
        return loads_the_library(header.interpreter, depth + 1);
    if ((st.st_mode & S_ISUID && st.st_uid != sys(getuid)) ||
        (st.st_mode & S_ISGID && st.st_gid != sys(getgid)))
        return false;
    if (!elf_open(path, &elf))
        return memcmp(header.bytes, ELFMAG, SELFMAG) != 0 && header.bytes[0];
    elf_close(&elf);
    return elf.has_loader && !elf.is_go;
}

static bool use_kernel_mount(int fd, UNUSED void *context)
{
    HELD_FILE file = sys(fcntl, fd, F_GETFD) == 0 ? descriptor_get(fd) : NULL;
    if (file)
        real_copy_use_kernel_mount(file, fd);
    return false;
}

/* A program that does not load the library gets real files as its standard streams, so that
 * `static-program < /data/file` works. It may inherit other descriptors by accident, and those are
 * not worth a download. A kernel mount needs none. */
static int make_standard_streams_real(const struct launch *launch)
{
    bool off = is_switched_on(variable_in(launch->variables, DISABLE_VARIABLE));
    if (process.has_inherited_fds && mounts_now() && mounts_now()->any_has_fuse &&
        (off || !loads_the_library(launch->path, 0)))
        each_descriptor(use_kernel_mount, NULL);
    int err = 0;
    for (int fd = 0; fd <= STDERR_FILENO && err == 0; fd++) {
        HELD_FILE file = descriptor_get(fd);
        if (file && file_check_readable(file) == 0 && (off || !loads_the_library(launch->path, 0)))
            err = real_copy_install(file, fd);
    }
    return err;
}

static int exec(const struct launch *launch, char *const variables[])
{
    if (launch->dirfd != AT_FDCWD || launch->flags)
        return (int)sys(execveat, launch->dirfd, launch->path, launch->arguments, variables,
                        launch->flags);
    next.execve(launch->path, launch->arguments, variables);
    return -errno;
}

static int replace_process(const struct launch *launch, char *const variables[])
{
    int was_in_upper_tree = cwd_leave_upper_tree();
    if (was_in_upper_tree < 0)
        return was_in_upper_tree;
    aux_fds_before_exec();
    uint64_t hidden_mask = paging_expose_mask();
    int err = exec(launch, variables);
    if (hidden_mask)
        paging_adopt_mask(hidden_mask);
    aux_fds_after_exec();
    if (was_in_upper_tree && !in_vfork())
        cwd_enter_upper_tree();
    return err;
}

static NOINLINE int hand_over_staged_files(const struct launch *launch, char *const variables[])
{
    bool off = is_switched_on(variable_in(variables, DISABLE_VARIABLE));
    struct handover handover = { .child_has_library = !off && loads_the_library(launch->path, 0) };
    handover_before_exec(&handover);
    int err = replace_process(launch, variables);
    handover_after_exec(&handover);
    return err;
}

static int call_kernel(const struct launch *launch, char *const variables[])
{
    /* A search of PATH tries many names that do not exist, and preparing for each would be slow. */
    bool is_bound_to_fail =
        (process.has_staged_files || cwd_on_mount || process.has_inherited_fds) && *launch->path &&
        sys(faccessat, launch->dirfd, launch->path, F_OK) < 0;
    return is_bound_to_fail           ? exec(launch, variables)
           : process.has_staged_files ? hand_over_staged_files(launch, variables)
                                      : replace_process(launch, variables);
}

static int call_with_environment(const struct launch *launch, const char *libraries)
{
    bool restore = mounts_latest && !environment_is_complete(launch->variables) &&
                   (launch->from_mount || launch_needs_library(launch->arguments));
    if (!restore && !*libraries && !environment_is_relative(launch->variables))
        return call_kernel(launch, launch->variables);
    char *variables[count_strings(launch->variables) + ENVIRONMENT_EXTRA];
    char storage[environment_text_size(launch->variables, libraries)];
    struct text text = TEXT_ON(storage);
    environment_rewrite(launch->variables, restore, libraries, variables, &text);
    return call_kernel(launch, variables);
}

static void add_library_directory(void *context, const char *copy)
{
    struct text *directories = context;
    size_t length = path_parent_length(copy, strlen(copy));
    for (const char *at = directories->data; (at = memmem(at, strlen(at), copy, length)); at++)
        if (at[length] == ':' || at[length] == '\0')
            return;
    text_add(directories, directories->length ? ":" : "");
    text_add_bytes(directories, copy, length);
}

static NOINLINE int call_with_libraries(const struct launch *launch, const char *program,
                                        const char *library_path)
{
    char buffer[LIBRARY_DIRECTORIES_SIZE];
    struct text directories = TEXT_ON(buffer);
    struct library_search search = { library_path, add_library_directory, &directories };
    int err = elf_deps_copy(&search, program);
    return err < 0 ? err : call_with_environment(launch, buffer);
}

static int call_for_program(const struct launch *launch, const char *program)
{
    const char *library_path = variable_in(launch->variables, "LD_LIBRARY_PATH");
    return launch->from_mount || mounts_are_named_in(library_path)
               ? call_with_libraries(launch, program, library_path)
               : call_with_environment(launch, "");
}

/* Leaves `copy` empty unless the path is that of a file on a mount, or goes through one. */
static int copy_if_on_mount(const char *path, struct text *copy)
{
    struct route route;
    if (!route_fully(&route, AT_FDCWD, path, 0))
        return 0;
    THROUGH_LINKS(&route, route_find(&route));
    int err = route.name.mount && route_found_file(&route) ? route_real_copy(&route, copy) : 0;
    if (!route.name.mount && !route.error)
        text_add(copy, route.path);
    route_end(&route);
    return err;
}

/* The loader opens the program in argument `at` with a system call of its own. */
static NOINLINE int call_loader(const struct launch *launch, size_t at)
{
    char buffer[PATH_MAX];
    struct text copy = TEXT_ON(buffer);
    int err = copy_if_on_mount(launch->arguments[at], &copy);
    if (err < 0 || !copy.length)
        return err < 0 ? err : call_for_program(launch, launch->arguments[at]);
    char *arguments[count_strings(launch->arguments) + 1];
    memcpy(arguments, launch->arguments, sizeof arguments);
    arguments[at] = buffer;
    struct launch with_copy = *launch;
    with_copy.arguments = arguments;
    with_copy.from_mount = true;
    return call_for_program(&with_copy, buffer);
}

/* Runs a program that is a real file. */
static int run_real(const struct launch *launch)
{
    int err = make_standard_streams_real(launch);
    if (err < 0)
        return err;
    size_t at = mounts_latest ? loader_find_program(launch->path, launch->arguments) : 0;
    return at ? call_loader(launch, at) : call_for_program(launch, launch->path);
}

static int run_interpreter(const struct launch *script, const struct file_header *header,
                           const char *path)
{
    size_t count = count_strings(script->arguments), used = 0;
    char *arguments[count + 4];
    arguments[used++] = (char *)header->interpreter;
    if (header->argument)
        arguments[used++] = (char *)header->argument;
    arguments[used++] = (char *)path;
    for (size_t i = 1; i < count; i++)
        arguments[used++] = script->arguments[i];
    arguments[used] = NULL;
    return run(&(struct launch){ AT_FDCWD, 0, header->interpreter, arguments, script->variables,
                                 script->from_mount, script->depth + 1 });
}

/* A local script fails with ENOENT if its interpreter is on a mount. */
static NOINLINE int run_local_script(const struct launch *launch)
{
    struct file_header header;
    if (!mounts_latest || !header_read(&header, launch->path) || !header_is_script(&header))
        return -ENOENT;
    return run_interpreter(launch, &header, launch->path);
}

static int read_header(struct route *route, struct file_header *header, struct text *path)
{
    *header = (struct file_header){ 0 };
    const struct overlay_entry *entry = &route->found.entry;
    int err = route_look_up(route, OP_OPEN);
    if (err < 0 || !route_found_file(route))
        return err < 0 ? err : entry->attr.kind == ENTRY_LINK ? -ELOOP : -EACCES;
    if ((err = permissions_check(&route->name, &route->found, X_OK)) < 0)
        return err;
    if (!overlay_needs_index(entry)) {
        if ((err = route_real_copy(route, path)) == 0)
            header_read(header, path->data);
        text_cut(path, 0);
        return err;
    }
    HELD_FILE file = file_new(&route->name, &entry->attr, O_RDONLY);
    if (!file)
        return -ENOMEM;
    file->fetched = route->found.fetched;
    err = (int)data_read(file, -1, header->bytes, sizeof header->bytes - 1, 0);
    return MIN(err, 0);
}

/* Sets `path` to what the kernel or an interpreter is to be given. */
static int prepare(struct route *route, struct file_header *header, struct text *path)
{
    struct trace_span span = trace_begin();
    int err, tries = 0;
    do
        err = (int)THROUGH_LINKS(route, read_header(route, header, path));
    while (route->name.mount && ++tries < VERSION_TRIES_MAX && route_was_replaced(route, &err));
    if (!route->name.mount) {
        text_add(path, route->error ? "" : route->path);
        /* A script is told the path that it was called by, which the kernel cannot follow. */
        if (route->links && sys(faccessat, AT_FDCWD, path->data, X_OK) == 0 &&
            header_read(header, path->data) && !header_is_script(header))
            header->interpreter = NULL;
        return route->error;
    }
    if (err == 0 && header_is_script(header))
        name_add_path(&route->name, path);
    else if (err == 0)
        err = memcmp(header->bytes, ELFMAG, SELFMAG) == 0 ? route_real_copy(route, path) : -ENOEXEC;
    trace_end(span, "execve", &route->name, err);
    return err;
}

static NOINLINE int run_routed(const struct launch *launch, struct route *route)
{
    char buffer[PATH_MAX];
    struct text path = TEXT_ON(buffer);
    struct file_header header = { 0 };
    bool passes_mount = route->name.mount;
    int err = prepare(route, &header, &path);
    bool on_mount = route->name.mount;
    route_end(route);
    if (err < 0)
        return err;
    struct launch real = *launch;
    real.from_mount |= passes_mount;
    if (header.interpreter) {
        bool as_given = *launch->path == '/' || (launch->dirfd == AT_FDCWD && *launch->path);
        return run_interpreter(&real, &header, as_given ? launch->path : buffer);
    }
    real.dirfd = AT_FDCWD;
    real.flags = 0;
    real.path = buffer;
    err = run_real(&real);
    return err == -ENOENT && !on_mount ? run_local_script(&real) : err;
}

static int run(const struct launch *launch)
{
    struct route route;
    if (launch->depth > INTERPRETERS_MAX)
        return -ELOOP;
    if (!host_can_read_path(launch->path))
        return exec(launch, launch->variables);
    if (route_first(&route, launch->dirfd, launch->path, launch->flags))
        return run_routed(launch, &route);
    int err = run_real(launch);
    if (error_may_hide_a_mount(-err) &&
        route_after_enoent(&route, launch->dirfd, launch->path, launch->flags))
        return run_routed(launch, &route);
    return err == -ENOENT ? run_local_script(launch) : err;
}

int launch(int dirfd, const char *path, char *const arguments[], char *const variables[], int flags)
{
    fork_prepare_descriptors();
    return run(&(struct launch){ dirfd, flags, path, arguments, variables, false, 0 });
}

static int launch_or_interpret(const char *path, char *const arguments[], char *const variables[],
                               bool shell_fallback)
{
    int err = launch(AT_FDCWD, path, arguments, variables, 0);
    if (err != -ENOEXEC || !shell_fallback)
        return err;
    return run_interpreter(&(struct launch){ .arguments = arguments, .variables = variables },
                           &(struct file_header){ .interpreter = "/bin/sh" }, path);
}

int launch_from_path(const char *name, char *const arguments[], char *const variables[],
                     bool shell_fallback)
{
    if (!*name || strchr(name, '/'))
        return launch_or_interpret(name, arguments, variables, shell_fallback);
    if (strlen(name) > NAME_MAX)
        return -ENAMETOOLONG;
    const char *list = variable_in(environ, "PATH");
    list = list ? list : "/bin:/usr/bin";
    char buffer[MIN(strlen(list), PATH_MAX) + strlen(name) + 2];
    for (bool denied = false;; list++) {
        size_t length = strcspn(list, ":");
        struct text path = TEXT_ON(buffer);
        text_add_bytes(&path, list, length);
        text_add(&path, length ? "/" : "");
        text_add(&path, name);
        int err = length >= PATH_MAX
                      ? -ENOENT
                      : launch_or_interpret(buffer, arguments, variables, shell_fallback);
        denied |= err == -EACCES;
        if (err != -EACCES && err != -ENOENT && err != -ENOTDIR && err != -ESTALE &&
            err != -ENODEV && err != -ETIMEDOUT)
            return err;
        if (!*(list += length))
            return denied ? -EACCES : err;
    }
}
