#include "support/random.h"
#include "support/checks.h"
#include "support/threads.h"

#include <mtpool/resource.h>

enum {
    THREADS = 8,
    SLICES_PER_THREAD = 50000,
    SLICES = THREADS * SLICES_PER_THREAD
};

static mtpool_random_slice reserve(mtpool *pool, uint64_t count)
{
    mtpool_random_slice slice;
    CHECK_OK(mtpool_random_reserve(pool, count, &slice));
    return slice;
}

static void slices_follow_each_other_on_whole_counters(void)
{
    mtpool *pool = MUST(mtpool_get("host"));
    CHECK_EQ(reserve(pool, 8).offset, 0);
    CHECK_EQ(reserve(pool, 1).offset, 8);
    CHECK_EQ(reserve(pool, 0).offset, 12);
    CHECK_EQ(reserve(pool, 5).offset, 12);
    CHECK_EQ(reserve(pool, 1).offset, 20);
}

/* Worked out apart from the library, from the formula in docs/framework-authors.md. */
static void seeds_are_the_same_in_every_release(void)
{
    mtpool *host = MUST(mtpool_get("host"));
    CHECK_EQ(reserve(host, 4).seed, 0x90a83b85610bba03U);
    mtpool_random_seed(42);
    CHECK_EQ(reserve(host, 4).seed, 0xae5cfee58f8e5f27U);
    CHECK_EQ(reserve(MUST(mtpool_get("host-locked")), 4).seed, 0x5d527619c4e48d54U);
}

static void pools_of_a_place_share_its_sequence(void)
{
    mtpool *first = MUST(mtpool_create("host", "name=first"));
    uint64_t seed = reserve(first, 100).seed;
    CHECK_OK(mtpool_destroy(first));

    mtpool_random_slice next = reserve(MUST(mtpool_get("host")), 4);
    CHECK_EQ(next.seed, seed);
    CHECK_EQ(next.offset, 100);
    CHECK_EQ(reserve(MUST(mtpool_get("host-locked")), 4).offset, 0);
}

static void reseeding_repeats_the_slices_of_every_place(void)
{
    mtpool *pools[] = {MUST(mtpool_get("host")), MUST(mtpool_get("host-locked"))};
    mtpool_random_slice slices[20];
    mtpool_random_seed(7);
    for (size_t i = 0; i < COUNT_OF(slices); i++)
        slices[i] = reserve(pools[i % 2], i * 3);

    mtpool_random_seed(7);
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        mtpool_random_slice again = reserve(pools[i % 2], i * 3);
        CHECK_EQ(again.seed, slices[i].seed);
        CHECK_EQ(again.offset, slices[i].offset);
    }
}

static void bad_requests_take_nothing(void)
{
    mtpool *pool = MUST(mtpool_get("host"));
    mtpool_random_slice slice;
    CHECK_FAILS(mtpool_random_reserve(NULL, 4, &slice), MTPOOL_INVALID_ARGUMENT, "pool is NULL");
    CHECK_FAILS(mtpool_random_reserve(pool, 4, NULL), MTPOOL_INVALID_ARGUMENT, "slice is NULL");
    CHECK_FAILS(mtpool_random_reserve(pool, UINT64_MAX, &slice), MTPOOL_INVALID_ARGUMENT, "end");
    CHECK_EQ(reserve(pool, UINT64_MAX - 7).offset, 0);
    CHECK_FAILS(mtpool_random_reserve(pool, 8, &slice), MTPOOL_INVALID_ARGUMENT, "end of host's");
    CHECK_EQ(reserve(pool, 4).offset, UINT64_MAX - 7);
}

static struct taken {
    mtpool_random_slice slice;
    uint64_t count;
} taken[SLICES];

/* With a context, every thread also reseeds now and then, never twice with one seed. */
static void take_slices(void *reseeds, size_t thread)
{
    mtpool *pool = MUST(mtpool_get("host"));
    uint64_t random = random_seed(thread);
    for (size_t i = thread * SLICES_PER_THREAD; i < (thread + 1) * SLICES_PER_THREAD; i++) {
        if (reseeds && random_below(&random, 50) == 0)
            mtpool_random_seed(i + 1);
        taken[i].count = 4 + 4 * random_below(&random, 100);
        taken[i].slice = reserve(pool, taken[i].count);
    }
}

static int by_seed_and_offset(const void *left, const void *right)
{
    const mtpool_random_slice *a = left, *b = right;
    if (a->seed != b->seed)
        return a->seed < b->seed ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Each seed's slices must tile its sequence from 0. Returns the number of seeds. */
static size_t check_tiling(void)
{
    qsort(taken, SLICES, sizeof *taken, by_seed_and_offset);
    size_t seeds = 0;
    for (size_t i = 0; i < SLICES; i++) {
        bool first = i == 0 || taken[i].slice.seed != taken[i - 1].slice.seed;
        CHECK_EQ(taken[i].slice.offset, first ? 0 : taken[i - 1].slice.offset + taken[i - 1].count);
        seeds += first;
    }
    return seeds;
}

static void slices_of_many_threads_never_overlap(void)
{
    run_threads(THREADS, take_slices, NULL);
    CHECK_EQ(check_tiling(), 1);
}

static void slices_never_overlap_while_threads_reseed(void)
{
    bool reseeds = true;
    run_threads(THREADS, take_slices, &reseeds);
    CHECK_GE(check_tiling(), 1000);
}

TAP_MAIN(TAP_CASE(slices_follow_each_other_on_whole_counters),
         TAP_CASE(seeds_are_the_same_in_every_release),
         TAP_CASE(pools_of_a_place_share_its_sequence),
         TAP_CASE(reseeding_repeats_the_slices_of_every_place), TAP_CASE(bad_requests_take_nothing),
         TAP_CASE(slices_of_many_threads_never_overlap),
         TAP_CASE(slices_never_overlap_while_threads_reseed))
