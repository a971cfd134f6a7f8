/* preload/runtime/elf.h: reads from a real file what the dynamic loader would. Every offset is
 * checked, so the file need not be trusted. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>

struct elf {
    const char *base;
    size_t size;
    bool has_loader, is_go;
    const Elf64_Dyn *dynamic;
    size_t dynamic_count;
    const char *strings;
    size_t strings_size;
};

/* False unless it is an ELF file for this machine. After true, call elf_close. */
bool elf_open(const char *path, struct elf *elf);
void elf_close(const struct elf *elf);

/* Whether the program is in a language whose libraries make system calls inline: Go or Rust. */
bool elf_bypasses_libc(const struct elf *elf);

/* The next string with this tag from *cursor on, or NULL. Start with *cursor 0. */
const char *elf_next_string(const struct elf *elf, long tag, size_t *cursor);
