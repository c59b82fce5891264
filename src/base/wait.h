/* Waiting for other threads: deadlines, a lock and grace periods. Every wait takes a deadline, so
 * the caller decides how long it may be delayed. */
#ifndef MTP_BASE_WAIT_H
#define MTP_BASE_WAIT_H

#include "base/atomic.h"
#include "base/os.h"

/* The clock for deadlines, in nanoseconds. It nearly stands still while the whole process is
 * stopped, as by a debugger or a container's freezer, since the awaited threads cannot run then
 * either. For that to work, a thread with a deadline must not sleep for longer than
 * MTP_LONGEST_WAITING_SLEEP at a time. */
uint64_t mtp_waiting_time(void);
#define MTP_LONGEST_WAITING_SLEEP (50 * MTP_MILLISECOND)

/* A time on that clock. */
typedef uint64_t mtp_deadline;

#define MTP_AT_ONCE ((mtp_deadline)0)
#define MTP_NEVER ((mtp_deadline)UINT64_MAX)

mtp_deadline mtp_deadline_in(uint64_t nanoseconds);
bool mtp_deadline_has_passed(mtp_deadline deadline);
/* Returns `deadline` extended by the time that has passed since the clock read `since`. MTP_AT_ONCE
 * and MTP_NEVER stay as they are. */
mtp_deadline mtp_deadline_put_off(mtp_deadline deadline, uint64_t since);

/* Waits for one round of a polling loop; `*round` starts at 0. Returns false, without waiting, if
 * the deadline has passed. */
bool mtp_back_off_until(unsigned *round, mtp_deadline deadline);

/* Returns how many of the calling thread's waits have timed out, not counting those with
 * MTP_AT_ONCE. The count wraps around. */
unsigned mtp_own_timeouts(void);

/* ---- A futex lock with deadlines. A zeroed lock is unlocked. ---- */

struct mtp_lock {
    _Atomic uint32_t word;
};

/* Takes the lock, sleeping while another thread holds it. Returns false at the deadline. */
bool mtp_lock_until(struct mtp_lock *lock, mtp_deadline deadline);
void mtp_unlock(struct mtp_lock *lock);

static inline bool mtp_try_lock(struct mtp_lock *lock)
{
    return mtp_lock_until(lock, MTP_AT_ONCE);
}

/* Takes the lock for work that any thread can do on behalf of all. Returns true if the caller has
 * the lock, and must do the work. Returns false at the deadline, or as soon as another thread has
 * both taken and released the lock since this call began. So any number of threads that arrive
 * together do the work twice at most. Unlike with mtp_lock_until(), later arrivals cannot starve
 * the caller. */
bool mtp_lock_or_share(struct mtp_lock *lock, mtp_deadline deadline);

/* ---- Grace periods ----
 *
 * A grace period waits for the threads that were inside a section when the wait began. With a
 * single count of the threads inside, a waiter would need a moment at which the count is 0, and a
 * busy pool has no such moment. So there are two counts, as in SRCU: entering threads use the count
 * that `phase` selects, while the other drains. A zeroed struct has no thread inside. */

struct mtp_grace {
    _Atomic unsigned phase;
    _Atomic unsigned inside[2];
};

/* Enters a section, without waiting. Pass the result to mtp_grace_leave(). */
unsigned mtp_grace_enter(struct mtp_grace *grace);
void mtp_grace_leave(struct mtp_grace *grace, unsigned side);

struct mtp_grace_period {
    unsigned first_phase;
    bool drained[2];
};

struct mtp_grace_period mtp_grace_begin(struct mtp_grace *grace);
/* Polls a period that mtp_grace_begin() has started. The polling is what advances the phase, so
 * call this until it returns true. */
bool mtp_grace_is_over(struct mtp_grace *grace, struct mtp_grace_period *period);
/* Begins a period and polls until it is over. Returns false at the deadline. */
bool mtp_grace_await(struct mtp_grace *grace, mtp_deadline deadline);

#endif
