/* Threads are born and die without telling the pool. */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <pthread.h>

static void use_briefly(void *context, size_t index)
{
    (void)index;
    const struct rig *rig = context;
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(rig->pool, rig_alloc(rig, size)));
}

static void ten_thousand_threads_in_turn(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_stats early = {0};
    for (int thread = 0; thread < (UNDER_SANITIZER ? 1000 : 10000); thread++) {
        run_threads(1, use_briefly, &rig);
        if (thread == 100)
            early = STATS_AT_REST(rig.pool);
    }
    CHECK_LE(STATS_AT_REST(rig.pool).metadata, early.metadata);
    CHECK_LE(stats_of(rig.pool).reserved, early.reserved);
    rig_close(&rig);
}

enum {
    CROWD = UNDER_THREAD_SANITIZER ? 200 : 1000,
    METADATA_PER_THREAD = 8 << 10
};

static pthread_barrier_t whole_crowd;

static void use_with_the_crowd(void *context, size_t index)
{
    const struct rig *rig = context;
    void *block = rig_alloc(rig, 16 + index);
    pthread_barrier_wait(&whole_crowd);
    CHECK_OK(mtpool_free(rig->pool, block));
}

static void a_thousand_threads_at_once(void)
{
    struct rig rig = rig_open(NULL);
    pthread_barrier_init(&whole_crowd, NULL, CROWD);
    for (int wave = 0; wave < 4; wave++)
        run_threads(CROWD, use_with_the_crowd, &rig);
    CHECK_LE(STATS_AT_REST(rig.pool).metadata, (size_t)CROWD * METADATA_PER_THREAD);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

static void fill_a_bin(void *context, size_t size)
{
    const struct rig *rig = context;
    void *blocks[512];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(rig, size);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(rig->pool, blocks[i]));
    CHECK_OK(mtpool_trim(rig->pool, 0));
}

/* Each class's bin grows to a capacity of its own. A size of record for each takes 170 KiB. */
static void bins_of_other_classes_need_little_more_metadata(void)
{
    struct rig rig = rig_open(NULL);
    for (size_t size = 16; size <= 32 * KIB; size *= 2)
        fill_a_bin(&rig, size);
    size_t early = STATS_AT_REST(rig.pool).metadata;
    for (size_t size = 16; size <= 32 * KIB; size += 16 + size / 16)
        fill_a_bin(&rig, size);
    CHECK_LE(STATS_AT_REST(rig.pool).metadata - early, 96 * KIB);
    rig_close(&rig);
}

static void warm_large(void *rig, size_t index)
{
    (void)index;
    rig_warm(rig, LARGE);
}

static void an_ended_threads_blocks_serve_the_next(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0");
    for (int thread = 0; thread < 8; thread++)
        run_threads(1, warm_large, &rig);
    CHECK_LE(STATS_AT_REST(rig.pool).reserved, 2 * MIB);
    rig_close(&rig);
}

static pthread_key_t last_words;

/* Setting the key again makes this run in every round of destructors, the last too. */
static void use_while_dying(void *rig)
{
    use_briefly(rig, 0);
    CHECK_STATUS(mtpool_free(((struct rig *)rig)->pool, rig), MTPOOL_BAD_POINTER);
    pthread_setspecific(last_words, rig);
}

static void leave_last_words(void *rig, size_t index)
{
    if (index % 2)
        use_briefly(rig, index);
    pthread_setspecific(last_words, rig);
}

static void destructors_may_use_the_pool(void)
{
    if (UNDER_THREAD_SANITIZER)
        tap_skip("ThreadSanitizer ends a thread before its last round of destructors");
    struct rig rig = rig_open(NULL);
    use_briefly(&rig, 0);
    CHECK_EQ(pthread_key_create(&last_words, use_while_dying), 0);
    for (int wave = 0; wave < 50; wave++)
        run_threads(4, leave_last_words, &rig);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_PLAIN(ten_thousand_threads_in_turn), TAP_VARIANT(a_thousand_threads_at_once, "host"),
         TAP_VARIANT(bins_of_other_classes_need_little_more_metadata, "host"),
         ON_MEMORIES(an_ended_threads_blocks_serve_the_next),
         ON_MEMORIES(destructors_may_use_the_pool))
