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

static void use_and_leave(void *pool, size_t is_held)
{
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, NULL));
    sim_set_device(0);
    if (is_held)
        sim_stream_hold(PER_THREAD_STREAM);
    void *block = MUST(mtpool_alloc_async(stream, 8 * MIB));
    CHECK(!sim_is_busy(block, 8 * MIB));
    if (is_held)
        sim_launch(PER_THREAD_STREAM, block, 8 * MIB);
    CHECK_OK(mtpool_free_async(stream, block));
    CHECK_OK(mtpool_stream_detach(stream));
}

static void leave_work_behind(void *pool, size_t index)
{
    (void)index;
    use_and_leave(pool, true);
}

/* A synchronize would never return here. */
static void a_thread_takes_over_the_kept_blocks_of_one_that_has_finished(void)
{
    mtpool *pool = MUST(mtpool_create("cuda:0", "cross_stream_reuse=off,virtual=on"));
    run_threads(1, leave_work_behind, pool);
    for (int i = 0; i < 100; i++)
        run_threads(1, use_and_leave, pool);
    CHECK_LE(stats_of(pool).peak_reserved, 64 * MIB);
}

TAP_MAIN(TAP_CASE(null_is_another_stream_on_each_thread),
         TAP_CASE(a_thread_takes_over_the_kept_blocks_of_one_that_has_finished))
