/* A thread that was cancelled inside the library would keep its locks and pins for ever. So code
 * that can reach a cancellation point while it holds one postpones cancellation. Such points are in
 * libc's calls on files and sockets, and in anything that a back end or a hook does. */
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

/* Until the end of the enclosing block. A request to cancel the thread stays pending meanwhile. */
#define MTP_POSTPONE_CANCELLATION()                                                                \
    __attribute__((cleanup(mtp_restore_cancellation), unused)) const int cancellation_state =      \
        mtp_disable_cancellation()

#endif
