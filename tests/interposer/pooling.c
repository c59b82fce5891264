/* What only the simulated driver can show: the calls that reach it, the memory that it holds, and
 * work that never ends. These run with the drop-in preloaded. */
#include "interposer/program.h"
#include "sim/sim.h"
#include "support/random.h"
#include "support/threads.h"

#include <mtpool/mtpool.h>
#include <stdatomic.h>
#include <string.h>

static CUcontext start_on_large_device(void)
{
    CHECK(is_preloaded());
    sim_machine()->device_memory = (size_t)80 << 30;
    return start_program();
}

static size_t allocations_and_frees(void)
{
    return sim_calls(SIM_ALLOC) + sim_calls(SIM_FREE);
}

/* What the driver would hold for the blocks that the calls below have made. */
static size_t demand;
static size_t peak_demand;

static size_t rounded(size_t size)
{
    return size > MIB ? (size + 2 * MIB - 1) / (2 * MIB) * (2 * MIB) : size;
}

static CUdeviceptr counted_alloc(size_t size)
{
    demand += rounded(size);
    peak_demand = demand > peak_demand ? demand : peak_demand;
    return must_alloc(size);
}

static void counted_free(CUdeviceptr block, size_t size)
{
    demand -= rounded(size);
    MUST_CALL(cuMemFree, block);
}

static void check_peak(void)
{
    CHECK_LE(sim_peak_device_bytes(0),
             peak_demand + (peak_demand > 320 * MIB ? peak_demand / 10 : 32 * MIB));
}

static void repeated_requests_stay_out_of_the_driver(void)
{
    start_on_large_device();
    size_t after_first_round = 0;
    for (int round = 0; round < 20; round++) {
        CUdeviceptr blocks[] = {must_alloc(100), must_alloc(MIB), must_alloc(100 * MIB)};
        MUST_CALL(cuMemFreeHost, must_alloc_pinned(100));
        MUST_CALL(cuMemFreeHost, must_alloc_pinned(3 * MIB));
        for (size_t i = 0; i < 3; i++)
            MUST_CALL(cuMemFree, blocks[i]);
        if (round == 0)
            after_first_round = allocations_and_frees();
    }
    CHECK_EQ(allocations_and_frees(), after_first_round);
    CHECK(!sim_thread_is_disturbed());
}

/* The allocations of bench/gpu/thrust.cu: four vectors, and scratch space for each algorithm. */
static void serve_request(size_t items)
{
    const size_t scratch[] = {8 * items + items / 4, items / 100 + 4000, 5000, 5000};
    CUdeviceptr vectors[4];
    for (size_t i = 0; i < 4; i++)
        vectors[i] = counted_alloc(4 * items);
    for (size_t i = 0; i < 4; i++)
        counted_free(counted_alloc(scratch[i]), scratch[i]);
    for (size_t i = 0; i < 4; i++)
        counted_free(vectors[i], 4 * items);
}

static void requests_of_one_size_settle_within_a_tenth(void)
{
    start_on_large_device();
    serve_request(16000000);
    size_t after_warm_up = allocations_and_frees();
    for (size_t request = 0; request < 20; request++)
        serve_request(16000000);
    CHECK_EQ(allocations_and_frees(), after_warm_up);
    check_peak();
}

/* They settle only if an allocation of every size fits in the slack, or under a limit. */
static void requests_of_varying_size_settle(void)
{
    bool has_limit = strcmp(tap_variant(), "16000000") == 0;
    if (has_limit)
        setenv("MTPOOL_CUDA", "limit=8G", 1);
    start_on_large_device();
    size_t items = strtoul(tap_variant(), NULL, 10);
    size_t after_warm_up = 0;
    for (size_t request = 0; request < 170; request++) {
        if (request == 34)
            after_warm_up = allocations_and_frees();
        serve_request(items + items / 64 * (request % 17));
    }
    CHECK_EQ(allocations_and_frees(), after_warm_up);
    if (!has_limit)
        check_peak();
}

static void requests_of_varying_size_stay_within_a_tenth(void)
{
    start_on_large_device();
    for (size_t request = 0; request < 51; request++)
        serve_request(16000000 + 250000 * (request % 17));
    check_peak();
}

static void sizes_of_an_earlier_phase_make_way_for_new_ones(void)
{
    start_on_large_device();
    CUdeviceptr blocks[100];
    for (size_t i = 0; i < 100; i++)
        blocks[i] = must_alloc(10 * MIB);
    for (size_t i = 0; i < 100; i++)
        MUST_CALL(cuMemFree, blocks[i]);
    for (int round = 0; round < 10; round++)
        for (size_t size = 100 * MIB; size <= 300 * MIB; size += 100 * MIB)
            MUST_CALL(cuMemFree, must_alloc(size));
    CHECK_EQ(sim_calls(SIM_ALLOC), 103);
}

static void a_growing_buffer_leaves_no_trail(void)
{
    start_on_large_device();
    for (size_t size = MIB; size < 2000 * MIB; size += size / 8)
        counted_free(counted_alloc(size), size);
    check_peak();
}

static void stream_ordered_frees_do_not_pile_up(void)
{
    start_on_large_device();
    CUstream stream = new_stream();
    for (int round = 0; round < 100; round++) {
        CUdeviceptr block = must_alloc(100 * MIB);
        sim_launch(stream, (void *)block, 100 * MIB);
        MUST_CALL(cuMemFreeAsync, block, stream);
    }
    CHECK_LE(sim_peak_device_bytes(0), 110 * MIB);
}

/* As with a kernel that runs until the host tells it to stop. A wait would never end. */
static void only_a_synchronous_free_waits_for_the_device(void)
{
    start_on_large_device();
    MUST_CALL(cuMemFree, must_alloc(100 * MIB));
    MUST_CALL(cuMemFreeHost, must_alloc_pinned(20 * MIB));
    CUdeviceptr block = must_alloc(700);
    CUstream stream = new_stream();
    sim_stream_hold(stream);
    sim_launch(stream, (void *)block, 700);
    MUST_CALL(cuMemFreeAsync, must_alloc(200 * MIB), stream);
    must_alloc(300 * MIB);
    must_alloc_pinned(40 * MIB);
    free_bytes();
    CHECK(sim_is_busy((void *)block, 700));
    sim_stream_release(stream);
}

static void idle_memory_goes_back_once_the_device_is_idle(void)
{
    start_on_large_device();
    CUdeviceptr block = must_alloc(700);
    MUST_CALL(cuMemFree, must_alloc(1000 * MIB));
    CUstream stream = new_stream();
    sim_stream_hold(stream);
    sim_launch(stream, (void *)block, 700);
    must_alloc(200 * MIB);
    CHECK_GE(sim_device_bytes(0), 1200 * MIB);
    sim_stream_release(stream);
    MUST_CALL(cuStreamSynchronize, stream);
    if (strcmp(tap_variant(), "free") == 0)
        MUST_CALL(cuMemFree, block);
    else
        must_alloc(2 * MIB);
    CHECK_LE(sim_device_bytes(0), 203 * MIB);
}

static void a_free_does_not_wait_for_an_unrelated_device(void)
{
    CUcontext first = start_on_large_device();
    use_device(1);
    CUdeviceptr block = must_alloc(700);
    CUstream stream = new_stream();
    sim_stream_hold(stream);
    sim_launch(stream, (void *)block, 700);
    MUST_CALL(cuCtxSetCurrent, first);
    MUST_CALL(cuMemFree, must_alloc(700));
    CHECK(sim_is_busy((void *)block, 700));
    CHECK_EQ(sim_context_references(1), 1);
    sim_stream_release(stream);
}

static void pooling_resumes_however_a_capture_ends(void)
{
    start_on_large_device();
    __typeof__(cuStreamBeginCapture) *begin = driver.cuStreamBeginCapture;
    CUstream stream = new_stream();
    if (strcmp(tap_variant(), "per-thread") == 0) {
        MUST_CALL(get_proc_address, "cuStreamBeginCapture", (void **)&begin, 10010, 2, NULL);
        stream = NULL;
    }
    CUdeviceptr block = must_alloc(4 * MIB);
    bool is_ruined = strcmp(tap_variant(), "ruined") == 0;
    CHECK_EQ(begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    CHECK_NE(begin(stream, CU_STREAM_CAPTURE_MODE_RELAXED), CUDA_SUCCESS);
    CHECK_EQ(driver.cuMemFreeAsync(block, stream ? stream : CU_STREAM_PER_THREAD),
             CUDA_ERROR_INVALID_VALUE);
    MUST_CALL(cuMemFree, block);
    if (is_ruined)
        CHECK_NE(driver.cuStreamSynchronize(stream), CUDA_SUCCESS);
    CUgraph graph;
    CHECK_EQ(driver.cuStreamEndCapture(stream ? stream : CU_STREAM_PER_THREAD, &graph),
             is_ruined ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);

    MUST_CALL(cuMemFree, must_alloc(4 * MIB));
    size_t calls = allocations_and_frees();
    MUST_CALL(cuMemFree, must_alloc(4 * MIB));
    CHECK_EQ(allocations_and_frees(), calls);
}

static void a_crash_is_reported_by_the_free(void)
{
    start_on_large_device();
    CUdeviceptr block = must_alloc(700);
    sim_lose_devices();
    CHECK_EQ(driver.cuMemFree(block), CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK_EQ(driver.cuMemAlloc(&block, 100 * MIB), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void an_old_driver_gets_no_new_calls(void)
{
    sim_machine()->driver_version = 12000;
    start_program();
    for (size_t size = MIB; size < 2000 * MIB / 4; size += size / 8)
        counted_free(counted_alloc(size), size);
    /* Such a driver cannot tell whether the device is idle, so only the frees have trimmed. */
    CHECK_LE(sim_device_bytes(0), peak_demand + peak_demand / 10);
}

static void a_green_context_is_left_to_the_driver(void)
{
    start_on_large_device();
    CUdeviceptr pooled = must_alloc(700);
    sim_set_green_context(0);
    size_t before = sim_device_bytes(0);
    MUST_CALL(cuMemFree, must_alloc(4 * MIB));
    CHECK_EQ(sim_device_bytes(0), before);
    sim_launch(NULL, (void *)pooled, 700);
    MUST_CALL(cuMemFree, pooled);
    CHECK(!sim_is_busy((void *)pooled, 700));
}

static void a_pool_of_the_programs_own_gets_the_drivers_memory(void)
{
    CHECK(is_preloaded());
    start_program();
    CUdeviceptr blocks[200];
    for (size_t i = 0; i < 200; i++)
        blocks[i] = must_alloc(4 * MIB);
    for (size_t i = 0; i < 200; i++)
        MUST_CALL(cuMemFree, blocks[i]);
    mtpool *pool = mtpool_create("cuda:0", NULL);
    void *large = mtpool_alloc(pool, 600 * MIB);
    void *small = mtpool_alloc(pool, 700);
    CHECK(large && small && mtpool_owner(large) == pool && mtpool_owner(small) == pool);
    CHECK_EQ(mtpool_destroy(pool), MTPOOL_OK);
    CHECK_EQ(sim_device_bytes(0), 0);
}

static void use_or_recreate(void *context, size_t index)
{
    MUST_CALL(cuCtxSetCurrent, context);
    for (int round = 0; round < 300; round++) {
        CUdeviceptr none;
        size_t pitch;
        CUcontext created = NULL;
        if (index == 0)
            MUST_CALL(create_context, &created, 0, 0);
        else if (index == 1)
            use_device(1);
        MUST_CALL(cuMemFree, must_alloc(4 * MIB));
        MUST_CALL(cuMemFreeHost, must_alloc_pinned(700));
        if (index == 0)
            MUST_CALL(cuCtxDestroy, created);
        else if (index == 1)
            MUST_CALL(cuDevicePrimaryCtxRelease, 1);
        else
            CHECK_EQ(driver.cuMemAllocPitch(&none, &pitch, MIB, MIB, 4), CUDA_ERROR_OUT_OF_MEMORY);
    }
}

/* The last two threads wait for every context, and trim every pool. */
static void contexts_end_while_other_threads_visit_them(void)
{
    run_threads(4, use_or_recreate, start_on_large_device());
    CHECK_EQ(sim_device_bytes(1), 0);
}

static CUdeviceptr workspaces[2];

static void free_workspaces(void)
{
    MUST_CALL(cuMemFree, workspaces[0]);
    MUST_CALL(cuMemFree, workspaces[1]);
    use_device(0);
    MUST_CALL(cuDevicePrimaryCtxRelease, 0);
    free_bytes();
}

static void libraries_may_free_during_a_reset(void)
{
    start_on_large_device();
    for (int round = 0; round < 2; round++) {
        workspaces[0] = must_alloc(700);
        workspaces[1] = must_alloc(1000 * MIB);
        sim_during_next_reset(free_workspaces, NULL);
        MUST_CALL(cuDevicePrimaryCtxReset, 0);
        use_device(0);
        CUdeviceptr rows;
        size_t pitch;
        MUST_CALL(cuMemAllocPitch, &rows, &pitch, MIB, 1000, 4);
        MUST_CALL(cuMemFree, rows);
        CHECK_EQ(sim_device_bytes(0), 0);
    }
}

static atomic_bool reset_has_freed;

static void allocate_during_reset(void *context, size_t index)
{
    (void)index;
    MUST_CALL(cuCtxSetCurrent, context);
    MUST_CALL(cuMemFree, must_alloc(700));
    CHECK_EVENTUALLY(reset_has_freed);
    workspaces[1] = must_alloc(100 * MIB);
}

static void let_other_thread_allocate(void)
{
    reset_has_freed = true;
    CHECK_EVENTUALLY(sim_device_bytes(1) >= 100 * MIB);
    sleep_ms(20);
}

static void addresses_of_an_ending_context_may_pass_to_another(void)
{
    CUcontext first = start_on_large_device();
    struct sleeper *other = sleeper_start(allocate_during_reset, use_device(1));
    CHECK_EVENTUALLY(sim_device_bytes(1) > 0);
    MUST_CALL(cuCtxSetCurrent, first);
    workspaces[0] = must_alloc(100 * MIB);
    sim_during_next_reset(NULL, let_other_thread_allocate);
    MUST_CALL(cuDevicePrimaryCtxReset, 0);
    sleeper_await(other);
    sleeper_join(other);
    if (workspaces[0] != workspaces[1])
        tap_skip("the kernel has given the simulator other addresses");

    use_device(1);
    size_t calls = allocations_and_frees();
    MUST_CALL(cuMemFree, workspaces[1]);
    CHECK_EQ(must_alloc(100 * MIB), workspaces[1]);
    CHECK_EQ(allocations_and_frees(), calls);
}

static CUdeviceptr freed_at_exit;

static void free_after_the_driver(void)
{
    CHECK_EQ(driver.cuMemFree(freed_at_exit), CUDA_ERROR_DEINITIALIZED);
}

static void free_before_the_driver(void)
{
    MUST_CALL(cuMemFree, must_alloc(700));
}

static void exit_handlers_may_free(void)
{
    atexit(free_after_the_driver);
    start_on_large_device();
    atexit(free_before_the_driver);
    freed_at_exit = must_alloc(700);
}

TAP_MAIN(TAP_CASE(repeated_requests_stay_out_of_the_driver),
         TAP_VARIANT(requests_of_varying_size_settle, "10000"),
         TAP_VARIANT(requests_of_varying_size_settle, "1000000"),
         TAP_VARIANT(requests_of_varying_size_settle, "16000000"),
         TAP_CASE(requests_of_one_size_settle_within_a_tenth),
         TAP_CASE(requests_of_varying_size_stay_within_a_tenth),
         TAP_CASE(sizes_of_an_earlier_phase_make_way_for_new_ones),
         TAP_CASE(a_growing_buffer_leaves_no_trail), TAP_CASE(stream_ordered_frees_do_not_pile_up),
         TAP_CASE(only_a_synchronous_free_waits_for_the_device),
         TAP_VARIANT(idle_memory_goes_back_once_the_device_is_idle, "free"),
         TAP_VARIANT(idle_memory_goes_back_once_the_device_is_idle, "alloc"),
         TAP_CASE(a_free_does_not_wait_for_an_unrelated_device),
         TAP_VARIANT(pooling_resumes_however_a_capture_ends, "well"),
         TAP_VARIANT(pooling_resumes_however_a_capture_ends, "ruined"),
         TAP_VARIANT(pooling_resumes_however_a_capture_ends, "per-thread"),
         TAP_CASE(a_crash_is_reported_by_the_free), TAP_CASE(an_old_driver_gets_no_new_calls),
         TAP_CASE(a_green_context_is_left_to_the_driver),
         TAP_CASE(a_pool_of_the_programs_own_gets_the_drivers_memory),
         TAP_CASE(contexts_end_while_other_threads_visit_them),
         TAP_CASE(libraries_may_free_during_a_reset),
         TAP_CASE(addresses_of_an_ending_context_may_pass_to_another),
         TAP_CASE(exit_handlers_may_free))
