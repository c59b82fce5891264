/* Noticing a fork, of any kind.
 *
 * A child inherits locks and counts that belong to threads which it does not have. A fork handler
 * cannot be relied on to clear them: _Fork() and a raw clone run none, and another library's may
 * come first and start a thread. So the library keeps a mark in a page that the kernel zeroes in
 * every child, and each slow path looks at it first. */
#ifndef MTP_BASE_PROCESS_H
#define MTP_BASE_PROCESS_H

#include "base/atomic.h"

enum {
    MTP_PROCESS_IS_READY = 1
};

/* Twice the process id, plus that flag once the inherited state has been put right. */
extern _Atomic(_Atomic uint64_t *) mtp_process_mark;

static inline bool mtp_process_is_ready(void)
{
    /* Both pair with the stores in mtp_process_get_ready(). */
    return load_acquire(load_acquire(&mtp_process_mark)) & MTP_PROCESS_IS_READY;
}

/* The first caller runs `prepare`, or in a child `recover`, while any others wait. Meanwhile the
 * thread that forked may be making cache hits, and no thread is doing more. */
void mtp_process_get_ready(void (*prepare)(void), void (*recover)(void));

/* Moves on in each child. */
uint32_t mtp_process_generation(void);

/* False in a child that shares its parent's memory, as after vfork(). */
bool mtp_process_owns_its_memory(void);

#endif
