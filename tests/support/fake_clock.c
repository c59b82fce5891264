#include "fake_clock.h"

#include "base/atomic.h"
#include "base/os.h"
#include "support/tap.h"
#include "support/threads.h"

#include <unistd.h>

#define TICK (25 * MTP_MILLISECOND)

enum {
    MOST_WORKERS = 8,
    STEPS_PER_TURN = 512
};

void __real_mtp_os_back_off(unsigned *round);
void __real_mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds);

/* Every atomic here is relaxed, so that the clock hides no race from ThreadSanitizer. */
static _Atomic uint64_t now = MTP_SECOND;
static _Atomic size_t workers_seen;
static _Atomic unsigned steps_owed[MOST_WORKERS];
static _Atomic bool has_left[MOST_WORKERS];
static __thread size_t own_number; /* from 1; 0 if it is no worker */

static void pay(unsigned steps)
{
    unsigned owed = own_number ? load_relaxed(&steps_owed[own_number - 1]) : 0;
    if (owed)
        store_relaxed(&steps_owed[own_number - 1], owed - (unsigned)min_size(owed, steps));
}

void fake_clock_note_step(void)
{
    if (!own_number)
        own_number = add_relaxed(&workers_seen, 1) + 1;
    CHECK_LE(own_number, MOST_WORKERS);
    pay(1);
}

void fake_clock_leave(void)
{
    if (own_number)
        store_relaxed(&has_left[own_number - 1], true);
}

void fake_clock_give_turn(void)
{
    size_t count = min_size(load_relaxed(&workers_seen), MOST_WORKERS);
    for (size_t i = 0; i < count; i++)
        store_relaxed(&steps_owed[i], STEPS_PER_TURN);
    for (size_t i = 0; i < count; i++)
        CHECK_EVENTUALLY(!load_relaxed(&steps_owed[i]) || load_relaxed(&has_left[i]));
}

void fake_clock_tick(void)
{
    fake_clock_give_turn();
    add_relaxed(&now, TICK);
}

uint64_t __wrap_mtp_os_coarse_time(void)
{
    return load_relaxed(&now);
}

/* A worker that waits has had its turn, since it may be waiting for the main thread. The first turn
 * of the main thread's wait is free, since it may be waiting only for a worker to be run again. */
void __wrap_mtp_os_back_off(unsigned *round)
{
    if (*round < MTP_ROUNDS_OF_SPINNING) {
        __real_mtp_os_back_off(round);
    } else if (gettid() != getpid()) {
        pay(STEPS_PER_TURN);
        __real_mtp_os_back_off(round);
    } else if ((*round)++ == MTP_ROUNDS_OF_SPINNING) {
        fake_clock_give_turn();
    } else {
        fake_clock_tick();
    }
}

void __wrap_mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds)
{
    pay(STEPS_PER_TURN);
    __real_mtp_os_sleep_on(word, value, own_number ? MTP_MILLISECOND : nanoseconds);
}
