/* A program that is compiled as by `nvcc --default-stream per-thread`. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include "devices/places.h"
#include "support/threads.h"

#define PER_THREAD_STREAM ((void *)2)

static void use_the_null_stream(void *pool, size_t index)
{
    (void)index;
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, NULL));
    sim_set_device(0);
    sim_stream_hold(PER_THREAD_STREAM);
    void *block = MUST(mtpool_alloc_async(stream, 8 * MIB));
    CHECK(!sim_is_busy(block, 8 * MIB));
    sim_launch(PER_THREAD_STREAM, block, 8 * MIB);
    CHECK_OK(mtpool_free_async(stream, block));
}

static void null_is_another_stream_on_each_thread(void)
{
    mtpool *pool = MUST(mtpool_create("cuda:0", NULL));
    run_threads(1, use_the_null_stream, pool);
    run_threads(1, use_the_null_stream, pool);
}

TAP_MAIN(TAP_CASE(null_is_another_stream_on_each_thread))
