/* A sum that many threads change, and its peak, without a line that they all write.
 *
 * The sum is kept in shards, and each has a ceiling. Unless a recount was outrun, the ceilings add
 * up to no more than the peak, so no shard that stays under its own can set a record. One that
 * passes its ceiling raises it, with one update of their total, and touches no other shard. Only if
 * that total passes the peak does it *recount*: it adds up all the shards, raises the peak if need
 * be, and lowers each ceiling to its shard's value. So shards that each rise and fall within their
 * own bounds soon share nothing. */
#ifndef MTP_BASE_SHARDED_COUNTER_H
#define MTP_BASE_SHARDED_COUNTER_H

#include "base/topology.h"

enum {
    MTP_COUNTER_SHARDS = MTP_GROUPS
};

struct mtp_counter_shard {
    _Atomic int64_t value; /* below 0 where more has been freed than taken */
    _Atomic int64_t ceiling;
    _Atomic bool is_used;
} MTP_OWN_LINE;

/* All zeroes is an empty one. */
struct mtp_sharded_counter {
    _Atomic uint64_t used_shards;
    _Atomic size_t peak;
    _Atomic int64_t all_ceilings;
    struct mtp_counter_shard shards[MTP_COUNTER_SHARDS];
};

void mtp_counter_open_shard(struct mtp_sharded_counter *counter, size_t number);
void mtp_counter_raise_ceiling(struct mtp_sharded_counter *counter,
                               struct mtp_counter_shard *shard);

/* Any number will do for a shard; threads that run together should give different ones. */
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
    /* Pairs with the swap of the ceiling, and the second look, in lower_ceiling(). */
    int64_t value = atomic_fetch_add(&shard->value, (int64_t)amount) + (int64_t)amount;
    if (unlikely(value > atomic_load(&shard->ceiling)))
        mtp_counter_raise_ceiling(counter, shard);
}

static inline void mtp_counter_subtract(struct mtp_sharded_counter *counter, size_t number,
                                        size_t amount)
{
    sub_relaxed(&mtp_counter_shard(counter, number)->value, (int64_t)amount);
}

/* Adds what is about to be subtracted from this shard a second time, without a recount. */
static inline void mtp_counter_restore(struct mtp_sharded_counter *counter, size_t number,
                                       size_t amount)
{
    add_relaxed(&mtp_counter_shard(counter, number)->value, (int64_t)amount);
}

static inline size_t mtp_counter_peak(struct mtp_sharded_counter *counter)
{
    return load_relaxed(&counter->peak);
}

void mtp_counter_reset_peak(struct mtp_sharded_counter *counter);

/* A vanished thread may have been between a value, its ceiling and their total. */
void mtp_counter_after_fork(struct mtp_sharded_counter *counter);

#endif
