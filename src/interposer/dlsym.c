/* The replacement for dlsym().
 *
 * RTLD_NEXT and RTLD_DEFAULT mean something different to each library, so the C library's dlsym()
 * reads its return address to learn who is asking. So the chosen function must be entered by a
 * jump, with the caller's return address in place. C cannot promise that, which is why this is
 * assembly. */
#include "interposer/lookup.h"

#if defined(__x86_64__)
#define BODY                                                                                       \
    "endbr64\n"                                                                                    \
    "mov (%rsp), %rdx\n"                                                                           \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "call mtp_route_dlsym\n"                                                                       \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
/* Hint 34 is "bti c". Branch target identification lets a jump enter a function only from x16 or
 * x17. */
#define BODY                                                                                       \
    "hint 34\n"                                                                                    \
    "stp x29, x30, [sp, -32]!\n"                                                                   \
    ".cfi_adjust_cfa_offset 32\n"                                                                  \
    ".cfi_rel_offset x29, 0\n"                                                                     \
    ".cfi_rel_offset x30, 8\n"                                                                     \
    "stp x0, x1, [sp, 16]\n"                                                                       \
    "mov x2, x30\n"                                                                                \
    "bl mtp_route_dlsym\n"                                                                         \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, 16]\n"                                                                       \
    "ldp x29, x30, [sp], 32\n"                                                                     \
    ".cfi_adjust_cfa_offset -32\n"                                                                 \
    ".cfi_restore x29\n"                                                                           \
    ".cfi_restore x30\n"                                                                           \
    "br x16\n"
#endif

__asm__(".pushsection .text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".p2align 4\n"
        "dlsym:\n"
        ".cfi_startproc\n" BODY ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
