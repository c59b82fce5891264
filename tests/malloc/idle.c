/* Freed memory goes back in processes that give the allocator little chance to return it. */
#include "suite.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_BLOCKS = 200000
};

static void *blocks[MOST_BLOCKS];

static void do_a_job(size_t bytes, size_t largest)
{
    uint64_t random = random_seed(largest);
    size_t count = 0;
    for (size_t total = 0, size; total < bytes && count < MOST_BLOCKS; total += size)
        blocks[count++] = filled_block(size = random_size(&random, 16, largest), 1);
    while (count) {
        void **block = &blocks[random_below(&random, count)];
        free(*block);
        *block = blocks[--count];
    }
}

/* The frees come in no order, and no call follows the last. */
static void a_single_thread_keeps_little_after_a_job(void)
{
    memset(blocks, 0, sizeof blocks);
    size_t before = resident_bytes();
    size_t bytes = 24 * MIB;
    for (size_t largest = 512; largest <= 16 * MIB; largest *= 32, bytes *= 2) {
        do_a_job(bytes, largest);
        CHECK_LE(resident_bytes(), before + 10 * MIB);
    }
    CHECK_EQ(thread_count(), 1);
}

static void an_allowance_for_churn_does_not_cover_a_large_job(void)
{
    size_t before = resident_bytes();
    for (size_t round = 0; round < 12; round++)
        free(filled_block(8 * MIB, 1));
    CHECK_GE(resident_bytes(), before + 8 * MIB);
    do_a_job(128 * MIB, 8 * MIB);
    CHECK_LE(resident_bytes(), before + 4 * MIB);
}

static void repeated_jobs_keep_their_memory_until_they_stop(void)
{
    struct fresh fresh = {.options = "decay=2s,huge_pages=off"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    memset(blocks, 0, sizeof blocks);
    size_t before = resident_bytes();
    for (size_t round = 0; round < 4; round++)
        do_a_job(80 * MIB, 64 * KIB);
    size_t faults = page_faults();
    do_a_job(80 * MIB, 64 * KIB);
    CHECK_LE(page_faults() - faults, 80 * MIB / (size_t)getpagesize() / 8);
    CHECK_EVENTUALLY((free(filled_block(2 * MIB, 1)), resident_bytes() < before + 16 * MIB));
}

struct crowd {
    pthread_mutex_t one_at_a_time;
    _Atomic size_t served;
    _Atomic bool ends;
};

static void serve(struct crowd *crowd)
{
    pthread_mutex_lock(&crowd->one_at_a_time);
    for (size_t size = 64; size <= 32 * KIB; size += size / 8) {
        for (size_t i = 0; i < 32; i++)
            blocks[i] = filled_block(size, 1);
        for (size_t i = 0; i < 32; i++)
            free(blocks[i]);
    }
    crowd->served++;
    pthread_mutex_unlock(&crowd->one_at_a_time);
}

static void serve_and_tick(void *context, size_t index)
{
    (void)index;
    struct crowd *crowd = context;
    for (serve(crowd); !crowd->ends; sleep_ms(2))
        free(filled_block(48, 1));
}

/* No cache is ever idle for a whole tick. */
static void threads_that_keep_ticking_lose_their_unused_bins(void)
{
    struct crowd crowd = {.one_at_a_time = PTHREAD_MUTEX_INITIALIZER};
    struct sleeper *tickers[4];
    for (size_t i = 0; i < COUNT_OF(tickers); i++)
        tickers[i] = sleeper_start(serve_and_tick, &crowd);
    CHECK_EVENTUALLY(crowd.served == COUNT_OF(tickers));
    CHECK_EVENTUALLY(mallinfo2().arena < 2 * MIB);
    crowd.ends = true;
    for (size_t i = 0; i < COUNT_OF(tickers); i++)
        sleeper_join(tickers[i]);
}

static void just_serve(void *crowd, size_t index)
{
    (void)index;
    serve(crowd);
}

static void all_caches_together_have_a_bound(void)
{
    struct fresh fresh = {.options = "cache=2M,decay=never"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    cpu_set_t processors;
    if (sched_getaffinity(0, sizeof processors, &processors) != 0 || CPU_COUNT(&processors) > 8)
        tap_skip("with so many processors the bound is above what these threads keep");
    struct crowd crowd = {.one_at_a_time = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < 64; i++)
        sleeper_await(sleeper_start(just_serve, &crowd));
    /* Their own budgets come to 128 MiB. The figure includes the depot and the slabs. */
    CHECK_LE(mallinfo2().fsmblks, 64 * MIB);
}

const struct tap_case idle_cases[] = {
    TAP_CASE(a_single_thread_keeps_little_after_a_job),
    TAP_CASE(an_allowance_for_churn_does_not_cover_a_large_job),
    TAP_CASE(repeated_jobs_keep_their_memory_until_they_stop),
    TAP_CASE(threads_that_keep_ticking_lose_their_unused_bins),
    TAP_CASE(all_caches_together_have_a_bound),
    {0},
};
