#include "base/sharded_counter.h"

#include "base/assert.h"
#include "base/testing.h"

enum {
    /* Recounts that one thread makes in a row. While other threads keep changing the sum, further
     * recounts would not make the peak more accurate. */
    MOST_RECOUNTS = 3
};

void mtp_counter_open_shard(struct mtp_sharded_counter *counter, size_t number)
{
    MTP_ASSERT(number < MTP_COUNTER_SHARDS);
    atomic_fetch_or(&counter->used_shards, UINT64_C(1) << number);
    store_release(&counter->shards[number].is_used, true);
}

/* Changes a shard's ceiling from `old` to `wanted`, or returns false if another thread has changed
 * it first. `all_ceilings` rises before a ceiling does and falls after, so it is never too low,
 * wherever a thread is preempted. */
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

/* Raises a shard's ceiling to its value, if the value is higher. */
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

/* Lowers a shard's ceiling to its value. Another thread may add to the shard meanwhile and compare
 * with the old ceiling, so the value is checked again afterwards. */
static void lower_ceiling(struct mtp_sharded_counter *counter, struct mtp_counter_shard *shard)
{
    int64_t ceiling = atomic_load(&shard->ceiling);
    int64_t value = atomic_load(&shard->value);
    if (ceiling > value && move_ceiling(counter, shard, ceiling, value))
        raise_ceiling_to_value(counter, shard);
}

/* Returns the sum of the shards. An amount may be subtracted from one shard and added to another
 * while they are being read, and so be counted twice. Each shard is therefore read twice and the
 * lower value is used, which overcounts only if the amount moves three times meanwhile. The sum is
 * repeated if a shard was opened meanwhile, since the subtraction may have been made there. */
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

/* Raises the peak to the current sum, if the ceilings add up to more than the peak. If they
 * still do afterwards, it lowers them too. It avoids lowering them otherwise, because shards
 * soon exceed low ceilings, which causes more recounts. */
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
