/* preload/calls/trampoline.h: wrappers that leave no frame behind. vfork returns twice on one
 * stack, and dlopen looks at its return address to learn whose search path applies.
 *
 * TRAMPOLINE(name, prepare) exports `name`, which calls
 *     void *prepare(struct arguments *arguments)
 * and then jumps, with those arguments as `prepare` left them, to the function that it returned. */
#pragma once

#include "base/macros.h"

struct arguments {
    uintptr_t values[3];
    const void *caller;
};

#define PREPARES __attribute__((used, visibility("hidden")))

/* clang-format off */
#if defined(__x86_64__)
#define TRAMPOLINE_BODY(prepare)                                          \
    "endbr64\n"                                                           \
    "push %rdx\n push %rsi\n push %rdi\n .cfi_adjust_cfa_offset 24\n"     \
    "mov %rsp, %rdi\n call " #prepare "\n"                                \
    "pop %rdi\n pop %rsi\n pop %rdx\n .cfi_adjust_cfa_offset -24\n"       \
    "jmp *%rax\n"
#else
#define TRAMPOLINE_BODY(prepare)                                          \
    "hint 34\n" /* bti c */                                               \
    "stp x0, x1, [sp, #-32]!\n stp x2, x30, [sp, #16]\n"                  \
    ".cfi_adjust_cfa_offset 32\n .cfi_rel_offset x30, 24\n"               \
    "mov x0, sp\n bl " #prepare "\n mov x16, x0\n"                        \
    "ldp x2, x30, [sp, #16]\n ldp x0, x1, [sp], #32\n"                    \
    ".cfi_adjust_cfa_offset -32\n .cfi_restore x30\n"                     \
    "br x16\n"
#endif

#define TRAMPOLINE(name, prepare)                                         \
    __asm__(".pushsection .text\n .globl " #name "\n"                     \
            ".type " #name ", %function\n .p2align 4\n"                   \
            #name ":\n .cfi_startproc\n" TRAMPOLINE_BODY(prepare)         \
            ".cfi_endproc\n .size " #name ", . - " #name "\n .popsection")
/* clang-format on */
