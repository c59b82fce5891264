/* Giving memory back as time passes. */
#include "support/process.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <sys/resource.h>
#include <unistd.h>

static void leave_unused(void *context, size_t index)
{
    (void)index;
    const struct rig *rig = context;
    CHECK_OK(mtpool_free(rig->pool, rig_alloc(rig, 32 * MIB)));
}

static void leave_cached(void *rig, size_t index)
{
    leave_unused(rig, index);
    for (SMALL_AND_LARGE(size))
        rig_warm(rig, size);
}

static void close_without_timer(const struct rig *rig)
{
    CHECK_OK(mtpool_configure(rig->pool, "decay=never"));
    CHECK_OK(mtpool_trim(rig->pool, 0));
    rig_close(rig);
}

static void an_idle_process_gives_everything_back(void)
{
    struct rig rig = rig_open("decay=20ms");
    for (int round = 0; round < 2; round++) {
        struct sleeper *sleeper = sleeper_start(leave_cached, &rig);
        leave_cached(&rig, 0);
        sleeper_await(sleeper);
        CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
        sleeper_join(sleeper);
    }
    close_without_timer(&rig);
}

static void the_host_decays_by_default(void)
{
    struct rig rig = {.pool = MUST(mtpool_get("host"))};
    leave_unused(&rig, 0);
    run_threads(1, leave_unused, &rig);
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
}

static void one_thread_gets_no_company_unless_it_asks(void)
{
    size_t threads = process_figure("Threads");
    struct rig rig = rig_open("decay=20ms");
    leave_cached(&rig, 0);
    CHECK_EQ(process_figure("Threads"), threads);
    CHECK_OK(mtpool_configure(rig.pool, "background=on"));
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
    close_without_timer(&rig);
}

static void the_background_thread_ends_with_the_last_thread_but_one(void)
{
    struct rig rig = rig_open("decay=1s");
    run_threads(1, leave_cached, &rig); /* a sanitizer may start a thread of its own now */
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
    leave_unused(&rig, 0);
    struct sleeper *sleeper = sleeper_start(leave_cached, &rig);
    sleeper_await(sleeper);
    size_t threads = process_figure("Threads");
    sleeper_join(sleeper);
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    CHECK_EVENTUALLY(process_figure("Threads") <= threads - 2);
    rig_close(&rig);
}

static size_t reserved_after_some_work(const struct rig *rig)
{
    void *blocks[64];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(rig, (i + 1) * KIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(rig->pool, blocks[i]));
    return stats_of(rig->pool).reserved;
}

static void without_the_thread_calls_apply_decay(void)
{
    /* The work fits the reserve. In the large chunk, it would keep that in use for ever. */
    struct rig rig = rig_open("decay=20ms,background=off,cache=0,reserve=16M");
    reserved_after_some_work(&rig);
    run_threads(1, leave_unused, &rig);
    size_t idle = stats_of(rig.pool).reserved;
    sleep_ms(100);
    CHECK_EQ(stats_of(rig.pool).reserved, idle);
    CHECK_EVENTUALLY(reserved_after_some_work(&rig) < 32 * MIB);
    close_without_timer(&rig);
}

static void memory_stays_until_its_time(void)
{
    static const char *const options[] = {"background=on", "background=on,decay=never",
                                          "background=on,decay=1000s"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        struct rig rig = rig_open(options[i]);
        leave_unused(&rig, 0);
        sleep_ms(100);
        CHECK_GE(stats_of(rig.pool).reserved, 32 * MIB);
        CHECK_OK(mtpool_configure(rig.pool, "decay=10ms"));
        CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
        close_without_timer(&rig);
    }
}

static void the_reserve_and_live_blocks_do_not_decay(void)
{
    struct rig rig = rig_open("decay=10ms,background=on,reserve=8M,min_chunk=2M,growth=0");
    void *live = rig_alloc(&rig, 10 * MIB);
    leave_unused(&rig, 0);
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved <= 18 * MIB);
    CHECK_OK(mtpool_free(rig.pool, live));
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved <= 8 * MIB);
    sleep_ms(50);
    CHECK_EQ(stats_of(rig.pool).reserved, 8 * MIB);
    close_without_timer(&rig);
}

/* As in a chroot, the thread cannot then tell whether it is the last one. */
static void idle_memory_goes_back_with_no_descriptor_left(void)
{
    struct rig rig = rig_open("decay=700ms,background=on");
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void take_and_free_a_block(const struct rig *rig)
{
    CHECK_OK(mtpool_free(rig->pool, rig_alloc(rig, 2 * MIB)));
    sleep_ms(1);
}

static void decay_in_a_call_waits_for_the_device_only_if_oom_wait_allows(void)
{
    struct rig rig = rig_open("decay=2ms,background=off,oom_wait=none");
    leave_unused(&rig, 0);
    for (int i = 0; i < 50; i++)
        take_and_free_a_block(&rig);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), 0);
    CHECK_OK(mtpool_configure(rig.pool, "oom_wait=device"));
    sleep_ms(20);
    rig_alloc(&rig, rig.features.granularity ? 2 * MIB : 64 * MIB); /* leaving memory unused */
    CHECK_NE(fake_device_calls(rig.device, FAKE_SYNCHRONIZE), 0);
    close_without_timer(&rig);
}

static void a_private_pool_keeps_its_memory_whatever_its_options(void)
{
    struct rig parent = rig_open(NULL);
    struct rig rig = parent;
    rig.pool = MUST(mtpool_create_private(parent.pool, NULL, NULL, "decay=2ms,soft_limit=1M"));
    leave_unused(&rig, 0);
    for (int i = 0; i < 50; i++)
        take_and_free_a_block(&rig);
    CHECK_EQ(stats_of(rig.pool).backend_frees, 0);
    CHECK_OK(mtpool_destroy(rig.pool));
    rig_close(&parent);
}

/* Such a churn needs more holes than a growing pool keeps at first. */
static void a_fast_churn_of_huge_blocks_keeps_its_holes(void)
{
    struct rig rig = rig_open("decay=1h");
    void *blocks[64] = {0};
    uint64_t random = random_seed(0);
    for (size_t step = 0; step < 40000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = MUST(mtpool_alloc(rig.pool, random_size(&random, MIB, 64 * MIB)));
    }
    CHECK_LE(stats_of(rig.pool).backend_frees, 2000);
    CHECK_OK(mtpool_destroy(rig.pool));
}

static void decay_in_small_steps(const struct rig *rig, size_t remainder)
{
    CHECK_OK(mtpool_configure(rig->pool, "decay=2ms"));
    for (size_t held = stats_of(rig->pool).reserved, calls = 0; held > remainder; calls++) {
        CHECK_LE(calls, 5000);
        take_and_free_a_block(rig);
        size_t after = stats_of(rig->pool).reserved;
        CHECK_LE(held, after + 160 * MIB);
        held = after;
    }
}

static void one_call_gives_back_only_a_part_of_a_large_surplus(void)
{
    struct rig rig = rig_open("decay=never,background=off");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, GIB)));
    decay_in_small_steps(&rig, 8 * MIB);
    close_without_timer(&rig);
}

static void one_call_purges_only_some_of_many_slabs(void)
{
    if (getpagesize() > 4096)
        tap_skip("the slabs have too few pages");
    struct rig rig = rig_open("decay=never,background=off");
    static void *blocks[GIB / (4 * KIB)];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = MUST(mtpool_alloc(rig.pool, 4 * KIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if ((uintptr_t)blocks[i] % (32 * KIB))
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    decay_in_small_steps(&rig, 256 * MIB);
    CHECK_OK(mtpool_destroy(rig.pool));
}

TAP_MAIN(ON_GPUS(decay_in_a_call_waits_for_the_device_only_if_oom_wait_allows),
         ON_GPUS(a_private_pool_keeps_its_memory_whatever_its_options),
         TAP_VARIANT(one_call_gives_back_only_a_part_of_a_large_surplus, "host"),
         TAP_VARIANT(one_call_purges_only_some_of_many_slabs, "host"),
         TAP_VARIANT(a_fast_churn_of_huge_blocks_keeps_its_holes, "host"),
         ON_MEMORIES(the_background_thread_ends_with_the_last_thread_but_one),
         TAP_VARIANT(idle_memory_goes_back_with_no_descriptor_left, "host"),
         ON_MEMORIES(an_idle_process_gives_everything_back),
         ON_GPUS(an_idle_process_gives_everything_back), TAP_CASE(the_host_decays_by_default),
         ON_MEMORIES(one_thread_gets_no_company_unless_it_asks),
         ON_MEMORIES(without_the_thread_calls_apply_decay), ON_FAKES(memory_stays_until_its_time),
         ON_MEMORIES(the_reserve_and_live_blocks_do_not_decay))
