/* What only CUDA has: contexts, special stream handles, device fences, and its messages. */
#include "devices/places.h"
#include "support/threads.h"

#include <cuda.h>

static mtpool *pool;
static mtpool_stream *stream;
static void *native;

static void open_pool(const char *place, const char *options)
{
    pool = MUST(mtpool_create(place, options));
    native = sim_stream_create(0);
    stream = MUST(mtpool_stream_attach(pool, native));
}

static void *launch_on_new_block(size_t size)
{
    void *block = MUST(mtpool_alloc_async(stream, size));
    sim_launch(native, block, size);
    return block;
}

static void a_thread_without_a_context_gets_none(void)
{
    pool = MUST(mtpool_create("cuda:1", NULL));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, MIB))));
    CHECK_EQ(sim_context_references(0), 0);
    CHECK_EQ(sim_context_references(1), 1);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(sim_context_references(1), 0);
    CHECK(sim_current_device() < 0);
    CHECK(!sim_thread_is_disturbed());
}

static void a_context_of_the_callers_own_stays_current(void)
{
    CUcontext own = NULL;
    CUcontext popped = NULL;
    void *foreign = sim_stream_create_foreign(1);
    CHECK_EQ(cuStreamGetCtx(foreign, &own), CUDA_SUCCESS);
    CHECK_EQ(cuCtxPushCurrent(own), CUDA_SUCCESS);
    pool = MUST(mtpool_get("cuda"));
    MUST(mtpool_alloc(pool, MIB));
    CHECK_GE(sim_device_bytes(1), MIB);
    CHECK_NULL(mtpool_stream_attach(pool, foreign), MTPOOL_INVALID_ARGUMENT, "primary context");
    CHECK_EQ(cuCtxPopCurrent(&popped), CUDA_SUCCESS);
    CHECK(popped == own);
}

static void a_context_that_cannot_start_is_reported(void)
{
    sim_fail(SIM_RETAIN, 0, 1, SIM_OUT_OF_MEMORY);
    CHECK_NULL(mtpool_get("cuda:0"), MTPOOL_DRIVER_ERROR, "cuDevicePrimaryCtxRetain");
    MUST(mtpool_get("cuda:0"));
}

static void pinned_memory_starts_no_unused_device(void)
{
    sim_machine()->devices = 3;
    native = sim_stream_create(2);
    pool = MUST(mtpool_create("cuda-pinned", NULL));
    void *block = MUST(mtpool_alloc(pool, MIB));
    sim_launch(native, block, MIB);
    CHECK_OK(mtpool_free_deferred(pool, block));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_pinned_bytes(), 0);
    CHECK_EQ(sim_context_references(0) + sim_context_references(1), 0);
}

/* The simulator ends the case if one thread gets a block that another's stream still uses. */
static void work_on_own_default_stream(void *context, size_t index)
{
    (void)context, (void)index;
    sim_set_device(0);
    mtpool_stream *own = MUST(mtpool_stream_attach(pool, CU_STREAM_PER_THREAD));
    CHECK_NE(own, stream);
    CHECK_EQ(mtpool_stream_attach(pool, CU_STREAM_PER_THREAD), own);
    for (int i = 0; i < 50; i++) {
        void *block = MUST(mtpool_alloc_async(own, 20 * MIB));
        sim_launch(CU_STREAM_PER_THREAD, block, 20 * MIB);
        CHECK_OK(mtpool_free(pool, block));
    }
}

static void each_thread_has_its_own_default_stream(void)
{
    pool = MUST(mtpool_create("cuda", "limit=48M"));
    stream = MUST(mtpool_stream_attach(pool, CU_STREAM_PER_THREAD));
    for (int generation = 0; generation < 3; generation++)
        run_threads(2, work_on_own_default_stream, NULL);
    CHECK_NE(MUST(mtpool_stream_attach(pool, CU_STREAM_LEGACY)), stream);
    stream = MUST(mtpool_stream_attach_unnamed(pool));
    CHECK_NE(MUST(mtpool_stream_attach(pool, NULL)), stream);
}

static void a_capture_holds_up_only_its_own_device(void)
{
    open_pool("cuda:0", NULL);
    mtpool *pools[] = {MUST(mtpool_get("cuda:0")), MUST(mtpool_get("cuda-pinned")),
                       MUST(mtpool_get("cuda:1"))};
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        CHECK_OK(mtpool_free(pools[i], MUST(mtpool_alloc(pools[i], MIB))));
    CHECK_OK(mtpool_capture_begin(stream, MUST(mtpool_graph_pool_create(pool))));
    sim_capture_begin(native);
    CHECK_STATUS(mtpool_trim(pools[0], 0), MTPOOL_NOT_READY);
    CHECK_STATUS(mtpool_trim(pools[1], 0), MTPOOL_NOT_READY);
    CHECK_OK(mtpool_trim(pools[2], 0));
    CHECK_EQ(sim_device_bytes(1), 0);
}

static void deferred_frees_take_a_device_fence(void)
{
    open_pool("cuda", "limit=64M");
    void *unattached = sim_stream_create(0);
    void *block = MUST(mtpool_alloc(pool, 48 * MIB));
    sim_stream_hold(unattached);
    sim_launch(unattached, block, 48 * MIB);
    CHECK_OK(mtpool_free_deferred(pool, block));

    mtpool_request no_wait = {.struct_size = sizeof no_wait, .flags = MTPOOL_NO_WAIT};
    CHECK(!mtpool_alloc_with(pool, 48 * MIB, &no_wait));
    CHECK_STATUS(mtpool_last_status(), MTPOOL_NOT_READY);
    sim_stream_release(unattached);
    MUST(mtpool_alloc_with(pool, 48 * MIB, &no_wait));
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE), 0);
}

static void a_sticky_error_is_explained(void)
{
    open_pool("cuda", NULL);
    sim_lose_devices();
    CHECK_NULL(mtpool_alloc(pool, MIB), MTPOOL_DRIVER_ERROR, "CUDA_ERROR_ILLEGAL_ADDRESS");
    CHECK_CONTAINS(mtpool_last_error(), "earlier kernel");
}

static void ask_for_a_device(void)
{
    CHECK_NULL(mtpool_get("cuda"), MTPOOL_UNAVAILABLE, "fork");
}

static void a_child_of_a_program_that_used_cuda_itself(void)
{
    CHECK_EQ(cuInit(0), CUDA_SUCCESS);
    CHECK_EQ(exit_status_of(ask_for_a_device), 0);
}

static void out_of_memory_blames_the_limit(void)
{
    open_pool("cuda", "limit=64M");
    CHECK_NULL(mtpool_alloc(pool, 65 * MIB), MTPOOL_LIMIT_EXCEEDED, "raise the limit");
    CHECK_CONTAINS(mtpool_last_error(), "cuda:0");
}

static void out_of_memory_blames_another_process(void)
{
    open_pool("cuda", NULL);
    sim_set_foreign_bytes(0, 1000 * MIB);
    CHECK_NULL(mtpool_alloc(pool, 100 * MIB), MTPOOL_OUT_OF_MEMORY, "Another process");
    sim_set_foreign_bytes(0, 0);
    MUST(mtpool_alloc(pool, 100 * MIB));
}

static void out_of_memory_blames_pending_work(void)
{
    open_pool("cuda", "oom_wait=none");
    sim_stream_hold(native);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(900 * MIB)));
    CHECK(!mtpool_alloc(pool, 900 * MIB));
    CHECK_CONTAINS(mtpool_last_error(), "oom_wait");
}

static void out_of_memory_blames_fragmentation(void)
{
    sim_machine()->device_memory = 256 * MIB;
    open_pool("cuda", "reserve=256M");
    void *blocks[16];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = MUST(mtpool_alloc(pool, 16 * MIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_NULL(mtpool_alloc(pool, 64 * MIB), MTPOOL_OUT_OF_MEMORY, "fragment");
}

static void reserved_is_what_the_driver_has_lost(void)
{
    open_pool("cuda:0", NULL);
    const size_t layer[] = {2304 * KIB, 3 * KIB, 2304 * KIB, 3 * KIB, 9 * MIB, 12 * KIB, 9 * MIB};
    for (size_t i = 0; i < 12 * COUNT_OF(layer); i++)
        MUST(mtpool_alloc(pool, layer[i % COUNT_OF(layer)]));
    mtpool_stats stats = STATS_AT_REST(pool);
    CHECK_EQ(stats.reserved, sim_device_bytes(0));
    CHECK_LE(stats.reserved, stats.allocated * 115 / 100);
}

static void a_small_block_keeps_no_large_chunk(void)
{
    open_pool(tap_variant(), NULL);
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 100 * MIB))));
    MUST(mtpool_alloc(pool, 4));
    MUST(mtpool_alloc(pool, MIB));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_LE(stats_of(pool).reserved, 2 * MIB);
}

static void a_small_block_goes_among_the_large_at_the_limit(void)
{
    open_pool("cuda:0", "limit=100M");
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 100 * MIB))));
    MUST(mtpool_alloc(pool, 98 * MIB));
    MUST(mtpool_alloc(pool, MIB));
    MUST(mtpool_alloc(pool, KIB));
}

static char *pinned_bytes;

static void answer_in_pinned_memory(void)
{
    pinned_bytes[0] = (char)(pinned_bytes[3 * MIB] + 1);
}

/* As with cudaHostAlloc, the child neither faults nor takes a copy. */
static void a_forked_child_shares_pinned_memory(void)
{
    pinned_bytes = MUST(mtpool_alloc(MUST(mtpool_create("cuda-pinned", NULL)), 4 * MIB));
    CHECK(sim_can_reach(1, pinned_bytes, 4 * MIB));
    pinned_bytes[3 * MIB] = 7;
    CHECK_EQ(exit_status_of(answer_in_pinned_memory), 0);
    CHECK_EQ(pinned_bytes[0], 8);
}

static void the_driver_allocates_what_it_cannot_register(void)
{
    sim_machine()->registers_host_memory = false;
    open_pool("cuda-pinned", NULL);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(4 * MIB)));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_pinned_bytes(), 0);
}

static void a_pinned_pool_grows_in_short_steps(void)
{
    open_pool("cuda-pinned", NULL);
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 800 * MIB))));
    MUST(mtpool_alloc(pool, 800 * MIB));
    MUST(mtpool_alloc(pool, 2 * MIB));
    CHECK_LE(sim_pinned_bytes(), 1000 * MIB);
}

TAP_MAIN(TAP_CASE(reserved_is_what_the_driver_has_lost),
         TAP_VARIANT(a_small_block_keeps_no_large_chunk, "cuda:0"),
         TAP_VARIANT(a_small_block_keeps_no_large_chunk, "cuda-pinned"),
         TAP_CASE(a_small_block_goes_among_the_large_at_the_limit),
         TAP_CASE(a_forked_child_shares_pinned_memory),
         TAP_CASE(the_driver_allocates_what_it_cannot_register),
         TAP_CASE(a_pinned_pool_grows_in_short_steps),
         TAP_CASE(a_thread_without_a_context_gets_none),
         TAP_CASE(a_context_of_the_callers_own_stays_current),
         TAP_CASE(a_context_that_cannot_start_is_reported),
         TAP_CASE(pinned_memory_starts_no_unused_device),
         TAP_CASE(each_thread_has_its_own_default_stream),
         TAP_CASE(a_capture_holds_up_only_its_own_device),
         TAP_CASE(deferred_frees_take_a_device_fence), TAP_CASE(a_sticky_error_is_explained),
         TAP_CASE(a_child_of_a_program_that_used_cuda_itself),
         TAP_CASE(out_of_memory_blames_the_limit), TAP_CASE(out_of_memory_blames_another_process),
         TAP_CASE(out_of_memory_blames_pending_work), TAP_CASE(out_of_memory_blames_fragmentation))
