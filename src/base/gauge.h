/* A sum that many threads change, and its peak, without a line that they all write.
 *
 * The sum is kept in shards, and each has a ceiling. Unless a recount was outrun, the ceilings add
 * up to no more than the peak, so no shard that stays under its own can set a record. One that
 * passes its ceiling raises it, with one update of their total, and touches no other shard. Only if
 * that total passes the peak does it *recount*: it adds up all the shards, raises the peak if need
 * be, and lowers each ceiling to its shard's value. So shards that each rise and fall within their
 * own bounds soon share nothing. */
#ifndef MTP_BASE_GAUGE_H
#define MTP_BASE_GAUGE_H

#include "base/topology.h"

enum {
    MTP_GAUGE_SHARDS = MTP_GROUPS
};

struct mtp_gauge_shard {
    _Atomic int64_t value; /* below 0 where more has been freed than taken */
    _Atomic int64_t ceiling;
    _Atomic bool is_used;
} MTP_OWN_LINE;

/* All zeroes is an empty one. */
struct mtp_gauge {
    _Atomic uint64_t used_shards;
    _Atomic size_t peak;
    _Atomic int64_t all_ceilings;
    struct mtp_gauge_shard shards[MTP_GAUGE_SHARDS];
};

void mtp_gauge_open_shard(struct mtp_gauge *gauge, size_t number);
void mtp_gauge_raise_ceiling(struct mtp_gauge *gauge, struct mtp_gauge_shard *shard);

/* Any number will do for a shard; threads that run together should give different ones. */
static inline struct mtp_gauge_shard *mtp_gauge_shard(struct mtp_gauge *gauge, size_t number)
{
    struct mtp_gauge_shard *shard = &gauge->shards[number % MTP_GAUGE_SHARDS];
    /* Pairs with the store in mtp_gauge_open_shard(), so a shard in use is among `used_shards`. */
    if (unlikely(!load_acquire(&shard->is_used)))
        mtp_gauge_open_shard(gauge, number % MTP_GAUGE_SHARDS);
    return shard;
}

static inline void mtp_gauge_add(struct mtp_gauge *gauge, size_t number, size_t amount)
{
    struct mtp_gauge_shard *shard = mtp_gauge_shard(gauge, number);
    /* Pairs with the swap of the ceiling, and the second look, in lower_ceiling(). */
    int64_t value = atomic_fetch_add(&shard->value, (int64_t)amount) + (int64_t)amount;
    if (unlikely(value > atomic_load(&shard->ceiling)))
        mtp_gauge_raise_ceiling(gauge, shard);
}

static inline void mtp_gauge_subtract(struct mtp_gauge *gauge, size_t number, size_t amount)
{
    sub_relaxed(&mtp_gauge_shard(gauge, number)->value, (int64_t)amount);
}

/* Adds what is about to be subtracted from this shard a second time, without a recount. */
static inline void mtp_gauge_restore(struct mtp_gauge *gauge, size_t number, size_t amount)
{
    add_relaxed(&mtp_gauge_shard(gauge, number)->value, (int64_t)amount);
}

static inline size_t mtp_gauge_peak(struct mtp_gauge *gauge)
{
    return load_relaxed(&gauge->peak);
}

void mtp_gauge_reset_peak(struct mtp_gauge *gauge);

/* A vanished thread may have been between a value, its ceiling and their total. */
void mtp_gauge_after_fork(struct mtp_gauge *gauge);

#endif
