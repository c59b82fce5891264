/* A sum that many threads change, and its peak, with no cache line that they all write.
 *
 * The sum is split into shards, and each shard has a ceiling. The ceilings add up to no more than
 * the peak, so an addition that stays under its shard's ceiling cannot set a new peak. An addition
 * that exceeds the ceiling raises it, and adds the difference to the total of the ceilings. Only if
 * that total exceeds the peak does the thread *recount*: it adds up all the shards, raises the peak
 * if necessary, and lowers each ceiling to its shard's value. Shards that rise and fall within
 * steady bounds therefore soon stop writing to shared memory.
 *
 * With one thread the peak is exact. With several it can be too low, in two ways:
 *  - A recount follows the addition that caused it, and reads the shards one by one. If any amount
 *    is subtracted before its shard has been read, the recount can miss the highest sum.
 *  - A thread stops after three recounts, even if the ceilings still add up to more than the peak.
 *    Until the next recount, an addition under a ceiling can then pass the peak unnoticed.
 * Rarely it is too high: see add_up() and mtp_counter_restore(). */
#ifndef MTP_BASE_SHARDED_COUNTER_H
#define MTP_BASE_SHARDED_COUNTER_H

#include "base/topology.h"

enum {
    MTP_COUNTER_SHARDS = MTP_GROUPS
};

struct mtp_counter_shard {
    _Atomic int64_t value; /* negative if more was subtracted than added in this shard */
    _Atomic int64_t ceiling;
    _Atomic bool is_used;
} MTP_OWN_LINE;

/* A zeroed counter is valid, and its sum is 0. */
struct mtp_sharded_counter {
    _Atomic uint64_t used_shards;
    _Atomic size_t peak;
    _Atomic int64_t all_ceilings;
    struct mtp_counter_shard shards[MTP_COUNTER_SHARDS];
};

/* The slow paths of the inline functions below. */
void mtp_counter_open_shard(struct mtp_sharded_counter *counter, size_t number);
void mtp_counter_raise_ceiling(struct mtp_sharded_counter *counter,
                               struct mtp_counter_shard *shard);

/* Returns the shard for `number`. Any number is valid, but threads that run at the same time should
 * use different numbers. */
static inline struct mtp_counter_shard *mtp_counter_shard(struct mtp_sharded_counter *counter,
                                                          size_t number)
{
    struct mtp_counter_shard *shard = &counter->shards[number % MTP_COUNTER_SHARDS];
    /* Pairs with the store in mtp_counter_open_shard(), so a shard in use is among `used_shards`.
     */
    if (unlikely(!load_acquire(&shard->is_used)))
        mtp_counter_open_shard(counter, number % MTP_COUNTER_SHARDS);
    return shard;
}

static inline void mtp_counter_add(struct mtp_sharded_counter *counter, size_t number,
                                   size_t amount)
{
    struct mtp_counter_shard *shard = mtp_counter_shard(counter, number);
    /* Pairs with the change of the ceiling, and the second read of the value, in
     * lower_ceiling(). */
    int64_t value = atomic_fetch_add(&shard->value, (int64_t)amount) + (int64_t)amount;
    if (unlikely(value > atomic_load(&shard->ceiling)))
        mtp_counter_raise_ceiling(counter, shard);
}

static inline void mtp_counter_subtract(struct mtp_sharded_counter *counter, size_t number,
                                        size_t amount)
{
    sub_relaxed(&mtp_counter_shard(counter, number)->value, (int64_t)amount);
}

/* Adds back an amount that was subtracted early, just before the caller runs code that will
 * subtract it from this shard again. It never starts a recount, but another thread's recount may
 * see the amount in between. */
static inline void mtp_counter_restore(struct mtp_sharded_counter *counter, size_t number,
                                       size_t amount)
{
    add_relaxed(&mtp_counter_shard(counter, number)->value, (int64_t)amount);
}

static inline size_t mtp_counter_peak(struct mtp_sharded_counter *counter)
{
    return load_relaxed(&counter->peak);
}

/* Sets the peak to the current sum. */
void mtp_counter_reset_peak(struct mtp_sharded_counter *counter);

/* Recomputes the ceilings in the child of a fork. A thread of the parent may have updated only some
 * of a value, its ceiling and their total. */
void mtp_counter_after_fork(struct mtp_sharded_counter *counter);

#endif
