/* What ten times the blocks cost, and what looking, streams and stalls cost. It reads a clock and
 * compares random runs, so it is no part of `make check`. */
#include "parking.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    FACTOR = 10,
    STEPS = 200000,
    TRIALS = 5
};

struct cost {
    double nanoseconds; /* of an allocation or a free, in the best trial */
    size_t metadata;
};

static double processor_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static struct cost cost_with(size_t count, size_t least, size_t most)
{
    void **live = calloc(count, sizeof *live);
    CHECK(live);
    mtpool *pool = MUST(mtpool_create("host", "decay=never"));
    uint64_t random = random_seed(0);
    for (size_t i = 0; i < count; i++)
        live[i] = MUST(mtpool_alloc(pool, random_size(&random, least, most)));

    struct cost cost = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = processor_nanoseconds();
        void **next = live;
        for (int step = 0; step < STEPS; step++) {
            void **block = next;
            next = &live[random_below(&random, count)];
            __builtin_prefetch(next); /* this array's misses are not the pool's */
            CHECK_OK(mtpool_free(pool, *block));
            *block = MUST(mtpool_alloc(pool, random_size(&random, least, most)));
        }
        double each = (processor_nanoseconds() - start) / (2 * STEPS);
        if (trial == 0 || each < cost.nanoseconds)
            cost.nanoseconds = each;
    }
    cost.metadata = STATS_AT_REST(pool).metadata;
    CHECK_OK(mtpool_destroy(pool));
    free((void *)live);
    return cost;
}

/* Returns the nanoseconds that a load takes if it depends on the previous load, and may fall
 * anywhere in so many bytes. */
static double cost_of_a_miss_in(size_t bytes)
{
    struct line {
        _Alignas(64) struct line *next;
    } *lines = MUST(aligned_alloc(sizeof *lines, bytes / sizeof *lines * sizeof *lines));
    uint64_t random = random_seed(0);
    lines[0].next = lines;
    for (size_t i = 1; i < bytes / sizeof *lines; i++) {
        struct line *earlier = &lines[random_below(&random, i)];
        lines[i].next = earlier->next;
        earlier->next = &lines[i];
    }
    struct line *volatile at = lines;
    double start = processor_nanoseconds();
    for (int step = 0; step < TRIALS * STEPS; step++)
        at = at->next;
    double each = (processor_nanoseconds() - start) / (TRIALS * STEPS);
    free(lines);
    return each;
}

/* The variant is the smaller number of blocks. Times are noisy, so the median of five comparisons
 * decides. */
static void compare(size_t least, size_t most)
{
    size_t count = strtoul(tap_variant(), NULL, 10);
    size_t within_bound = 0;
    for (int round = 0; round < 5; round++) {
        struct cost few = cost_with(count, least, most);
        struct cost many = cost_with(count * FACTOR, least, most);
        printf("# %zu and %zu blocks: %.1f and %.1f ns a call, %zu and %zu KiB of metadata\n",
               count, count * FACTOR, few.nanoseconds, many.nanoseconds, few.metadata / KIB,
               many.metadata / KIB);
        /* The records of so many large blocks no longer fit the processor's caches. What that costs
         * depends on the machine and on its other users, so it is bounded in cache misses. */
        double miss = many.metadata > 16 * MIB ? cost_of_a_miss_in(many.metadata) : 0;
        if (miss > 0)
            printf("# %.2f misses of %.0f ns more than twice the time\n",
                   (many.nanoseconds - 2 * few.nanoseconds) / miss, miss);
        within_bound += many.nanoseconds <= 2 * few.nanoseconds + miss;
        CHECK_LE(many.metadata, FACTOR * few.metadata);
    }
    CHECK_GE(within_bound, 3);
}

static void ten_times_the_small_blocks(void)
{
    compare(16, 4 * KIB);
}

static void ten_times_the_large_blocks(void)
{
    compare(64 * KIB, 512 * KIB);
}

/* ---- Other calls ---- */

enum {
    MOST_BLOCKS = 100000
};

static mtpool *shared_pool;
static char *blocks[MOST_BLOCKS];
static size_t block_count;

/* Of the best trial. */
static double nanoseconds_a_call(void (*call)(size_t step), size_t steps)
{
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = processor_nanoseconds();
        for (size_t step = 0; step < steps; step++)
            call(step);
        double each = (processor_nanoseconds() - start) / (double)steps;
        best = trial == 0 || each < best ? each : best;
    }
    return best;
}

static void fill(size_t count, const char *options)
{
    shared_pool = rig_open(options).pool;
    for (block_count = 0; block_count < count; block_count++)
        blocks[block_count] = MUST(mtpool_alloc(shared_pool, 2 * MIB));
}

/* A few blocks, so that this is the cost of the search and not of the processor's cache. */
static char **some_block(size_t step)
{
    return &blocks[step % 64 * (block_count / 64)];
}

static void query_interior(size_t step)
{
    mtpool_block_info info;
    CHECK_OK(mtpool_query(shared_pool, *some_block(step) + MIB + 1, &info, sizeof info));
}

static void find_owner(size_t step)
{
    CHECK_EQ(mtpool_owner(*some_block(step)), shared_pool);
}

static void take_preferred(size_t step)
{
    char *block = *some_block(step);
    CHECK_OK(mtpool_free(shared_pool, block));
    CHECK_EQ(mtpool_alloc_with(shared_pool, 2 * MIB, REQUEST(.preferred = block)), block);
}

static void take_direct(size_t step)
{
    (void)step;
    CHECK_OK(mtpool_free(shared_pool, MUST(mtpool_alloc(shared_pool, 16 * MIB))));
}

static void fail_to_grow(size_t step)
{
    (void)step;
    CHECK(!mtpool_alloc_with(shared_pool, 4 * GIB, REQUEST(.flags = MTPOOL_NO_GROW)));
}

static void read_figures(size_t step)
{
    (void)step;
    CHECK_NE(stats_of(shared_pool).allocated, 0);
}

static void no_call_scans_the_blocks(void)
{
    static const struct {
        const char *name;
        void (*call)(size_t step);
    } calls[] = {{"interior query", query_interior}, {"owner", find_owner},
                 {"preferred", take_preferred},      {"direct_above", take_direct},
                 {"failing request", fail_to_grow},  {"figures", read_figures}};
    double few[COUNT_OF(calls)];
    fill(MOST_BLOCKS / FACTOR, "direct_above=8M");
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        few[i] = nanoseconds_a_call(calls[i].call, 5000);
    CHECK_OK(mtpool_destroy(shared_pool));
    fill(MOST_BLOCKS, "direct_above=8M");
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        double many = nanoseconds_a_call(calls[i].call, 5000);
        printf("# %s: %.0f and %.0f ns\n", calls[i].name, few[i], many);
        CHECK(many <= 2 * few[i]);
    }
}

static void fail_to_align(size_t step)
{
    (void)step;
    CHECK(!mtpool_alloc_with(shared_pool, 2 * MIB,
                             REQUEST(.alignment = 4 * MIB, .flags = MTPOOL_NO_GROW)));
}

static double cost_among_misaligned_holes(size_t count)
{
    fill(count, "reserve=200G");
    while (mtpool_alloc_with(shared_pool, 4 * MIB, REQUEST(.flags = MTPOOL_NO_GROW)))
        continue;
    for (size_t i = 1; i + 1 < count; i++)
        if ((uintptr_t)blocks[i] % (4 * MIB) >= 2 * MIB)
            CHECK_OK(mtpool_free(shared_pool, blocks[i]));
    double nanoseconds = nanoseconds_a_call(fail_to_align, 100);
    CHECK_OK(mtpool_destroy(shared_pool));
    return nanoseconds;
}

static void an_aligned_request_fails_without_a_walk(void)
{
    double few = cost_among_misaligned_holes(MOST_BLOCKS / FACTOR);
    double many = cost_among_misaligned_holes(MOST_BLOCKS);
    printf("# %.0f and %.0f microseconds\n", few / 1000, many / 1000);
    CHECK(many <= 2 * few);
}

static double cost_of_preferring_in_a_hole(const char *options)
{
    fill(1, options);
    CHECK_OK(mtpool_free(shared_pool, blocks[0]));
    char *inside = blocks[0] + 16 * MIB;
    blocks[0] = MUST(mtpool_alloc_with(shared_pool, 2 * MIB, REQUEST(.preferred = inside)));
    CHECK_EQ(blocks[0], inside);
    double nanoseconds = nanoseconds_a_call(take_preferred, 100);
    CHECK_OK(mtpool_destroy(shared_pool));
    return nanoseconds;
}

static void a_preferred_address_does_not_walk_its_hole(void)
{
    double in_short = cost_of_preferring_in_a_hole("reserve=8G,cache=0");
    double in_long = cost_of_preferring_in_a_hole("reserve=80G,cache=0");
    printf("# %.1f and %.1f microseconds\n", in_short / 1000, in_long / 1000);
    CHECK(in_long <= 2 * in_short);
}

static void use_every_size(void *context, size_t index)
{
    (void)context, (void)index;
    for (size_t size = 16; size <= MIB; size += size / 4)
        CHECK_OK(mtpool_free(shared_pool, MUST(mtpool_alloc(shared_pool, size))));
}

static void figures_are_cheap_among_threads(void)
{
    fill(MOST_BLOCKS, NULL);
    for (int i = 0; i < 16; i++)
        sleeper_await(sleeper_start(use_every_size, NULL));
    double nanoseconds = nanoseconds_a_call(read_figures, 5000);
    printf("# %.1f microseconds with %d blocks and 16 threads\n", nanoseconds / 1000, MOST_BLOCKS);
    CHECK(nanoseconds <= 20000);
}

static void keep_a_small_block(void *context, size_t index)
{
    (void)context, (void)index;
    MUST(mtpool_alloc(shared_pool, SMALL));
}

static void grow(size_t step)
{
    (void)step;
    MUST(mtpool_alloc(shared_pool, 64 * MIB));
}

/* A pool looks for spare blocks in its threads' caches before it grows. */
static double cost_of_growth_among(size_t threads)
{
    fill(0, "growth=0");
    for (size_t i = 0; i < threads; i++)
        sleeper_await(sleeper_start(keep_a_small_block, NULL));
    return nanoseconds_a_call(grow, 40);
}

static void growth_does_not_visit_every_thread(void)
{
    double few = cost_of_growth_among(500);
    double many = cost_of_growth_among((size_t)500 * FACTOR);
    printf("# %.1f and %.1f microseconds\n", few / 1000, many / 1000);
    CHECK(many <= 2 * few);
}

static void look_up(void *costs, size_t index)
{
    ((double *)costs)[index] =
        nanoseconds_a_call(query_interior, 1000000) + nanoseconds_a_call(find_owner, 1000000);
}

/* A line that both wrote would show in each one's processor time. */
static void two_threads_look_up_twice_as_much(void)
{
    double alone;
    double together[2];
    fill(1000, NULL);
    run_threads(1, look_up, &alone);
    run_threads(2, look_up, together);
    double gain = alone / together[0] + alone / together[1];
    printf("# %.2f times the work of one\n", gain);
    CHECK(gain >= 1.8);
}

/* ---- Streams ---- */

/* Streams `first` to `end` take turns, and none of their work ever finishes. */
static size_t held_behind_a_stalled_device(size_t first, size_t end)
{
    struct rig rig = rig_open(NULL);
    struct {
        struct queue queue;
        uint64_t random;
        void *blocks[64];
    } users[8] = {0};
    for (size_t i = first; i < end; i++) {
        users[i].queue = queue_open(&rig);
        users[i].random = random_seed(i);
        fake_stream_hold(users[i].queue.native);
    }
    for (int step = 0; step < 1500; step++) {
        for (size_t i = first; i < end; i++) {
            void **block = &users[i].blocks[random_below(&users[i].random, 64)];
            CHECK_OK(mtpool_free(rig.pool, *block));
            *block = queue_alloc(&users[i].queue, random_size(&users[i].random, KIB, 64 * MIB));
        }
    }
    for (size_t i = first; i < end; i++)
        fake_stream_release(users[i].queue.native);
    size_t held = stats_of(rig.pool).peak_reserved;
    rig_close(&rig);
    return held;
}

static void eight_stalled_streams_hold_what_each_would_alone(void)
{
    size_t alone = 0;
    for (size_t i = 0; i < 8; i++)
        alone += held_behind_a_stalled_device(i, i + 1);
    size_t together = held_behind_a_stalled_device(0, 8);
    printf("# %zu MiB together, %zu MiB one by one\n", together / MIB, alone / MIB);
    /* The streams grow by turns at one end, so the blocks that one frees are seldom neighbours. */
    CHECK_LE(together, alone + alone / (strstr(tap_variant(), "virtual") ? 4 : 10));
}

/* ---- Stalls ---- */

static void *allocate(size_t size, uint64_t choice)
{
    (void)choice;
    return MUST(mtpool_alloc(shared_pool, size));
}

static void release(void *block, uint64_t choice)
{
    (void)choice;
    CHECK_OK(mtpool_free(shared_pool, block));
}

/* The number of calls depends on a timer, and so does the peak of what is handed out. */
static double held_over_handed_out(void (*work)(struct allocator))
{
    shared_pool = MUST(mtpool_create("host", tap_variant()));
    work((struct allocator){allocate, release});
    mtpool_stats stats = stats_of(shared_pool);
    CHECK_OK(mtpool_destroy(shared_pool));
    return (double)stats.peak_reserved / (double)stats.peak_allocated;
}

static void freezes_add_a_tenth_at_most(void)
{
    double without = 0;
    double with = 0;
    for (int freezes = 0; freezes < PARKINGS_IN_FRESH_POOLS; freezes += PARKINGS) {
        without += held_over_handed_out(work_without_parking);
        with += held_over_handed_out(park_a_thread_repeatedly);
    }
    printf("# %.3f times the bytes\n", with / without);
    CHECK(with <= 1.1 * without);
}

#define FROM_EACH_COUNT(test) TAP_VARIANT(test, "1000"), TAP_VARIANT(test, "10000")

TAP_MAIN(TAP_CASE(freezes_add_a_tenth_at_most), TAP_VARIANT(freezes_add_a_tenth_at_most, "cache=0"),
         ON_GPUS(eight_stalled_streams_hold_what_each_would_alone),
         ON_PLAIN(no_call_scans_the_blocks), ON_PLAIN(an_aligned_request_fails_without_a_walk),
         ON_PLAIN(a_preferred_address_does_not_walk_its_hole),
         ON_PLAIN(growth_does_not_visit_every_thread), ON_PLAIN(figures_are_cheap_among_threads),
         ON_PLAIN(two_threads_look_up_twice_as_much), FROM_EACH_COUNT(ten_times_the_small_blocks),
         FROM_EACH_COUNT(ten_times_the_large_blocks))
