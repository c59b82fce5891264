/* Every atomic here is relaxed, so that the hooks hide no race from ThreadSanitizer. */
#include "hooks.h"

#include "base/atomic.h"
#include "base/testing.h"
#include "support/random.h"

#include <sched.h>
#include <unistd.h>

enum {
    POINTS_PER_YIELD = 64
};

static atomic_bool is_calm;

void race_points_stop_yielding(void)
{
    store_relaxed(&is_calm, true);
}

static __thread uint64_t points_to_stop;
static atomic_bool is_stopped;

void race_points_stop_self_after(uint64_t skip)
{
    points_to_stop = skip + 1;
}

bool race_points_have_stopped_a_thread(void)
{
    return load_relaxed(&is_stopped);
}

void race_points_resume(void)
{
    store_relaxed(&is_stopped, false);
}

void mtp_race_point(void)
{
    if (points_to_stop && --points_to_stop == 0)
        for (store_relaxed(&is_stopped, true); load_relaxed(&is_stopped);)
            usleep(100);
    static _Atomic uint64_t threads_seen;
    static __thread uint64_t random;
    if (!random)
        random = random_seed(add_relaxed(&threads_seen, 1) + 1);
    if (random_below(&random, POINTS_PER_YIELD) == 0 && !load_relaxed(&is_calm) &&
        load_relaxed(&threads_seen) > 1)
        sched_yield();
}

static _Atomic uint64_t allocations;
static _Atomic uint64_t first_to_fail;
static _Atomic uint64_t most_failures;
static _Atomic uint64_t failures;

void metadata_inject(uint64_t skip, uint64_t count)
{
    store_relaxed(&failures, 0);
    store_relaxed(&first_to_fail, load_relaxed(&allocations) + skip);
    store_relaxed(&most_failures, count);
}

uint64_t metadata_heal(void)
{
    store_relaxed(&most_failures, 0);
    return load_relaxed(&failures);
}

bool mtp_metadata_must_fail(void)
{
    if (add_relaxed(&allocations, 1) < load_relaxed(&first_to_fail) ||
        load_relaxed(&failures) >= load_relaxed(&most_failures))
        return false;
    add_relaxed(&failures, 1);
    return true;
}
