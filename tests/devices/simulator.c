/* The simulated driver notices the mistakes that other tests rely on it to find. */
#include "devices/places.h"

#include <cuda.h>

#define CHECK_MISUSE(body) CHECK_EQ(exit_status_of(body), SIM_EXIT_MISUSE)

static CUdeviceptr memory;
static void *stream;

static void launch_first(void)
{
    sim_set_device(0);
    CHECK_EQ(cuMemAlloc(&memory, MIB), CUDA_SUCCESS);
    stream = sim_stream_create(0);
    sim_launch(stream, (void *)memory, MIB);
}

static void reuse_on_another_stream(void)
{
    launch_first();
    sim_launch(sim_stream_create(0), (char *)memory + MIB - 1, 1);
}

static void reuse_under_the_same_handle(void)
{
    launch_first();
    sim_stream_destroy(stream);
    CHECK(sim_stream_create(0) == stream);
    sim_launch(stream, (void *)memory, 1);
}

static void reuse_in_order(void)
{
    launch_first();
    void *middle = sim_stream_create(0);
    void *last = sim_stream_create(1);
    sim_stream_wait(middle, stream);
    sim_stream_wait(last, middle);
    sim_launch(last, (void *)memory, MIB);
}

static void early_reuse_is_noticed(void)
{
    CHECK_MISUSE(reuse_on_another_stream);
    CHECK_MISUSE(reuse_under_the_same_handle);
    CHECK_EQ(exit_status_of(reuse_in_order), 0);
}

static void free_under_work(void)
{
    launch_first();
    cuMemFree(memory);
}

static void free_under_a_graph(void)
{
    launch_first();
    sim_stream_release(stream);
    sim_capture_begin(stream);
    sim_launch(stream, (void *)memory, 1);
    sim_capture_end(stream);
    cuMemFree(memory);
}

static void early_release_is_noticed(void)
{
    CHECK_MISUSE(free_under_work);
    CHECK_MISUSE(free_under_a_graph);
}

static void allocate_in_a_capture(void)
{
    launch_first();
    sim_capture_begin(stream);
    cuMemAlloc(&memory, MIB);
}

static void synchronize_in_a_capture(void)
{
    launch_first();
    sim_capture_begin(stream);
    cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    cuCtxSynchronize();
}

static void query_a_captured_event(void)
{
    CUevent event;
    launch_first();
    CHECK_EQ(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
    sim_capture_begin(stream);
    cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    CHECK_EQ(cuEventRecord(event, stream), CUDA_SUCCESS);
    cuEventQuery(event);
}

static void locate_a_capturing_stream(void)
{
    launch_first();
    sim_capture_begin(stream);
    cuStreamGetCtx(stream, &(CUcontext){NULL});
}

static void ruined_captures_are_noticed(void)
{
    CHECK_MISUSE(allocate_in_a_capture);
    CHECK_MISUSE(synchronize_in_a_capture);
    CHECK_MISUSE(query_a_captured_event);
    CHECK_MISUSE(locate_a_capturing_stream);
}

static void allocate_without_a_context(void)
{
    CHECK_EQ(cuInit(0), CUDA_SUCCESS);
    cuMemAlloc(&memory, MIB);
}

static void use_a_dead_stream(void)
{
    launch_first();
    sim_stream_destroy(stream);
    cuStreamGetCtx(stream, &(CUcontext){NULL});
}

static void bad_handles_are_noticed(void)
{
    CHECK_MISUSE(allocate_without_a_context);
    CHECK_MISUSE(use_a_dead_stream);
}

TAP_MAIN(TAP_CASE(early_reuse_is_noticed), TAP_CASE(early_release_is_noticed),
         TAP_CASE(ruined_captures_are_noticed), TAP_CASE(bad_handles_are_noticed))
