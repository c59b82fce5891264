/* The peak of a sum in shards, and how often its shards disturb each other. */
#include "base/sharded_counter.h"
#include "support/checks.h"
#include "support/random.h"
#include "support/tap.h"
#include "support/threads.h"

#include <stdio.h>

enum {
    BLOCKS = 64,
    STEPS = 200000
};

static struct mtp_sharded_counter counter;
static size_t sizes[MTP_COUNTER_SHARDS][BLOCKS];

/* As the large mix of `make bench-pool`. Returns the change of the sum. */
static int64_t replace_a_block(size_t owner, size_t freer, uint64_t *random)
{
    size_t *size = &sizes[owner][random_below(random, BLOCKS)];
    size_t old = *size;
    mtp_counter_subtract(&counter, freer, old);
    *size = random_size(random, MIB, 64 * MIB);
    mtp_counter_add(&counter, owner, *size);
    return (int64_t)*size - (int64_t)old;
}

static void the_peak_is_exact_over_any_shards(void)
{
    uint64_t random = random_seed(0);
    size_t shards = strtoul(tap_variant(), NULL, 10);
    int64_t sum = 0;
    int64_t peak = 0;
    for (int step = 1; step <= STEPS; step++) {
        size_t owner = random_below(&random, shards);
        sum += replace_a_block(owner, step % 4 ? owner : random_below(&random, shards), &random);
        peak = sum > peak ? sum : peak;
        CHECK_EQ(mtp_counter_peak(&counter), peak);
        if (step % 5000 == 0) {
            mtp_counter_reset_peak(&counter);
            peak = sum;
        }
    }
}

/* Each such write costs every processor a cache miss, and two cores do not show it. */
static void shards_seldom_write_to_shared_lines(void)
{
    uint64_t random = random_seed(0);
    size_t shards = strtoul(tap_variant(), NULL, 10);
    for (size_t step = 0; step < STEPS; step++)
        replace_a_block(step % shards, step % shards, &random);
    size_t to_the_total = 0;
    size_t to_other_shards = 0;
    for (size_t step = 0; step < STEPS; step++) {
        int64_t total = counter.all_ceilings;
        int64_t ceilings[MTP_COUNTER_SHARDS];
        for (size_t i = 0; i < shards; i++)
            ceilings[i] = counter.shards[i].ceiling;
        replace_a_block(step % shards, step % shards, &random);
        to_the_total += counter.all_ceilings != total;
        for (size_t i = 0; i < shards; i++)
            to_other_shards += i != step % shards && counter.shards[i].ceiling != ceilings[i];
    }
    printf("# a pair writes the total %.4f times, and other shards %.4f\n",
           (double)to_the_total / STEPS, (double)to_other_shards / STEPS);
    CHECK_LE(to_the_total, STEPS / 2);
    CHECK_LE(to_other_shards, STEPS / 5);
}

/* As threads that each take a buffer for a request, at the very peak. */
static void shards_within_their_own_bounds_write_to_none(void)
{
    uint64_t random = random_seed(0);
    size_t shards = strtoul(tap_variant(), NULL, 10);
    CHECK_GE(shards, 1);
    for (size_t i = 0; i < shards; i++)
        mtp_counter_add(&counter, i, sizes[i][0] = MIB);
    int64_t total = counter.all_ceilings;
    for (size_t step = 0; step < STEPS; step++) {
        size_t shard = random_below(&random, shards);
        (sizes[shard][0] ? mtp_counter_subtract : mtp_counter_add)(&counter, shard, MIB);
        sizes[shard][0] ^= MIB;
        CHECK_EQ(counter.all_ceilings, total);
    }
}

enum {
    THREADS = 8
};

static void churn(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    for (int step = 0; step < STEPS; step++) {
        size_t size = random_size(&random, MIB, 64 * MIB);
        mtp_counter_add(&counter, random_below(&random, 4), size);
        mtp_counter_subtract(&counter, random_below(&random, 4), size);
        if (index == 0 && step % 64 == 0)
            mtp_counter_reset_peak(&counter);
    }
}

static void racing_threads_leave_the_ceilings_in_order(void)
{
    run_threads(THREADS, churn, NULL);
    int64_t total = 0;
    for (size_t i = 0; i < MTP_COUNTER_SHARDS; i++) {
        CHECK(counter.shards[i].value <= counter.shards[i].ceiling);
        total += counter.shards[i].ceiling;
    }
    CHECK_EQ(counter.all_ceilings, total);
    mtp_counter_reset_peak(&counter);
    CHECK_EQ(mtp_counter_peak(&counter), 0);
    mtp_counter_add(&counter, 0, 1);
    CHECK_EQ(mtp_counter_peak(&counter), 1);
}

static void a_fork_mends_what_vanished_threads_left_half_done(void)
{
    mtp_counter_shard(&counter, 0)->value += 8; /* before it raised the ceiling */
    counter.all_ceilings += 100;                /* between the total and a ceiling */
    mtp_counter_after_fork(&counter);
    CHECK_EQ(counter.all_ceilings, 8);
    mtp_counter_add(&counter, 1, 4);
    CHECK_EQ(mtp_counter_peak(&counter), 12);
}

/* Each thread has one unit out at most, and gives it back in a shard that may be new. */
static void open_shards(void *context, size_t index)
{
    (void)context;
    for (size_t shard = 1; shard < MTP_COUNTER_SHARDS; shard++) {
        mtp_counter_add(&counter, 0, 1);
        mtp_counter_subtract(&counter, (shard + index) % MTP_COUNTER_SHARDS, 1);
    }
}

static void a_shard_that_opens_during_a_recount_is_counted(void)
{
    for (int round = 0; round < 200; round++) {
        counter = (struct mtp_sharded_counter){0};
        run_threads(4, open_shards, NULL);
        CHECK_LE(mtp_counter_peak(&counter), 4);
    }
}

#define OVER_SHARDS(test)                                                                          \
    TAP_VARIANT(test, "1"), TAP_VARIANT(test, "2"), TAP_VARIANT(test, "16"), TAP_VARIANT(test, "64")

TAP_MAIN(OVER_SHARDS(the_peak_is_exact_over_any_shards),
         OVER_SHARDS(shards_seldom_write_to_shared_lines),
         OVER_SHARDS(shards_within_their_own_bounds_write_to_none),
         TAP_CASE(a_fork_mends_what_vanished_threads_left_half_done),
         TAP_CASE(a_shard_that_opens_during_a_recount_is_counted),
         TAP_CASE(racing_threads_leave_the_ceilings_in_order))
