/* pytest/preload/programs/probe.c: see probe.h. */
#include "pytest/preload/programs/probe.h"

#include <stdarg.h>

const char *root, *program;
char buffer[LARGE + PAGES] __attribute__((aligned(PAGES))); /* as O_DIRECT wants it */
struct stat info;
static bool disappointed;

void say(const char *format, ...)
{
    int error = errno;
    char line[1024];
    va_list list;
    va_start(list, format);
    vsnprintf(line, sizeof line - 1, format, list);
    va_end(list);
    size_t length = strlen(line);
    line[length++] = '\n';
    if (write(STDOUT_FILENO, line, length) != (ssize_t)length)
        _exit(3);
    errno = error;
}

static const char *error_name(int error)
{
    return error ? strerrorname_np(error) : "no error";
}

void give_up(const char *condition)
{
    say("cannot go on without %s (%s)", condition, error_name(errno));
    _exit(1);
}

void expect(const char *call, int error, long result)
{
    int got = result == -1 ? errno : 0;
    if (got == error) {
        say("%s: %s", call, error_name(got));
        return;
    }
    say("%s: %s, NOT %s", call, error_name(got), error_name(error));
    disappointed = true;
}

/* Says whether the call failed. A success that changed errno gets a line of its own. */
static bool failed(const char *call, bool failure)
{
    if (failure)
        say("%s: %s", call, error_name(errno));
    else if (errno != UNTOUCHED)
        say("errno changed by %s to %s", call, error_name(errno));
    return failure;
}

void show_number(const char *call, long result)
{
    if (!failed(call, result == -1))
        say("%s: %ld", call, result);
}

void show_text(const char *call, const char *text)
{
    if (!failed(call, !text))
        say("%s: \"%s\"", call, text);
}

void show_bytes(const char *call, long count)
{
    if (failed(call, count < 0))
        return;
    say("%s: %ld bytes, %08x", call, count, digest(buffer, count));
    memset(buffer, 0, count); /* or the next call could pass on these bytes */
}

void show_link(const char *call, long length)
{
    if (!failed(call, length < 0))
        say("%s: \"%.*s\"", call, (int)length, buffer);
}

void show_info(const char *call, long result)
{
    if (failed(call, result < 0))
        return;
    if (S_ISREG(info.st_mode))
        say("%s: a file of %ld bytes", call, (long)info.st_size);
    else
        say("%s: type %o", call, info.st_mode >> 12);
    memset(&info, 0, sizeof info);
}

void show_rest(const char *call, int fd)
{
    if (failed(call, fd < 0))
        return;
    long total = 0, count;
    while ((count = read(fd, buffer + total, sizeof buffer - total)) > 0)
        total += count;
    if (count < 0)
        say("%s: opened, but read gives %s", call, error_name(errno));
    else
        say("%s: %ld bytes, %08x", call, total, digest(buffer, total));
    NEED(close(fd) == 0);
}

void show_stream(const char *call, FILE *stream)
{
    if (failed(call, !stream))
        return;
    size_t total = fread(buffer, 1, sizeof buffer, stream);
    say("%s: %zu bytes, %08x, %s", call, total, digest(buffer, total),
        error_name(ferror(stream) ? errno : 0));
    NEED(fclose(stream) == 0);
}

void show_names(const char *call, DIR *directory)
{
    if (failed(call, !directory))
        return;
    unsigned count = 0, sum = 0; /* a sum, since the order is the file system's own */
    errno = 0;
    for (struct dirent *entry; (entry = readdir(directory)); count++)
        sum += digest(entry->d_name, strlen(entry->d_name)) * entry->d_type;
    say("%s: %u names, %08x, %s", call, count, sum, error_name(errno));
    NEED(closedir(directory) == 0);
}

void show_child(const char *call, pid_t child)
{
    int status;
    NEED(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFEXITED(status))
        say("%s: exits with %d", call, WEXITSTATUS(status));
    else
        say("%s: dies of SIG%s", call, sigabbrev_np(WTERMSIG(status)));
}

char *join(char *path, const char *name)
{
    NEED(strlen(root) + strlen(name) + 2 <= SHORT_PATH);
    stpcpy(stpcpy(stpcpy(path, root), "/"), name);
    return path;
}

char *join_numbered(char *path, int number)
{
    char *end = strchr(join(path, "many/000"), '\0');
    for (number %= MANY; number; number /= 10)
        *--end = (char)('0' + number % 10);
    return path;
}

static uint32_t digest_more(uint32_t sum, const unsigned char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum = sum * 33 + data[i] + 1;
    return sum;
}

uint32_t digest(const void *data, size_t size)
{
    return digest_more(0, data, size);
}

uint32_t digest_file(const char *path)
{
    unsigned char piece[512];
    uint32_t sum = 0;
    long count;
    int fd = open(path, O_RDONLY);
    NEED(fd >= 0);
    while ((count = read(fd, piece, sizeof piece)) > 0)
        sum = digest_more(sum, piece, count);
    NEED(count == 0 && close(fd) == 0);
    return sum;
}

int open_in_tree(const char *name)
{
    int fd = open(at(name), O_RDONLY);
    NEED(fd >= 0);
    return fd;
}

int open_scratch(void)
{
    char name[] = "scratch.XXXXXX"; /* the tests start each program in a directory of its own */
    int fd = mkstemp(name);
    NEED(fd >= 0 && unlink(name) == 0);
    return fd;
}

pid_t in_child(void (*run)(void))
{
    pid_t child = fork();
    if (child == 0) {
        run();
        _exit(disappointed);
    }
    return child;
}

extern struct probe_case first_case[] __asm__("__start_cases"), cases_end[] __asm__("__stop_cases");

int main(int count, char **words)
{
    NEED(errno == 0 && count == 3);
    program = words[0];
    root = words[1];
    for (const struct probe_case *each = first_case; each < cases_end; each++) {
        if (strcmp(each->name, words[2]) == 0) {
            each->run();
            return disappointed;
        }
    }
    give_up("a case of that name");
}
