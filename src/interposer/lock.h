/* Macros that take a lock and release it at the end of the enclosing scope. */
#ifndef MTP_INTERPOSER_LOCK_H
#define MTP_INTERPOSER_LOCK_H

#include <pthread.h>
#include <stdbool.h>

static inline pthread_mutex_t *mtp_scope_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mtp_scope_unlock(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the macros are declarations */
#define MTP_HOLD(mutex)                                                                            \
    __attribute__((cleanup(mtp_scope_unlock), unused)) pthread_mutex_t *held_mutex =               \
        mtp_scope_lock(mutex)

/* While a context ends, the driver calls back into libraries, which may free the context's memory.
 * The thread then holds the lock for writing already. Taking it for reading fails, which is
 * harmless, since the thread has exclusive access. */
static inline pthread_rwlock_t *mtp_scope_read(pthread_rwlock_t *lock)
{
    return lock && pthread_rwlock_rdlock(lock) == 0 ? lock : NULL;
}

static inline void mtp_scope_end_read(pthread_rwlock_t *const *lock)
{
    if (*lock)
        pthread_rwlock_unlock(*lock);
}

/* The lock may be NULL. */
#define MTP_HOLD_FOR_READING(lock)                                                                 \
    __attribute__((cleanup(mtp_scope_end_read), unused)) pthread_rwlock_t *held_lock =             \
        mtp_scope_read(lock)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Waits until no other thread holds `lock` for writing. Returns true if it has had to wait, in
 * which case it has released the caller's `mutex` meanwhile. */
static inline bool mtp_await_writer(pthread_rwlock_t *lock, pthread_mutex_t *mutex)
{
    if (pthread_rwlock_tryrdlock(lock) == 0) {
        pthread_rwlock_unlock(lock);
        return false;
    }
    pthread_mutex_unlock(mutex);
    bool has_waited = pthread_rwlock_rdlock(lock) == 0;
    if (has_waited)
        pthread_rwlock_unlock(lock);
    pthread_mutex_lock(mutex);
    return has_waited;
}

#endif
