#include "base/gauge.h"

enum {
    /* While others keep moving, the peak is as good as any that a reader could name. */
    MOST_TRIES = 8
};

void mtp_gauge_open_shard(struct mtp_gauge *gauge, size_t number)
{
    atomic_fetch_or(&gauge->used_shards, UINT64_C(1) << number);
    store_release(&gauge->shards[number].is_used, true);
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

/* False if a shard has passed its new ceiling, perhaps while it still saw the old one. */
static bool set_ceilings(struct mtp_gauge *gauge, size_t needy)
{
    int64_t values[MTP_GAUGE_SHARDS];
    uint64_t used = atomic_load(&gauge->used_shards);
    int64_t sum = read_shards(gauge, used, values);
    atomic_raise(&gauge->peak, sum > 0 ? (size_t)sum : 0);

    /* Half goes to the shard that ran out, which is likely to go on rising. */
    int64_t headroom = (int64_t)atomic_load(&gauge->peak) - sum;
    int64_t share = headroom / 2 / __builtin_popcountll(used);
    int64_t extra = headroom - share * __builtin_popcountll(used);
    bool holds = true;
    for (uint64_t rest = used; rest; rest &= rest - 1) {
        size_t number = lowest_bit(rest);
        int64_t ceiling = values[number] + share + (number == needy ? extra : 0);
        atomic_store(&gauge->shards[number].ceiling, ceiling);
        holds &= atomic_load(&gauge->shards[number].value) <= ceiling;
    }
    return holds;
}

/* Two threads that share out together may leave a mix of their ceilings, so both do it again. */
void mtp_gauge_share_out(struct mtp_gauge *gauge, size_t needy)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        uint64_t sharings = atomic_fetch_add(&gauge->sharings, 1) + 1;
        bool holds = set_ceilings(gauge, needy);
        if (atomic_fetch_add(&gauge->sharings, 1) == sharings && holds)
            return;
    }
    /* With no ceilings, the next thread to add anything takes over. */
    for (uint64_t rest = atomic_load(&gauge->used_shards); rest; rest &= rest - 1)
        atomic_store(&gauge->shards[lowest_bit(rest)].ceiling, INT64_MIN);
}

void mtp_gauge_reset_peak(struct mtp_gauge *gauge)
{
    mtp_gauge_shard(gauge, 0);
    atomic_store(&gauge->peak, 0);
    mtp_gauge_share_out(gauge, 0);
}
