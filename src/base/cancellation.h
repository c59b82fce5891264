/* Postponing pthread_cancel(). A thread that was cancelled inside the library would never release
 * its locks and pins, so code that holds one must postpone cancellation before it reaches a
 * cancellation point. libc's calls on files and sockets are such points, and a back end or a hook
 * may contain one. */
#ifndef MTP_BASE_CANCELLATION_H
#define MTP_BASE_CANCELLATION_H

#include <pthread.h>

static inline int mtp_disable_cancellation(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void mtp_restore_cancellation(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* Disables cancellation until the end of the enclosing block. A request to cancel the thread stays
 * pending meanwhile. */
#define MTP_POSTPONE_CANCELLATION()                                                                \
    __attribute__((cleanup(mtp_restore_cancellation), unused)) const int cancellation_state =      \
        mtp_disable_cancellation()

#endif
