#include "preload/runtime/report.h"

#include <stdarg.h>

#include "preload/runtime/next.h"

enum { LINE_MAX_SIZE = 16 << 10, TAIL_ROOM = 4 << 10 };

static struct slab lines = { .size = LINE_MAX_SIZE };

/* libc's printf may allocate and takes locks, so this one is used. It knows only %s and %ld. */
static void add_formatted(struct text *line, const char *format, va_list values)
{
    for (const char *at; (at = strchr(format, '%')); format = at + (at[1] == 's' ? 2 : 3)) {
        text_add_bytes(line, format, (size_t)(at - format));
        if (at[1] == 's')
            text_add_printable(line, va_arg(values, const char *));
        else
            text_add_number(line, va_arg(values, long));
    }
    text_add(line, format);
}

static PRINTF(2) void add(struct text *line, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    add_formatted(line, format, values);
    va_end(values);
}

/* A long path is cut short, so that there is room for what follows it. */
static void add_path(struct text *line, const struct name *name)
{
    line->capacity -= TAIL_ROOM;
    add(line, "%s%s%s", name->mount->path, name->length ? "/" : "", name->key);
    line->capacity += TAIL_ROOM;
}

static void write_line(int fd, struct text *line)
{
    line->data[line->length] = '\n'; /* over the NUL */
    sys(write, fd, line->data, line->length + 1);
}

void report_failure(const struct name *name, const char *format, ...)
{
    static _Atomic uint64_t last;
    struct text line = { slab_take(&lines), .capacity = LINE_MAX_SIZE };
    if (!line.data)
        return;
    add(&line, "accel: ");
    if (name) {
        add_path(&line, name);
        add(&line, ": ");
    }
    va_list values;
    va_start(values, format);
    add_formatted(&line, format, values);
    va_end(values);
    uint64_t mark = index_hash(line.data, line.length) + clock_wall();
    if (atomic_exchange(&last, mark) != mark)
        write_line(STDERR_FILENO, &line);
    slab_give(&lines, line.data);
}

void report_other_version(uint32_t daemon_version)
{
    report_failure(NULL,
                   "the daemon in %s uses format version %ld and this library version %ld; use "
                   "acceld and libaccel.so from the same release",
                   process.run_dir, (long)daemon_version, (long)IPC_VERSION);
}

/* access() only asks, and Python tries to save its byte code at each import without being told to.
 */
void report_read_only(const char *call, const struct name *name)
{
    static atomic_flag has_told;
    if (name->mount->is_writable || process.scout || strstr(call, "access") ||
        strstr(name->key, "__pycache__") || atomic_flag_test_and_set(&has_told))
        return;
    report_failure(
        name,
        "the mount %s is read-only; give it %swrite=local for files that need not leave this node",
        name->mount->path,
        name->mount->has_manifest ? ""
                                  : "write=back for checkpoints and logs, write=through if other "
                                    "nodes must see them at once, or ");
}

static void append_to_trace(struct text *line)
{
    static struct internal_fd trace;
    int fd = in_vfork() ? 0 : trace.fd;
    if (!fd) {
        fd = temp_open(process.trace_path, O_WRONLY | O_CREAT | O_APPEND, 0666);
        fd = in_vfork() ? fd : internal_fd_keep(&trace, fd);
    }
    if (fd < 0) {
        process.tracing = false;
        report_failure(
            NULL,
            "cannot write the trace to %s: %s; set ACCEL_TRACE to a local file that you may write",
            process.trace_path,
            next.strerrordesc_np ? next.strerrordesc_np(-fd) : "it cannot be opened");
        return;
    }
    write_line(fd, line);
    if (in_vfork())
        sys_close(fd);
}

void trace_write(struct trace_span span, const char *call, const struct name *name, long result)
{
    long elapsed_us = (long)(clock_ns() - span.started_ns) / 1000;
    struct text line = { slab_take(&lines), .capacity = LINE_MAX_SIZE };
    if (!line.data)
        return;
    add(&line, "%ld %s ", sys(getpid), call);
    add_path(&line, name);
    const char *error =
        sys_failed(result) && next.strerrorname_np ? next.strerrorname_np((int)-result) : NULL;
    if (error)
        add(&line, " = -1 %s", error);
    else
        add(&line, sys_failed(result) ? " = -1 errno=%ld" : " = %ld",
            sys_failed(result) ? -result : result);
    add(&line, " %ldus %s", elapsed_us, thread.waits == span.waits ? "hit" : "miss");
    append_to_trace(&line);
    slab_give(&lines, line.data);
}
