#include "base/gauge.h"

#include "base/testing.h"

enum {
    /* While others keep moving, the peak is as good as any that a reader could name. */
    MOST_RECOUNTS = 3
};

void mtp_gauge_open_shard(struct mtp_gauge *gauge, size_t number)
{
    atomic_fetch_or(&gauge->used_shards, UINT64_C(1) << number);
    store_release(&gauge->shards[number].is_used, true);
}

/* The total rises before a ceiling does and falls after, so it is never too low, wherever a thread
 * stops. False if another thread has moved the ceiling from `old` first. */
static bool move_ceiling(struct mtp_gauge *gauge, struct mtp_gauge_shard *shard, int64_t old,
                         int64_t wanted)
{
    int64_t rise = wanted > old ? wanted - old : 0;
    int64_t fall = wanted < old ? old - wanted : 0;
    if (rise)
        atomic_fetch_add(&gauge->all_ceilings, rise);
    mtp_race_point();
    bool has_moved = compare_swap(&shard->ceiling, &old, wanted);
    if (has_moved ? fall : rise)
        atomic_fetch_sub(&gauge->all_ceilings, has_moved ? fall : rise);
    return has_moved;
}

/* Raises a ceiling to its shard's value. False if there was no need. */
static bool cover(struct mtp_gauge *gauge, struct mtp_gauge_shard *shard)
{
    for (bool was_passed = false;; was_passed = true) {
        int64_t ceiling = atomic_load(&shard->ceiling);
        int64_t value = atomic_load(&shard->value); /* pairs with the update in mtp_gauge_add() */
        if (value <= ceiling || move_ceiling(gauge, shard, ceiling, value))
            return was_passed || value > ceiling;
    }
}

/* An amount may leave one shard and come back in another between two reads. The lower of two reads
 * of each never counts it twice. */
static int64_t read_shards(struct mtp_gauge *gauge, uint64_t used, int64_t *values)
{
    int64_t sum = 0;
    for (uint64_t rest = used; rest; rest &= rest - 1)
        values[lowest_bit(rest)] = atomic_load(&gauge->shards[lowest_bit(rest)].value);
    for (uint64_t rest = used; rest; rest &= rest - 1) {
        int64_t *value = &values[lowest_bit(rest)];
        int64_t again = atomic_load(&gauge->shards[lowest_bit(rest)].value);
        sum += *value = again < *value ? again : *value;
    }
    return sum;
}

/* False if the shard has risen since it had that value, perhaps while it still saw the old ceiling.
 */
static bool lower_ceiling(struct mtp_gauge *gauge, struct mtp_gauge_shard *shard, int64_t value)
{
    int64_t ceiling = atomic_load(&shard->ceiling);
    return ceiling <= value || (move_ceiling(gauge, shard, ceiling, value) && !cover(gauge, shard));
}

static void recount(struct mtp_gauge *gauge)
{
    bool is_settled = false;
    for (int recounts = 0; recounts < MOST_RECOUNTS && !is_settled; recounts++) {
        int64_t values[MTP_GAUGE_SHARDS];
        uint64_t used = atomic_load(&gauge->used_shards);
        int64_t sum = read_shards(gauge, used, values);
        atomic_raise(&gauge->peak, sum > 0 ? (size_t)sum : 0);
        is_settled = true;
        for (; used; used &= used - 1)
            is_settled &=
                lower_ceiling(gauge, &gauge->shards[lowest_bit(used)], values[lowest_bit(used)]);
    }
}

void mtp_gauge_raise_ceiling(struct mtp_gauge *gauge, struct mtp_gauge_shard *shard)
{
    cover(gauge, shard);
    if (atomic_load(&gauge->all_ceilings) > (int64_t)atomic_load(&gauge->peak))
        recount(gauge);
}

void mtp_gauge_reset_peak(struct mtp_gauge *gauge)
{
    atomic_store(&gauge->peak, 0);
    recount(gauge);
}
