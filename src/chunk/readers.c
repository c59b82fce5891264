#include "chunk/readers.h"

#include "base/assert.h"
#include "base/os.h"
#include "base/stack.h"

#include <urcu/urcu-bp.h>

enum {
    COUNTS = 256 /* assigned to threads round-robin */
};

static struct count {
    _Atomic unsigned readers;
} MTP_OWN_LINE counts[COUNTS];
static _Atomic size_t threads_seen;
static MTP_THREAD_LOCAL struct count *own_count;
static _Atomic bool rcu_is_unsafe;

void mtp_read_lock(void)
{
    if (unlikely(!own_count))
        own_count = &counts[atomic_fetch_add(&threads_seen, 1) % COUNTS];
    atomic_fetch_add(&own_count->readers, 1);
    if (!load_relaxed(&rcu_is_unsafe))
        urcu_bp_read_lock();
}

void mtp_read_unlock(void)
{
    MTP_ASSERT(own_count);
    tsan_release(counts);
    if (!load_relaxed(&rcu_is_unsafe))
        urcu_bp_read_unlock();
    atomic_fetch_sub(&own_count->readers, 1);
}

static size_t counts_in_use(void)
{
    /* This is a read-modify-write rather than a load, to put a full barrier after the caller's
     * unlinking. It pairs with the increment in mtp_read_lock(): a reader that the following loads
     * miss is sure to see the unlinking. */
    return min_size(atomic_fetch_add(&threads_seen, 0), COUNTS);
}

bool mtp_there_are_no_readers(void)
{
    for (size_t i = counts_in_use(); i-- > 0;)
        if (atomic_load(&counts[i].readers))
            return false;
    return true;
}

/* liburcu would abort if membarrier has been denied since it started, and would deadlock if the
 * program has called us from a read-side section of its own. */
bool mtp_wait_for_grace_period(void)
{
    if (load_relaxed(&rcu_is_unsafe) || !mtp_os_barrier_all_threads(false) ||
        urcu_bp_read_ongoing())
        return false;
    urcu_bp_synchronize_rcu();
    tsan_acquire(counts);
    return true;
}

void mtp_poll_until_no_readers(void)
{
    for (size_t i = counts_in_use(); i-- > 0;)
        for (unsigned round = 0; atomic_load(&counts[i].readers);)
            mtp_os_back_off(&round);
}

void mtp_readers_after_fork(void)
{
    store_relaxed(&rcu_is_unsafe, true);
    for (size_t i = counts_in_use(); i-- > 0;)
        store_relaxed(&counts[i].readers, 0);
}
