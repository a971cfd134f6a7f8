/* preload/calls/shell.c: system and popen, whose shell glibc starts with an inner call. */
#include <string.h>

#include "preload/core/call.h"
#include "preload/core/environment.h"
#include "preload/core/launch.h"
#include "preload/core/sharing.h"

enum { QUOTING_GROWTH = 4 };

static void add_quoted(struct text *text, const char *string)
{
    text_add(text, " '");
    for (; *string; string++)
        text_add_bytes(text, *string == '\'' ? "'\\''" : string, *string == '\'' ? 4 : 1);
    text_add(text, "'");
}

static bool is_new(const char *variable, const struct text *storage)
{
    return (uintptr_t)variable - (uintptr_t)storage->data < storage->capacity;
}

/* The shell gets `environ`, which belongs to the host and to all its threads. If that has lost the
 * library, the command becomes one that puts it back and starts a second shell. NULL if the command
 * will do as it is; otherwise the caller frees it. */
static char *prepare(const char *command)
{
    process_enter();
    sharing_prepare_all();
    if (!command || !mounts_latest || environment_is_complete(environ) ||
        !launch_needs_library((char *[]){ (char *)command, NULL }))
        return NULL;
    char *variables[count_strings(environ) + ENVIRONMENT_EXTRA];
    char buffer[environment_text_size(environ, "")];
    struct text storage = TEXT_ON(buffer);
    environment_mend(environ, true, "", variables, &storage);

    size_t size = QUOTING_GROWTH * (sizeof buffer + strlen(command));
    char *longer = malloc(size);
    if (!longer)
        return NULL;
    struct text text = text_over(longer, size);
    for (char **variable = variables; *variable; variable++)
        if (is_new(*variable, &storage)) {
            text_add(&text, "export");
            add_quoted(&text, *variable);
            text_add(&text, "; ");
        }
    text_add(&text, "exec /bin/sh -c");
    add_quoted(&text, command);
    return longer;
}

EXPORT int system(const char *command)
{
    char *longer = prepare(command);
    int status = next.system(longer ? longer : command);
    free(longer);
    return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    char *longer = prepare(command);
    FILE *stream = next.popen(longer ? longer : command, mode);
    free(longer);
    return stream;
}
ALIAS(_IO_popen, popen);
