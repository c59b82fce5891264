/* What ten times the live blocks cost. It reads a clock, so it is no part of `make check`. */
#include "support/checks.h"
#include "support/random.h"

#include <stdio.h>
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
    void **blocks = calloc(count, sizeof *blocks);
    CHECK(blocks);
    mtpool *pool = MUST(mtpool_create("host", "decay=never"));
    uint64_t random = random_seed(0);
    for (size_t i = 0; i < count; i++)
        blocks[i] = MUST(mtpool_alloc(pool, random_size(&random, least, most)));

    struct cost cost = {0};
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = processor_nanoseconds();
        void **next = blocks;
        for (int step = 0; step < STEPS; step++) {
            void **block = next;
            next = &blocks[random_below(&random, count)];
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
    free((void *)blocks);
    return cost;
}

/* The variant is the smaller number of blocks. */
static void compare(size_t least, size_t most)
{
    size_t count = strtoul(tap_variant(), NULL, 10);
    struct cost few = cost_with(count, least, most);
    struct cost many = cost_with(count * FACTOR, least, most);
    printf("# %zu and %zu blocks: %.1f and %.1f ns a call, %zu and %zu KiB of metadata\n", count,
           count * FACTOR, few.nanoseconds, many.nanoseconds, few.metadata / KIB,
           many.metadata / KIB);
    CHECK(many.nanoseconds <= 2 * few.nanoseconds);
    CHECK_LE(many.metadata, FACTOR * few.metadata);
}

static void ten_times_the_small_blocks(void)
{
    compare(16, 4 * KIB);
}

static void ten_times_the_large_blocks(void)
{
    compare(64 * KIB, 512 * KIB);
}

#define FROM_EACH_COUNT(test) TAP_VARIANT(test, "1000"), TAP_VARIANT(test, "10000")

TAP_MAIN(FROM_EACH_COUNT(ten_times_the_small_blocks), FROM_EACH_COUNT(ten_times_the_large_blocks))
