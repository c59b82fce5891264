#include "base/sharded_counter.h"

#include "base/assert.h"
#include "base/testing.h"

enum {
    /* While others keep moving, the peak is as good as any that a reader could name. */
    MOST_RECOUNTS = 3
};

void mtp_counter_open_shard(struct mtp_sharded_counter *counter, size_t number)
{
    MTP_ASSERT(number < MTP_COUNTER_SHARDS);
    atomic_fetch_or(&counter->used_shards, UINT64_C(1) << number);
    store_release(&counter->shards[number].is_used, true);
}

/* The total rises before a ceiling does and falls after, so it is never too low, wherever a thread
 * stops. False if another thread has moved the ceiling from `old` first. */
static bool move_ceiling(struct mtp_sharded_counter *counter, struct mtp_counter_shard *shard,
                         int64_t old, int64_t wanted)
{
    int64_t rise = wanted > old ? wanted - old : 0;
    int64_t fall = wanted < old ? old - wanted : 0;
    if (rise)
        atomic_fetch_add(&counter->all_ceilings, rise);
    mtp_race_point();
    bool has_moved = compare_swap(&shard->ceiling, &old, wanted);
    if (has_moved ? fall : rise)
        atomic_fetch_sub(&counter->all_ceilings, has_moved ? fall : rise);
    return has_moved;
}

/* Raises a ceiling to its shard's value, if that has passed it. */
static void raise_ceiling_to_value(struct mtp_sharded_counter *counter,
                                   struct mtp_counter_shard *shard)
{
    int64_t ceiling;
    int64_t value;
    do {
        ceiling = atomic_load(&shard->ceiling);
        value = atomic_load(&shard->value); /* pairs with the update in mtp_counter_add() */
    } while (value > ceiling && !move_ceiling(counter, shard, ceiling, value));
}

/* A thread may add meanwhile and still see the old ceiling, so this looks again. */
static void lower_ceiling(struct mtp_sharded_counter *counter, struct mtp_counter_shard *shard)
{
    int64_t ceiling = atomic_load(&shard->ceiling);
    int64_t value = atomic_load(&shard->value);
    if (ceiling > value && move_ceiling(counter, shard, ceiling, value))
        raise_ceiling_to_value(counter, shard);
}

/* An amount may leave one shard and come back in another between two reads. The lower of two reads
 * of each counts it twice only if it moves three times meanwhile. The shard that it left must not
 * be one that opened meanwhile, either. */
static int64_t add_up(struct mtp_sharded_counter *counter)
{
    int64_t values[MTP_COUNTER_SHARDS];
    int64_t sum;
    uint64_t used;
    do {
        sum = 0;
        used = atomic_load(&counter->used_shards);
        mtp_race_point();
        for (uint64_t rest = used; rest; rest &= rest - 1)
            values[lowest_bit(rest)] = atomic_load(&counter->shards[lowest_bit(rest)].value);
        for (uint64_t rest = used; rest; rest &= rest - 1) {
            int64_t first = values[lowest_bit(rest)];
            int64_t again = atomic_load(&counter->shards[lowest_bit(rest)].value);
            sum += again < first ? again : first;
        }
    } while (used != atomic_load(&counter->used_shards));
    return sum;
}

static bool ceilings_exceed_peak(struct mtp_sharded_counter *counter)
{
    return atomic_load(&counter->all_ceilings) > (int64_t)atomic_load(&counter->peak);
}

/* Lowered ceilings are soon passed, which brings more recounts. So of the threads that recount
 * together, those that find the total back under the peak lower nothing. */
static void recount_if_needed(struct mtp_sharded_counter *counter)
{
    for (int recounts = 0; recounts < MOST_RECOUNTS && ceilings_exceed_peak(counter); recounts++) {
        int64_t sum = add_up(counter);
        atomic_raise(&counter->peak, sum > 0 ? (size_t)sum : 0);
        if (!ceilings_exceed_peak(counter))
            return;
        for (uint64_t rest = atomic_load(&counter->used_shards); rest; rest &= rest - 1)
            lower_ceiling(counter, &counter->shards[lowest_bit(rest)]);
    }
}

void mtp_counter_raise_ceiling(struct mtp_sharded_counter *counter, struct mtp_counter_shard *shard)
{
    raise_ceiling_to_value(counter, shard);
    recount_if_needed(counter);
}

void mtp_counter_reset_peak(struct mtp_sharded_counter *counter)
{
    atomic_store(&counter->peak, 0);
    recount_if_needed(counter);
}

void mtp_counter_after_fork(struct mtp_sharded_counter *counter)
{
    for (uint64_t rest = load_relaxed(&counter->used_shards); rest; rest &= rest - 1) {
        struct mtp_counter_shard *shard = &counter->shards[lowest_bit(rest)];
        store_relaxed(&shard->ceiling, load_relaxed(&shard->value));
    }
    store_relaxed(&counter->all_ceilings, add_up(counter));
    recount_if_needed(counter);
}
