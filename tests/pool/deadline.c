/* Requests and trims end, whatever other threads go on doing. No case measures time: where the
 * library would wait for ever, the case hangs. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static struct rig rig;
static atomic_bool done;

static void a_request_that_can_never_fit_disturbs_nothing(void)
{
    static const char *const options[] = {"limit=32M", "reserve=24M,limit=40M", NULL};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig = rig_open_bounded(options[i] ? 0 : 32 * MIB, options[i]);
        struct queue queue = queue_open(&rig);
        rig_warm(&rig, SMALL);
        fake_stream_hold(queue.native);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, 4 * MIB)));
        mtpool_stats before = STATS_AT_REST(rig.pool);
        uint64_t fences = fake_device_calls(rig.device, FAKE_FENCE_RECORD);

        CHECK_NULL(mtpool_alloc(rig.pool, 33 * MIB),
                   options[i] ? MTPOOL_LIMIT_EXCEEDED : MTPOOL_OUT_OF_MEMORY, "");
        mtpool_stats after = STATS_AT_REST(rig.pool);
        CHECK(after.cached == before.cached && after.pending == before.pending &&
              after.chunks == before.chunks);
        CHECK_EQ(fake_device_calls(rig.device, FAKE_FENCE_RECORD), fences);
        CHECK_EQ(rig_step_runs(&rig, "flush"), 0);
        fake_stream_release(queue.native);
        rig_close(&rig);
    }
}

static void a_request_beyond_the_machine_disturbs_nothing(void)
{
    rig = rig_open("max_alloc=64T");
    rig_warm(&rig, SMALL);
    mtpool_stats before = STATS_AT_REST(rig.pool);
    CHECK_NULL(mtpool_alloc(rig.pool, 16384 * GIB), MTPOOL_OUT_OF_MEMORY, "the whole place");
    mtpool_stats after = STATS_AT_REST(rig.pool);
    CHECK(after.cached == before.cached && after.chunks == before.chunks);
    CHECK_EQ(rig_step_runs(&rig, "flush"), 0);
    rig_close(&rig);
}

static void a_quiet_pool_fails_in_one_pass(void)
{
    rig = rig_open("limit=8M");
    rig_alloc(&rig, 6 * MIB);
    CHECK(!mtpool_alloc(rig.pool, 4 * MIB));
    CHECK_EQ(rig_step_runs(&rig, "other_pools"), 1);
    rig_close(&rig);
}

/* ---- A driver that is never idle: each call ends only when the next has begun. ---- */

static atomic_uint calls_begun;
static __thread bool is_relay;

static void hand_on(void *context, enum fake_call call)
{
    (void)context;
    if (is_relay && (call == FAKE_ALLOC || call == FAKE_FREE)) {
        unsigned own = ++calls_begun;
        CHECK_EVENTUALLY(calls_begun != own || done);
    }
}

static void cycle_direct_blocks(void *context, size_t index)
{
    (void)context, (void)index;
    for (is_relay = true; !done;)
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 2 * MIB)));
}

static mtpool_status add_nothing(void *context, void *base, size_t size, void **cookie)
{
    (void)context, (void)base, (void)size, (void)cookie;
    return MTPOOL_OK;
}

static void remove_nothing(void *context, void *base, size_t size, void *cookie)
{
    (void)context, (void)base, (void)size, (void)cookie;
}

static void nothing_waits_for_an_idle_driver(void)
{
    rig = rig_open("limit=64M,direct_above=1M");
    rig_alloc(&rig, 40 * MIB);
    fake_device_observe(rig.device, hand_on, NULL);
    struct sleeper *relay[] = {sleeper_start(cycle_direct_blocks, NULL),
                               sleeper_start(cycle_direct_blocks, NULL)};
    CHECK_EVENTUALLY(calls_begun > 4);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK(!mtpool_alloc(rig.pool, 32 * MIB));
    CHECK_LE(rig_step_runs(&rig, "other_pools"), 2);
    CHECK(!mtpool_alloc_with(rig.pool, 32 * MIB, REQUEST(.flags = MTPOOL_NO_WAIT)));
    CHECK_OK(mtpool_configure(rig.pool, "limit=56M"));
    const mtpool_chunk_hooks hooks = {sizeof hooks, add_nothing, remove_nothing};
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, NULL));
    done = true;
    for (size_t i = 0; i < COUNT_OF(relay); i++)
        sleeper_join(relay[i]);
    rig_close(&rig);
}

/* ---- A thread that never comes back from the driver ---- */

static void stall_in_free(void *context, enum fake_call call)
{
    (void)context;
    for (calls_begun += call == FAKE_FREE; call == FAKE_FREE && !done;)
        sleep_ms(1);
}

static void trim(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_trim(rig.pool, 0));
}

static void a_request_gives_up_on_a_stalled_release(void)
{
    rig = rig_open("limit=8M");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    fake_device_observe(rig.device, stall_in_free, NULL);
    struct sleeper *trimmer = sleeper_start(trim, NULL);
    CHECK_EVENTUALLY(calls_begun);
    CHECK_NULL(mtpool_alloc(rig.pool, 4 * MIB), MTPOOL_LIMIT_EXCEEDED, "pending 8.0 MiB");
    done = true;
    sleeper_join(trimmer);
    rig_alloc(&rig, 4 * MIB);
    rig_close(&rig);
}

static void statistics_give_up_on_a_stalled_pass_of_decay(void)
{
    rig = rig_open("decay=20ms,background=on");
    fake_device_observe(rig.device, stall_in_free, NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    CHECK_EVENTUALLY(calls_begun);
    CHECK_GE(stats_of(rig.pool).reserved, 8 * MIB);
    done = true;
    CHECK_OK(mtpool_destroy(rig.pool));
}

static void stall_in_first(void *which, enum fake_call call)
{
    for (bool stalls = call == *(enum fake_call *)which && !calls_begun++; stalls && !done;)
        sleep_ms(1);
}

static void ask_for_8_mib(void *context, size_t index)
{
    (void)context, (void)index;
    mtpool_alloc(rig.pool, 8 * MIB);
}

static void a_pool_grows_past_a_thread_stalled_in_growing_it(void)
{
    rig = rig_open(NULL);
    fake_device_observe(rig.device, stall_in_first, &(enum fake_call){FAKE_ALLOC});
    struct sleeper *other = sleeper_start(ask_for_8_mib, NULL);
    CHECK_EVENTUALLY(calls_begun);
    rig_alloc(&rig, 8 * MIB);
    CHECK(!sleeper_is_asleep(other));
    done = true;
    sleeper_join(other);
    rig_close(&rig);
}

/* The other thread seems to be waiting for the device, with memory in its hands. */
static void a_request_synchronizes_past_a_thread_stalled_in_doing_so(void)
{
    rig = rig_open("limit=14M,growth=0");
    void *block = rig_alloc(&rig, 6 * MIB);
    CHECK_OK(mtpool_free_idle(rig.pool, rig_alloc(&rig, 4 * MIB)));
    fake_device_observe(rig.device, stall_in_first, &(enum fake_call){FAKE_SYNCHRONIZE});
    struct sleeper *other = sleeper_start(ask_for_8_mib, NULL);
    CHECK_EVENTUALLY(calls_begun);
    CHECK_OK(mtpool_free_deferred(rig.pool, block));
    CHECK(rig_alloc(&rig, 6 * MIB) == block);
    done = true;
    sleeper_join(other);
}

/* ---- Fences that keep coming ---- */

static struct queue queues[2];

/* A request on no stream fences every queue before it grows. */
static void fence_work_that_never_ends(void *context, size_t index)
{
    (void)context, (void)index;
    fake_stream_hold(queues[1].native);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[1], 2 * MIB)));
    rig_alloc(&rig, 3 * MIB);
}

enum {
    POLLS_OF_A_WAITING_REQUEST = 2 * FAKE_PATIENCE
};

static void queue_more_while_polling(void *polls, enum fake_call call)
{
    if (call == FAKE_FENCE_QUERY && ++*(atomic_uint *)polls == POLLS_OF_A_WAITING_REQUEST) {
        run_threads(1, fence_work_that_never_ends, NULL);
        fake_stream_release(queues[0].native);
    }
}

static void a_request_does_not_wait_for_later_fences(void)
{
    atomic_uint polls = 0;
    rig = rig_open("limit=32M,growth=0,oom_wait=fences,cache=0");
    rig_alloc(&rig, 20 * MIB);
    queues[0] = queue_open(&rig);
    queues[1] = queue_open(&rig);
    fake_stream_hold(queues[0].native);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[0], 2 * MIB)));
    fake_device_observe(rig.device, queue_more_while_polling, &polls);
    CHECK_NULL(mtpool_alloc(rig.pool, 16 * MIB), MTPOOL_LIMIT_EXCEEDED, "");
    CHECK_GE(polls, POLLS_OF_A_WAITING_REQUEST);
    fake_stream_release(queues[1].native);
    rig_close(&rig);
}

/* ---- Pools inside pools ---- */

static void a_pool_does_not_wait_for_its_own_call_to_another(void)
{
    struct rig root = rig_open("limit=16M");
    struct rig middle = rig_open_inside(&root, NULL);
    struct rig inner = rig_open_inside(&middle, NULL);
    rig_warm(&inner, LARGE);
    CHECK_NULL(mtpool_alloc(inner.pool, 32 * MIB), MTPOOL_OUT_OF_MEMORY, "");
    rig_alloc(&inner, 16 * MIB);
    CHECK_OK(mtpool_destroy(inner.pool));
    CHECK_OK(mtpool_destroy(middle.pool));
    rig_close(&root);
}

/* ---- The message ---- */

static double figure_after(const char *label)
{
    static const char prefixes[] = "BKMG";
    char *unit;
    CHECK_CONTAINS(mtpool_last_error(), label);
    double number = strtod(strstr(mtpool_last_error(), label) + strlen(label), &unit);
    return number * (double)((size_t)1 << 10 * (strchr(prefixes, unit[1]) - prefixes));
}

static void cycle_blocks(void *context, size_t index)
{
    (void)context, (void)index;
    for (size_t step = 0; !done; step++)
        CHECK_OK(mtpool_free(rig.pool, mtpool_alloc(rig.pool, SMALL << step % 13)));
}

static void the_figures_in_the_message_add_up_under_load(void)
{
    static const char *const parts[] = {": allocated ", ", cached ", ", pending ", ", free ",
                                        ", unusable "};
    rig = rig_open("limit=64M");
    rig_alloc(&rig, 32 * MIB);
    struct sleeper *other = sleeper_start(cycle_blocks, NULL);
    for (int round = 0; round < 300; round++) {
        CHECK(!mtpool_alloc(rig.pool, round % 2 ? 33 * MIB : 65 * MIB));
        double rest = figure_after("; reserved ");
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            rest -= figure_after(parts[i]);
        CHECK_LE(rest < 0 ? -rest : rest, 6 * MIB / 20); /* each is rounded to a tenth */
    }
    done = true;
    sleeper_join(other);
    rig_close(&rig);
}

TAP_MAIN(ON_SYNCHRONIZE_ONLY(a_request_synchronizes_past_a_thread_stalled_in_doing_so),
         ON_GPUS(a_request_that_can_never_fit_disturbs_nothing),
         TAP_VARIANT(a_request_beyond_the_machine_disturbs_nothing, "host"),
         ON_MEMORIES(a_quiet_pool_fails_in_one_pass), ON_PLAIN(nothing_waits_for_an_idle_driver),
         ON_PLAIN(a_request_gives_up_on_a_stalled_release),
         ON_PLAIN(statistics_give_up_on_a_stalled_pass_of_decay),
         ON_PLAIN(a_pool_grows_past_a_thread_stalled_in_growing_it),
         TAP_VARIANT(a_request_does_not_wait_for_later_fences, "gpu"),
         ON_FENCES_ONLY(a_request_does_not_wait_for_later_fences),
         ON_MEMORIES(a_pool_does_not_wait_for_its_own_call_to_another),
         ON_GPUS(a_pool_does_not_wait_for_its_own_call_to_another),
         ON_MEMORIES(the_figures_in_the_message_add_up_under_load))
