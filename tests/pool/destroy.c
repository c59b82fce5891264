/* The end of a pool, while the threads that used it go on. */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <pthread.h>
#include <stdatomic.h>

/* ThreadSanitizer is slow to map and unmap a pool's address space. */
enum {
    THINNING = UNDER_THREAD_SANITIZER ? 10 : 1,
    MANY_POOLS = 1000 / THINNING
};

static void use_and_keep(const struct rig *rig)
{
    for (SMALL_AND_LARGE(size)) {
        rig_alloc(rig, size);
        for (int round = 0; round < 20; round++)
            CHECK_OK(mtpool_free(rig->pool, rig_alloc(rig, size)));
    }
}

static void destroy(const struct rig *rig)
{
    CHECK_OK(mtpool_destroy(rig->pool));
    if (rig->device)
        fake_device_destroy(rig->device);
}

static struct rig shared;
static pthread_barrier_t turn;

static void exit_or_destroy(void *context, size_t index)
{
    (void)context;
    use_and_keep(&shared);
    pthread_barrier_wait(&turn);
    if (index == 0)
        destroy(&shared);
}

static void against_thread_exit_and_the_background_thread(void)
{
    pthread_barrier_init(&turn, NULL, 4);
    size_t early = 0;
    for (int round = 0; round < 300 / THINNING; round++) {
        shared = rig_open("decay=1ms,background=on");
        run_threads(4, exit_or_destroy, NULL);
        if (round == 50)
            early = process_figure("RssAnon") * KIB;
    }
    if (!UNDER_SANITIZER)
        CHECK_LE(process_figure("RssAnon") * KIB, early + 4 * MIB);
}

static void use_each_new_pool(void *context, size_t index)
{
    (void)context;
    for (int round = 0; round < 200 / THINNING; round++) {
        if (index == 0)
            shared = rig_open(round % 2 ? "alignment=4K" : NULL);
        pthread_barrier_wait(&turn);
        CHECK(mtpool_owner(rig_alloc(&shared, SMALL)) == shared.pool);
        use_and_keep(&shared);
        pthread_barrier_wait(&turn);
        if (index == 0)
            rig_close(&shared);
    }
}

static void a_new_pool_inherits_no_cached_block(void)
{
    pthread_barrier_init(&turn, NULL, 3);
    run_threads(3, use_each_new_pool, NULL);
}

static atomic_bool done;

static void discard(void *context, const char *text, size_t length)
{
    (void)context;
    CHECK(text || !length);
}

static void destroy_or_visit(void *context, size_t index)
{
    const struct rig *rig = context;
    for (int round = 0; index == 0 && round < 500 / THINNING; round++) {
        struct rig brief = *rig;
        brief.pool = fake_device_pool(rig->device, NULL);
        use_and_keep(&brief);
        CHECK_OK(mtpool_destroy(brief.pool));
    }
    if (index == 0)
        done = true;
    while (!done) {
        CHECK_OK(mtpool_report(NULL, MTPOOL_FORMAT_TEXT, discard, NULL));
        CHECK(!mtpool_owner(&done));
        CHECK(!mtpool_alloc(rig->pool, GIB));
    }
}

static void against_reports_lookups_and_other_pools_searches(void)
{
    struct rig rig = rig_open_bounded(256 * MIB, NULL);
    run_threads(2, destroy_or_visit, &rig);
    rig_close(&rig);
}

static void use_all_pools(void *context, size_t index)
{
    (void)index;
    for (mtpool **pool = context; *pool; pool++) {
        void *block = MUST(mtpool_alloc(*pool, SMALL));
        CHECK_EQ(mtpool_usable_size(pool[1] ? pool[1] : pool[-1], block), 0);
        CHECK_OK(mtpool_free(*pool, block));
    }
}

static void a_thousand_pools_at_once(void)
{
    static mtpool *pools[MANY_POOLS + 1];
    struct rig rig = rig_open(NULL);
    for (size_t i = 0; i < MANY_POOLS; i++)
        pools[i] = rig.device ? fake_device_pool(rig.device, NULL) : rig_open(NULL).pool;
    run_threads(2, use_all_pools, (void *)pools);
    use_all_pools((void *)pools, 0);
    for (size_t i = 0; i < MANY_POOLS; i++) {
        CHECK_EQ(STATS_AT_REST(pools[i]).allocated, 0);
        CHECK_LE(stats_of(pools[i]).metadata, 256 * KIB);
        CHECK_OK(mtpool_destroy(pools[i]));
    }
    rig_close(&rig);
}

static void pools_in_turn_leave_nothing_behind(void)
{
    size_t early = 0;
    for (int round = 0; round < 2000 / THINNING; round++) {
        struct rig rig = rig_open(NULL);
        use_and_keep(&rig);
        rig_close(&rig);
        if (round == 100)
            early = process_figure("VmSize") * KIB;
    }
    if (!UNDER_SANITIZER)
        CHECK_LE(process_figure("VmSize") * KIB, early + MIB);
}

TAP_MAIN(ON_MEMORIES(against_thread_exit_and_the_background_thread),
         ON_GPUS(against_thread_exit_and_the_background_thread),
         ON_MEMORIES(a_new_pool_inherits_no_cached_block),
         ON_FAKES(against_reports_lookups_and_other_pools_searches),
         TAP_VARIANT(a_thousand_pools_at_once, "host"), ON_PLAIN(a_thousand_pools_at_once),
         ON_MEMORIES(pools_in_turn_leave_nothing_behind))
