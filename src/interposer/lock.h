/* Holding a mutex until the end of the scope. */
#ifndef MTP_INTERPOSER_LOCK_H
#define MTP_INTERPOSER_LOCK_H

#include <pthread.h>

static inline pthread_mutex_t *mtp_scope_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mtp_scope_unlock(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

#define MTP_HOLD(mutex)                                                                            \
    __attribute__((cleanup(mtp_scope_unlock), unused)) pthread_mutex_t *held_mutex =               \
        mtp_scope_lock(mutex)

#endif
