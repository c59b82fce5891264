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

/* Loads the unwinder. malloc must not call this, because its caller may be the dynamic loader. */
void mtp_unwinder_load(void);

/* Fills `frames` with return addresses, from the program's call into the library outwards, and
 * returns their number. `entry` is the return address of that call, or of one inside the library.
 * Where unwinding is not safe, there is only one frame. */
size_t mtp_unwind(const void *entry, uintptr_t frames[MTP_MOST_FRAMES]);

/* Whether a call of malloc, which returns to `caller`, comes from the unwinder. */
bool mtp_is_unwinder(const void *caller);

/* Resets the unwinder's state in the child of a fork. */
void mtp_unwinder_after_fork(void);

#endif
