/* The ELF headers and "#!" lines that the library reads before exec and dlopen, and that `accel
 * doctor` examines. The input is the file. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/commands/program_check.h"
#include "preload/exec/interpreter.h"
#include "preload/runtime/elf.h"
#include "pytest/fuzz/support/fuzz.h"

enum { PROGRAM_FD = 100 };

#define PROGRAM "/proc/self/fd/100" /* always the same, so that a script can name itself */

static bool examining;
static unsigned verdicts;

/* A "#!" line may name any file of this machine, and none but the input is to be opened. */
DECLARE_WRAP(open);
int WRAP(open)(const char *path, int flags, ...)
{
    va_list ap;
    va_start(ap, flags);
    mode_t mode = flags & O_CREAT ? va_arg(ap, mode_t) : 0;
    va_end(ap);
    if (!examining || strcmp(path, PROGRAM) == 0)
        return REAL(open)(path, flags, mode);
    errno = ENOENT;
    return -1;
}

void checks_add(struct checks *checks UNUSED, enum verdict verdict UNUSED, const char *check UNUSED,
                const char *format, ...)
{
    char line[PATH_MAX];
    va_list ap;
    va_start(ap, format);
    vsnprintf(line, sizeof line, format, ap);
    va_end(ap);
    verdicts++;
}

/* ASan does not know where a mapping ends. */
static bool is_inside(const struct elf *elf, const void *start, size_t size)
{
    size_t offset = (uintptr_t)start - (uintptr_t)elf->base;
    return size == 0 || (offset < elf->size && size <= elf->size - offset);
}

static void read_as_elf(void)
{
    static const long tags[] = { DT_NEEDED, DT_RPATH, DT_RUNPATH };
    struct elf elf;
    if (!elf_open(PROGRAM, &elf))
        return;
    CHECK(is_inside(&elf, elf.dynamic, elf.dynamic_count * sizeof *elf.dynamic));
    CHECK(is_inside(&elf, elf.strings, elf.strings_size));
    for (size_t i = 0; i < ARRAY_LEN(tags); i++) {
        size_t cursor = 0;
        for (const char *string; (string = elf_next_string(&elf, tags[i], &cursor));)
            CHECK(is_inside(&elf, string, strlen(string) + 1));
    }
    elf_close(&elf);
}

static void read_as_script(const char *text)
{
    struct file_header header;
    CHECK(header_read(&header, PROGRAM));
    if (!header_is_script(&header))
        return;
    const char *word = text + 2 + strspn(text + 2, " \t"), *argument = header.argument;
    size_t length = strlen(header.interpreter);
    CHECK(length > 0 && !strpbrk(header.interpreter, " \t\n"));
    CHECK(strncmp(word, header.interpreter, length) == 0);
    CHECK(strchr(" \t\n", word[length]) || word + length == text + sizeof header.bytes - 1);
    if (argument) {
        CHECK(*argument && !strchr(argument, '\n') && strstr(word + length, argument));
        CHECK(!strchr(" \t", *argument) && !strchr(" \t", argument[strlen(argument) - 1]));
    }
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    CHECK(dup2(memfd_create("program", 0), PROGRAM_FD) == PROGRAM_FD);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CHECK(ftruncate(PROGRAM_FD, (off_t)size) == 0 && pwrite_fully(PROGRAM_FD, data, size, 0) == 0);
    read_as_elf();
    char *text = input_text(input_of(data, size));
    read_as_script(text);
    free(text);

    verdicts = 0;
    examining = true;
    program_check(&(struct checks){ 0 }, PROGRAM);
    examining = false;
    CHECK(verdicts > 0);
    return 0;
}
