/* Linux's restartable sequences, as a way to stop another thread for good in the middle of a step.
 *
 * A thread that has armed them, and is preempted or signalled inside the arena's section, does not
 * go on there: the kernel sends it to a handler, which jumps back out. */
#ifndef MTP_HEAP_RESTART_H
#define MTP_HEAP_RESTART_H

#include "arena/enter.h"

#include <setjmp.h>

/* The compiler's own pair saves three words, and libc's a dozen. */
#if defined(__clang__) && !defined(__x86_64__)
typedef jmp_buf mtp_landing;
#define mtp_set_landing(landing) _setjmp(landing)
#define mtp_jump_to(landing) _longjmp(landing, 1)
#else
typedef void *mtp_landing[5];
#define mtp_set_landing(landing) __builtin_setjmp(landing)
#define mtp_jump_to(landing) __builtin_longjmp(landing, 1)
#endif

struct mtp_restarts {
    struct mtp_arming arming; /* its place is NULL until the thread has registered */
    mtp_landing *landing;
};

extern MTP_THREAD_LOCAL struct mtp_restarts mtp_restarts;

/* Gives `arming` a place, and a value of 0 if this thread cannot be restarted. */
void mtp_restarts_register(void);

/* Whether the kernel will do the next. The first call takes milliseconds once there are threads. */
bool mtp_can_restart_others(void);
/* Restarts every other thread that is in the section, and makes what it has stored visible. */
void mtp_restart_others(void);

#endif
