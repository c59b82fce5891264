/* Waiting for other threads. Every wait takes a deadline, so that the caller alone decides how long
 * it may be held up. */
#ifndef MTP_BASE_WAIT_H
#define MTP_BASE_WAIT_H

#include "base/atomic.h"
#include "base/os.h"

/* The clock of deadlines, in nanoseconds. It nearly stands still while the whole process is
 * stopped, as by a debugger or a container's freezer, since the awaited threads cannot run then
 * either. A thread that has a deadline must not sleep for longer than the constant at a time. */
uint64_t mtp_waiting_time(void);
#define MTP_LONGEST_WAITING_SLEEP (50 * MTP_MILLISECOND)

/* A moment on that clock. */
typedef uint64_t mtp_deadline;

#define MTP_AT_ONCE ((mtp_deadline)0)
#define MTP_NEVER ((mtp_deadline)UINT64_MAX)

mtp_deadline mtp_deadline_in(uint64_t nanoseconds);
bool mtp_deadline_has_passed(mtp_deadline deadline);
/* Later by the time that has passed `since` some moment. */
mtp_deadline mtp_deadline_put_off(mtp_deadline deadline, uint64_t since);

/* One round of polling; `round` starts at 0. False, without waiting, once the time is up. */
bool mtp_back_off_until(unsigned *round, mtp_deadline deadline);

/* How many waits the calling thread has given up, mere tries apart. It wraps around. */
unsigned mtp_own_timeouts(void);

/* ---- A lock that is usually only tried. All zeroes is an open one. ---- */

struct mtp_lock {
    _Atomic uint32_t word;
};

/* Sleeps while another thread has it. False at the deadline. */
bool mtp_lock_until(struct mtp_lock *lock, mtp_deadline deadline);
void mtp_unlock(struct mtp_lock *lock);

static inline bool mtp_try_lock(struct mtp_lock *lock)
{
    return mtp_lock_until(lock, MTP_AT_ONCE);
}

/* For work that is as good whoever does it. True if the caller has the lock, and must do the work.
 * False if another thread has both begun and ended it since this call, or at the deadline. So a
 * crowd of any size does the work twice at most. */
bool mtp_lock_or_share(struct mtp_lock *lock, mtp_deadline deadline);

/* ---- A grace period: waiting for the threads that were in a section when the wait began.
 *
 * With one count of the threads inside, a waiter would need an instant with nobody there, which a
 * busy pool never has. So there are two counts. Newcomers join the one that `phase` names, and the
 * other drains. All zeroes is an empty one. ---- */

struct mtp_grace {
    _Atomic unsigned phase;
    _Atomic unsigned inside[2];
};

/* Never waits. The result is for mtp_grace_leave(). */
unsigned mtp_grace_enter(struct mtp_grace *grace);
void mtp_grace_leave(struct mtp_grace *grace, unsigned side);

struct mtp_grace_period {
    unsigned first_phase;
    bool drained[2];
};

struct mtp_grace_period mtp_grace_begin(struct mtp_grace *grace);
/* Call it until it is true: polling is what moves the phase on. */
bool mtp_grace_is_over(struct mtp_grace *grace, struct mtp_grace_period *period);
/* Both together. False at the deadline. */
bool mtp_grace_await(struct mtp_grace *grace, mtp_deadline deadline);

#endif
