/* How far a request waits for the device. */
#include "support/rig.h"
#include "support/threads.h"

#define POOL_SIZE (8 * MIB)

static uint64_t synchronizations(const struct rig *rig)
{
    return fake_device_calls(rig->device, FAKE_SYNCHRONIZE);
}

static struct queue tie_up_the_pool(const struct rig *rig, bool held)
{
    struct queue queue = queue_open(rig);
    if (held)
        fake_stream_hold(queue.native);
    CHECK_OK(mtpool_free(rig->pool, queue_alloc(&queue, POOL_SIZE)));
    return queue;
}

static void no_wait_answers_not_ready(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = tie_up_the_pool(&rig, true);
    CHECK_NULL(mtpool_alloc_with(rig.pool, LARGE, REQUEST(.flags = MTPOOL_NO_WAIT)),
               MTPOOL_NOT_READY, "pending");
    CHECK_OK(mtpool_configure(rig.pool, "oom_wait=none"));
    CHECK(!mtpool_alloc(rig.pool, LARGE));
    CHECK_CONTAINS(mtpool_last_error(), "pending");
    fake_stream_release(queue.native);
    if (rig.features.fences)
        MUST(mtpool_alloc_with(rig.pool, LARGE, REQUEST(.flags = MTPOOL_NO_WAIT)));
    CHECK_EQ(synchronizations(&rig), 0);
    rig_close(&rig);
}

static void no_wait_still_tells_a_full_pool_from_a_busy_one(void)
{
    struct rig rig = rig_open("limit=8M");
    rig_alloc(&rig, POOL_SIZE);
    CHECK_NULL(mtpool_alloc_with(rig.pool, LARGE, REQUEST(.flags = MTPOOL_NO_WAIT)),
               MTPOOL_LIMIT_EXCEEDED, "limit");
    rig_close(&rig);
}

static void no_grow_waits_for_memory_in_the_pool(void)
{
    struct rig rig = rig_open("min_chunk=2M,growth=0");
    tie_up_the_pool(&rig, false);
    CHECK_EQ(rig_exhaust(&rig, POOL_SIZE, MTPOOL_NO_GROW), POOL_SIZE);
    CHECK_STATUS(mtpool_last_status(), MTPOOL_OUT_OF_MEMORY);
    CHECK_EQ(fake_device_peak_bytes(rig.device), POOL_SIZE);
    rig_close(&rig);
}

static void take_the_pool(void *rig, size_t index)
{
    (void)index;
    rig_alloc(rig, POOL_SIZE);
}

static void a_request_waits_as_long_as_the_work_takes(void)
{
    struct rig rig = rig_open("limit=8M");
    struct queue queue = tie_up_the_pool(&rig, true);
    struct sleeper *waiter = sleeper_start(take_the_pool, &rig);
    CHECK_EVENTUALLY(rig_step_runs(&rig, "flush") || sleeper_is_asleep(waiter));
    sleep_ms(100);
    CHECK(!sleeper_is_asleep(waiter));
    fake_stream_release(queue.native);
    sleeper_join(waiter);
    rig_close(&rig);
}

static void oom_wait_fences_never_synchronizes(void)
{
    struct rig rig = rig_open("limit=8M,oom_wait=fences");
    tie_up_the_pool(&rig, false);
    rig_alloc(&rig, POOL_SIZE);
    CHECK(!mtpool_alloc(rig.pool, LARGE));
    CHECK_EQ(synchronizations(&rig), 0);
    rig_close(&rig);
}

static void releasing_chunks_takes_oom_wait_device(void)
{
    struct rig rig = rig_open("limit=8M,oom_wait=fences,virtual=off,min_chunk=2M,growth=0");
    CHECK_EQ(rig_exhaust(&rig, 2 * MIB, 0), POOL_SIZE);
    CHECK(!mtpool_alloc(rig.pool, POOL_SIZE));
    CHECK_EQ(synchronizations(&rig), 0);
    CHECK_OK(mtpool_configure(rig.pool, "oom_wait=device"));
    rig_alloc(&rig, POOL_SIZE);
    CHECK_EQ(synchronizations(&rig), 1);
    rig_close(&rig);
}

static void only_oom_wait_all_synchronizes_other_devices(void)
{
    struct rig rig = rig_open("limit=8M");
    struct rig other = rig_open(NULL);
    rig_alloc(&other, LARGE);
    rig_alloc(&rig, POOL_SIZE);
    CHECK(!mtpool_alloc(rig.pool, LARGE));
    CHECK_EQ(synchronizations(&other), 0);
    CHECK_OK(mtpool_configure(rig.pool, "oom_wait=all"));
    CHECK(!mtpool_alloc(rig.pool, LARGE));
    CHECK_NE(synchronizations(&other), 0);
    rig_close(&other);
    rig_close(&rig);
}

/* A synchronize would also wait for the device's other streams. */
static void a_request_polls_a_fence_before_it_synchronizes(void)
{
    struct rig rig = rig_open("limit=8M");
    tie_up_the_pool(&rig, false);
    rig_alloc(&rig, LARGE);
    CHECK_EQ(synchronizations(&rig), 0);
    rig_close(&rig);
}

static void a_fence_that_is_not_ready_is_asked_for_again(void)
{
    struct rig rig = rig_open("limit=8M");
    tie_up_the_pool(&rig, false);
    fake_device_inject(rig.device,
                       (struct fake_fault){FAKE_FENCE_RECORD, 0, FAKE_FOREVER, MTPOOL_NOT_READY});
    CHECK_EQ(rig_exhaust(&rig, LARGE, MTPOOL_NO_WAIT), 0);
    CHECK_NE(fake_device_heal(rig.device), 0);
    rig_alloc(&rig, POOL_SIZE);
    rig_close(&rig);
}

static void a_broken_fence_is_neither_finished_work_nor_lack_of_memory(void)
{
    static const enum fake_call calls[] = {FAKE_FENCE_RECORD, FAKE_FENCE_QUERY};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct rig rig = rig_open("limit=8M,oom_wait=fences");
        tie_up_the_pool(&rig, false);
        fake_device_inject(rig.device,
                           (struct fake_fault){calls[i], 0, FAKE_FOREVER, MTPOOL_DRIVER_ERROR});
        CHECK_NULL(mtpool_alloc(rig.pool, LARGE), MTPOOL_DRIVER_ERROR, "");
        fake_device_heal(rig.device);
        CHECK_OK(mtpool_configure(rig.pool, "oom_wait=device"));
        rig_alloc(&rig, POOL_SIZE);
        rig_close(&rig);
    }
}

/* It waits for its stream, and only then joins the deferred frees. */
static void a_request_waits_for_the_block_of_an_ended_graph(void)
{
    struct rig rig = rig_open("limit=8M");
    if (rig.features.device_fence || !rig.features.synchronize)
        CHECK_OK(mtpool_configure(rig.pool, "oom_wait=fences"));
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_OK(mtpool_capture_begin(queue.stream, graph_pool));
    void *block = MUST(mtpool_alloc_async(queue.stream, POOL_SIZE));
    CHECK_OK(mtpool_capture_end(queue.stream));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    fake_stream_launch(queue.native, block, POOL_SIZE);
    CHECK_OK(mtpool_free(rig.pool, block));
    rig_alloc(&rig, POOL_SIZE);
    rig_close(&rig);
}

TAP_MAIN(TAP_VARIANT(a_request_polls_a_fence_before_it_synchronizes, "gpu"),
         ON_DEVICES(a_request_waits_for_the_block_of_an_ended_graph),
         ON_DEVICES(no_wait_answers_not_ready),
         ON_DEVICES(no_wait_still_tells_a_full_pool_from_a_busy_one),
         ON_DEVICES(no_grow_waits_for_memory_in_the_pool),
         ON_DEVICES(a_request_waits_as_long_as_the_work_takes),
         ON_FENCED(oom_wait_fences_never_synchronizes),
         ON_GPUS(releasing_chunks_takes_oom_wait_device),
         ON_GPUS(only_oom_wait_all_synchronizes_other_devices),
         ON_FENCED(a_fence_that_is_not_ready_is_asked_for_again),
         ON_FENCED(a_broken_fence_is_neither_finished_work_nor_lack_of_memory))
