/* With far more threads than processors, threads are often preempted while they hold an arena. The
 * spare arenas that the others then open must not swell the pool. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sched.h>
#include <stdio.h>

enum {
    THREADS = 64,
    PROCESSORS = 2,
    BLOCKS = 64,  /* of each thread */
    STEPS = 15000 /* likewise */
};

static struct share {
    uint64_t random;
    void *blocks[BLOCKS];
} shares[THREADS];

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
    for (int step = 0; step < STEPS; step++)
        replace_a_block(&shares[index]);
}

static void play_all_shares(void *context, size_t index)
{
    (void)context;
    (void)index;
    for (int step = 0; step < STEPS * THREADS; step++)
        replace_a_block(&shares[step % THREADS]);
}

static mtpool_stats figures_after(size_t threads, thread_body *body)
{
    /* With growth, one chunk more would be a fifth more. */
    struct rig rig = rig_open("cache=0,growth=0");
    pool = rig.pool;
    for (size_t i = 0; i < THREADS; i++)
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

static void a_crowd_holds_at_most_a_quarter_more_than_one_thread(void)
{
    keep_to_few_processors();
    mtpool_stats alone = figures_after(1, play_all_shares);
    mtpool_stats crowd = figures_after(THREADS, play_one_share);
    printf("# peak: %zu MiB from one thread, %zu MiB from %d\n", alone.peak_reserved / MIB,
           crowd.peak_reserved / MIB, THREADS);
    CHECK_EQ(crowd.allocated, alone.allocated);
    CHECK_LE(crowd.peak_reserved, alone.peak_reserved + alone.peak_reserved / 4);
}

TAP_MAIN(ON_MEMORIES(a_crowd_holds_at_most_a_quarter_more_than_one_thread))
