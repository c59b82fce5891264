/* With far more threads than processors, threads are often preempted while they hold an arena. That
 * must not make the others grow the pool. */
#include "support/process.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    MOST_THREADS = UNDER_THREAD_SANITIZER ? 100 : 400,
    PROCESSORS = 2,
    BLOCKS = 64, /* of each thread */
    /* Of all together. Under ThreadSanitizer, each releasing store takes time for each thread. */
    STEPS = UNDER_THREAD_SANITIZER ? 64000 : 960000
};

static struct share {
    uint64_t random;
    void *blocks[BLOCKS];
} shares[MOST_THREADS];
static size_t crowd_size;

static mtpool *pool;

static void replace_a_block(struct share *share)
{
    void **block = &share->blocks[random_below(&share->random, BLOCKS)];
    CHECK_OK(mtpool_free(pool, *block));
    *block = MUST(mtpool_alloc(pool, random_size(&share->random, 16, 4 * MIB)));
}

static void play_one_share(void *context, size_t index)
{
    (void)context;
    for (size_t step = 0; step < STEPS / crowd_size; step++)
        replace_a_block(&shares[index]);
}

static void play_all_shares(void *context, size_t index)
{
    (void)context;
    (void)index;
    for (size_t step = 0; step < STEPS; step++)
        replace_a_block(&shares[step % crowd_size]);
}

static mtpool_stats figures_after(size_t threads, thread_body *body)
{
    /* With growth, one chunk more would be a fifth more. */
    struct rig rig = rig_open("cache=0,growth=0");
    pool = rig.pool;
    for (size_t i = 0; i < crowd_size; i++)
        shares[i] = (struct share){.random = random_seed(i)};
    run_threads(threads, body, NULL);
    mtpool_stats stats = STATS_AT_REST(pool);
    rig_close(&rig);
    return stats;
}

static void keep_to_few_processors(void)
{
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (size_t cpu = CPU_SETSIZE; CPU_COUNT(&allowed) > PROCESSORS;) {
        cpu--;
        CPU_CLR(cpu, &allowed);
    }
    CHECK_EQ(sched_setaffinity(0, sizeof allowed, &allowed), 0);
}

static void hold_at_most_a_quarter_more_than_one_thread(size_t threads)
{
    crowd_size = threads;
    keep_to_few_processors();
    mtpool_stats alone = figures_after(1, play_all_shares);
    mtpool_stats crowd = figures_after(threads, play_one_share);
    printf("# peak: %zu MiB from one thread, %zu MiB from %zu\n", alone.peak_reserved / MIB,
           crowd.peak_reserved / MIB, threads);
    CHECK_EQ(crowd.allocated, alone.allocated);
    CHECK_LE(crowd.peak_reserved, alone.peak_reserved + alone.peak_reserved / 4);
}

static void a_crowd_holds_little_more(void)
{
    hold_at_most_a_quarter_more_than_one_thread(64);
}

static void a_larger_crowd_holds_little_more(void)
{
    hold_at_most_a_quarter_more_than_one_thread(MOST_THREADS);
}

static _Atomic(void *) table[512];

/* Whoever takes a block puts another back, so no more are ever live than the table has slots. */
static void replace_shared_blocks(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    for (size_t step = 0; step < 4 * (size_t)STEPS / crowd_size; step++) {
        _Atomic(void *) *slot = &table[random_below(&random, COUNT_OF(table))];
        void *block = atomic_exchange(slot, NULL);
        CHECK_OK(mtpool_free(pool, block));
        if (block)
            *slot = MUST(mtpool_alloc(pool, MIB + 1 + random_below(&random, 15 * MIB)));
    }
}

static size_t peak_with_a_shared_table(size_t threads)
{
    struct rig rig = rig_open("cache=0,growth=0.05");
    pool = rig.pool;
    crowd_size = threads;
    for (size_t i = 0; i < COUNT_OF(table); i++)
        table[i] = MUST(mtpool_alloc(pool, 8 * MIB));
    run_threads(threads, replace_shared_blocks, NULL);
    size_t peak = STATS_AT_REST(pool).peak_reserved;
    rig_close(&rig);
    return peak;
}

/* Threads free each other's blocks, so their arenas never stop borrowing. */
static void a_crowd_with_a_shared_table_holds_little_more(void)
{
    keep_to_few_processors();
    size_t alone = peak_with_a_shared_table(1);
    size_t crowd = peak_with_a_shared_table(64);
    printf("# peak: %zu MiB from one thread, %zu MiB from 64\n", alone / MIB, crowd / MIB);
    CHECK_LE(crowd, alone + alone / 3);
}

TAP_MAIN(ON_PLAIN(a_crowd_with_a_shared_table_holds_little_more),
         ON_MEMORIES(a_crowd_holds_little_more), ON_VIRTUAL(a_larger_crowd_holds_little_more))
