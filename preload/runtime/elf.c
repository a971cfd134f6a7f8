#include "preload/runtime/elf.h"

#include "preload/runtime/internal_fds.h"

#ifdef __aarch64__
enum { MACHINE = EM_AARCH64 };
#else
enum { MACHINE = EM_X86_64 };
#endif

static const void *bytes_at(const struct elf *elf, uint64_t offset, uint64_t size)
{
    return offset <= elf->size && size <= elf->size - offset ? elf->base + offset : NULL;
}

static uint64_t dynamic_value(const struct elf *elf, long tag)
{
    for (size_t i = 0; i < elf->dynamic_count; i++)
        if (elf->dynamic[i].d_tag == tag)
            return elf->dynamic[i].d_un.d_val;
    return 0;
}

static void find_strings(struct elf *elf, const Elf64_Phdr *segments, size_t count)
{
    uint64_t address = dynamic_value(elf, DT_STRTAB), size = dynamic_value(elf, DT_STRSZ);
    for (const Elf64_Phdr *s = segments; size && s < segments + count; s++) {
        const char *strings = s->p_type == PT_LOAD && address - s->p_vaddr < s->p_filesz
                                  ? bytes_at(elf, s->p_offset + address - s->p_vaddr, size)
                                  : NULL;
        if (strings) {
            elf->strings = strings;
            elf->strings_size = size;
        }
    }
}

static bool parse(struct elf *elf)
{
    const Elf64_Ehdr *header = bytes_at(elf, 0, sizeof *header);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
        header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != MACHINE)
        return false;
    const Elf64_Phdr *segments = bytes_at(elf, header->e_phoff, header->e_phnum * sizeof *segments);
    if (!segments || header->e_phoff % _Alignof(Elf64_Phdr))
        return false;
    for (const Elf64_Phdr *s = segments; s < segments + header->e_phnum; s++) {
        const char *content = bytes_at(elf, s->p_offset, s->p_filesz);
        elf->has_loader |= s->p_type == PT_INTERP;
        if (content && s->p_type == PT_NOTE && memmem(content, s->p_filesz, "\4\0\0\0Go\0", 8))
            elf->is_go = true;
        if (content && s->p_type == PT_DYNAMIC && s->p_offset % _Alignof(Elf64_Dyn) == 0) {
            elf->dynamic = (const Elf64_Dyn *)content;
            elf->dynamic_count = s->p_filesz / sizeof *elf->dynamic;
        }
    }
    find_strings(elf, segments, header->e_phnum);
    return true;
}

bool elf_open(const char *path, struct elf *elf)
{
    *elf = (struct elf){ 0 };
    struct stat st;
    TEMP_FD fd = temp_open(path, O_RDONLY | O_NONBLOCK, 0);
    if (fd >= 0 && sys_fstat(fd, &st) == 0 && S_ISREG(st.st_mode)) {
        elf->size = (size_t)st.st_size;
        elf->base = sys_map(elf->size, PROT_READ, MAP_PRIVATE, fd);
    }
    if (elf->base && parse(elf))
        return true;
    elf_close(elf);
    return false;
}

void elf_close(const struct elf *elf)
{
    if (elf->base)
        sys(munmap, elf->base, elf->size);
}

static bool has_symbol(const struct elf *elf, const char *name)
{
    return elf->strings && memmem(elf->strings, elf->strings_size, name, strlen(name) + 1);
}

/* Rust leaves no mark that outlasts `strip`, but its runtime needs these three, and C's and C++'s
 * do not. */
bool elf_bypasses_libc(const struct elf *elf)
{
    return elf->is_go || (has_symbol(elf, "_Unwind_GetIP") && has_symbol(elf, "sigaltstack") &&
                          has_symbol(elf, "__xpg_strerror_r"));
}

const char *elf_next_string(const struct elf *elf, long tag, size_t *cursor)
{
    while (*cursor < elf->dynamic_count && elf->dynamic[*cursor].d_tag != DT_NULL) {
        const Elf64_Dyn *entry = &elf->dynamic[(*cursor)++];
        uint64_t at = entry->d_un.d_val;
        if (entry->d_tag == tag && at < elf->strings_size &&
            memchr(elf->strings + at, '\0', elf->strings_size - at))
            return elf->strings + at;
    }
    return NULL;
}
