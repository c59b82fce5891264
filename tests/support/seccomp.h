/* Takes system calls away from the calling thread and its future ones, for good. Where the kernel
 * or an emulator has no seccomp, the case is skipped. */
#ifndef TESTS_SECCOMP_H
#define TESTS_SECCOMP_H

#include <stddef.h>

/* The call fails with EPERM. */
void deny_system_call(unsigned number);
/* Any other call kills the process. */
void allow_only_system_calls(const unsigned *numbers, size_t count);
/* Any call but write and _exit kills the process. */
void forbid_system_calls(void);

#endif
