/* Initializes the library once in each process, and detects every kind of fork.
 *
 * A child inherits locks and counts that belong to threads which it does not have. A fork handler
 * cannot be relied on to reset them: _Fork() and a raw clone run no handlers, and another library's
 * handler may run before ours and start a thread. The library therefore keeps a mark in a page that
 * the kernel zeroes in every child, and each slow path checks the mark first. */
#ifndef MTP_BASE_PROCESS_H
#define MTP_BASE_PROCESS_H

#include "base/atomic.h"

enum {
    MTP_PROCESS_IS_READY = 1
};

/* Points to the mark. Its value is twice the process id, plus MTP_PROCESS_IS_READY once
 * initialization or recovery has finished. */
extern _Atomic(_Atomic uint64_t *) mtp_process_mark;

static inline bool mtp_process_is_ready(void)
{
    /* Both pair with the stores in mtp_process_get_ready(). */
    return load_acquire(load_acquire(&mtp_process_mark)) & MTP_PROCESS_IS_READY;
}

/* Makes the process ready. The first caller runs `prepare`, or `recover` in a child, and other
 * callers wait for it. Meanwhile the thread that forked may be making cache hits, but no thread is
 * in a slow path. */
void mtp_process_get_ready(void (*prepare)(void), void (*recover)(void));

/* Returns a number that is higher in each child than in its parent. */
uint32_t mtp_process_generation(void);

/* Returns false in a child that shares its parent's memory, as after vfork(). */
bool mtp_process_owns_its_memory(void);

#endif
