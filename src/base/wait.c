#include "base/wait.h"

#include "base/assert.h"
#include "base/os.h"
#include "base/testing.h"

/* A waiting thread reads the clock at least once every MTP_LONGEST_WAITING_SLEEP. A much longer gap
 * between two readings means that no thread was waiting or that none could run, so most of that gap
 * is not counted. */
uint64_t mtp_waiting_time(void)
{
    static _Atomic uint64_t last_reading;
    static _Atomic uint64_t time;
    uint64_t now = mtp_os_coarse_time();
    uint64_t last = load_relaxed(&last_reading);
    if (now > last && compare_swap(&last_reading, &last, now))
        add_relaxed(&time, min_size(now - last, 2 * MTP_LONGEST_WAITING_SLEEP));
    return load_relaxed(&time);
}

mtp_deadline mtp_deadline_in(uint64_t nanoseconds)
{
    return mtp_waiting_time() + nanoseconds;
}

bool mtp_deadline_has_passed(mtp_deadline deadline)
{
    return deadline == MTP_AT_ONCE || (deadline != MTP_NEVER && mtp_waiting_time() >= deadline);
}

mtp_deadline mtp_deadline_put_off(mtp_deadline deadline, uint64_t since)
{
    bool is_fixed = deadline == MTP_AT_ONCE || deadline == MTP_NEVER;
    return is_fixed ? deadline : deadline + (mtp_waiting_time() - since);
}

static MTP_THREAD_LOCAL unsigned timeouts;

unsigned mtp_own_timeouts(void)
{
    return timeouts;
}

bool mtp_back_off_until(unsigned *round, mtp_deadline deadline)
{
    if (mtp_deadline_has_passed(deadline)) {
        timeouts += deadline != MTP_AT_ONCE;
        return false;
    }
    mtp_os_back_off(round);
    return true;
}

/* ---- Locks ---- */

/* The lowest bit of a lock's word is HAS_SLEEPERS. The bits above it count acquisitions and
 * releases, so that count is odd while the lock is held. One acquisition and its release add
 * TURN. */
enum {
    HAS_SLEEPERS = 1,
    LOCKED = 2,
    TURN = 2 * LOCKED
};

static bool take(struct mtp_lock *lock, uint32_t seen)
{
    return !(seen & LOCKED) && compare_swap(&lock->word, &seen, seen + LOCKED);
}

/* Spins or sleeps until the word may have changed from `seen`. Returns false at the deadline. */
static bool await_change(struct mtp_lock *lock, uint32_t seen, unsigned *round,
                         mtp_deadline deadline)
{
    if (!(seen & LOCKED))
        return true;
    if (*round < MTP_ROUNDS_OF_SPINNING)
        return mtp_back_off_until(round, deadline);
    uint64_t left = subtract_or_zero(deadline, mtp_waiting_time());
    if (left && compare_swap(&lock->word, &seen, seen | HAS_SLEEPERS))
        mtp_os_sleep_on(&lock->word, seen | HAS_SLEEPERS,
                        deadline == MTP_NEVER ? MTP_NO_TIMEOUT
                                              : min_size(left, MTP_LONGEST_WAITING_SLEEP));
    timeouts += !left && deadline != MTP_AT_ONCE;
    return left != 0;
}

bool mtp_lock_until(struct mtp_lock *lock, mtp_deadline deadline)
{
    for (unsigned round = 0;;) {
        uint32_t seen = atomic_load(&lock->word);
        if (take(lock, seen))
            return true;
        if (!await_change(lock, seen, &round, deadline))
            return false;
    }
}

bool mtp_lock_or_share(struct mtp_lock *lock, mtp_deadline deadline)
{
    /* The value that the word will have once the next acquisition has been released. */
    uint32_t goal = (atomic_load(&lock->word) + LOCKED) / TURN * TURN + TURN;
    for (unsigned round = 0;;) {
        uint32_t seen = atomic_load(&lock->word);
        if ((int32_t)(seen - goal) >= 0)
            return false;
        if (take(lock, seen))
            return true;
        if (!await_change(lock, seen, &round, deadline))
            return false;
    }
}

void mtp_unlock(struct mtp_lock *lock)
{
    mtp_race_point();
    uint32_t held = load_relaxed(&lock->word) & ~(uint32_t)HAS_SLEEPERS;
    MTP_ASSERT(held & LOCKED);
    if (atomic_exchange(&lock->word, held + LOCKED) & HAS_SLEEPERS)
        mtp_os_wake_all(&lock->word);
}

/* ---- Grace periods ----
 *
 * Every access is sequentially consistent. A thread that a waiter does not see in the counts
 * therefore entered after the wait began, and sees everything that the waiter did before. */

unsigned mtp_grace_enter(struct mtp_grace *grace)
{
    unsigned side = atomic_load(&grace->phase) % 2;
    mtp_race_point();
    atomic_fetch_add(&grace->inside[side], 1);
    return side;
}

void mtp_grace_leave(struct mtp_grace *grace, unsigned side)
{
    __attribute__((unused)) unsigned inside = atomic_fetch_sub(&grace->inside[side], 1);
    MTP_ASSERT(inside > 0);
}

struct mtp_grace_period mtp_grace_begin(struct mtp_grace *grace)
{
    return (struct mtp_grace_period){.first_phase = atomic_load(&grace->phase)};
}

bool mtp_grace_is_over(struct mtp_grace *grace, struct mtp_grace_period *period)
{
    /* Other waiters also advance the phase, so a count may fill again before this waiter sees it at
     * 0. But each advance proves that some waiter saw a count at 0, and for the second and third
     * advances that was after this period began. Those two cover both counts. */
    unsigned phase = atomic_load(&grace->phase);
    if (phase - period->first_phase >= 3)
        return true;
    unsigned filling = phase % 2;
    bool other_is_empty = !atomic_load(&grace->inside[!filling]);
    period->drained[!filling] |= other_is_empty;
    period->drained[filling] |= !atomic_load(&grace->inside[filling]);
    if (other_is_empty && !period->drained[filling])
        compare_swap(&grace->phase, &phase, phase + 1);
    return period->drained[0] && period->drained[1];
}

bool mtp_grace_await(struct mtp_grace *grace, mtp_deadline deadline)
{
    struct mtp_grace_period period = mtp_grace_begin(grace);
    for (unsigned round = 0; !mtp_grace_is_over(grace, &period);)
        if (!mtp_back_off_until(&round, deadline))
            return false;
    return true;
}
