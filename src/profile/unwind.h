/* Call stacks, from the tables that C++ exceptions use, so that code needs no frame pointers. The
 * unwinder is libgcc's, which glibc's backtrace() loads. */
#ifndef MTP_PROFILE_UNWIND_H
#define MTP_PROFILE_UNWIND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MTP_MOST_FRAMES = 64
};

/* Loads it, which malloc itself must not do: its caller may be the loader. */
void mtp_unwinder_load(void);

/* Return addresses, from the program's call into the library outwards. `entry` is one that is no
 * further out than that call's. Where unwinding is not safe it gives one frame. */
size_t mtp_unwind(const void *entry, uintptr_t frames[MTP_MOST_FRAMES]);

/* Whether a call of malloc, which returns to `caller`, comes from the unwinder. */
bool mtp_is_unwinder(const void *caller);

void mtp_unwinder_after_fork(void);

#endif
