/* What small blocks cost in events when they move between streams, on a device that lags and whose
 * events take a moment. */
#include "devices/places.h"
#include "support/random.h"
#include "support/threads.h"

enum {
    FREES = 8000,
    FREES_PER_FENCE = 16
};

enum handover {
    FREE_ON_CONSUMER,
    RECORD_USE,
    FREE_DEFERRED,
    HANDOVERS
};

struct flow {
    mtpool *pool;
    enum handover handover;
    size_t least;
    size_t most;
};

static void hand_over_blocks(void *context, size_t index)
{
    const struct flow *flow = context;
    uint64_t random = random_seed(index);
    void *writer = sim_stream_create(0);
    void *reader = sim_stream_create(0);
    mtpool_stream *producer = MUST(mtpool_stream_attach(flow->pool, writer));
    mtpool_stream *consumer = MUST(mtpool_stream_attach(flow->pool, reader));
    for (int i = 0; i < FREES; i++) {
        size_t size = random_size(&random, flow->least, flow->most);
        void *block = MUST(mtpool_alloc_async(producer, size));
        sim_launch(writer, block, size);
        sim_stream_wait(reader, writer);
        sim_launch(reader, block, size);
        if (flow->handover == FREE_ON_CONSUMER) {
            CHECK_OK(mtpool_free_async(consumer, block));
        } else if (flow->handover == RECORD_USE) {
            CHECK_OK(mtpool_record_use(consumer, block));
            CHECK_OK(mtpool_free(flow->pool, block));
        } else {
            CHECK_OK(mtpool_free_deferred(flow->pool, block));
        }
    }
}

static void count_fences(const char *place, const char *options, size_t threads)
{
    static const char *const names[] = {"free_async", "record_use", "free_deferred"};
    static const size_t sizes[][2] = {{256, 256}, {32 * KIB, 32 * KIB}, {256, 32 * KIB}};
    sim_machine()->event_latency = 2;
    for (size_t i = 0; i < HANDOVERS * COUNT_OF(sizes); i++) {
        struct flow flow = {MUST(mtpool_create(place, options)), (enum handover)(i % HANDOVERS),
                            sizes[i / HANDOVERS][0], sizes[i / HANDOVERS][1]};
        size_t before = sim_calls(SIM_EVENT_RECORD);
        run_threads(threads, hand_over_blocks, &flow);
        size_t fences = sim_calls(SIM_EVENT_RECORD) - before;
        mtpool_stats stats = STATS_AT_REST(flow.pool);
        printf("# %s, %zu to %zu bytes: %zu fences for %zu frees; %zu KiB held\n",
               names[flow.handover], flow.least, flow.most, fences, threads * FREES,
               stats.peak_reserved / KIB);
        CHECK_LE(fences, threads * FREES / FREES_PER_FENCE);
        CHECK_EQ(stats.synchronizations, 0);
        /* A thread that is preempted while it polls holds that stream's blocks back. */
        if (threads == 1)
            CHECK_LE(stats.peak_reserved, 32 * MIB);
        CHECK_OK(mtpool_destroy(flow.pool));
    }
}

static void on_one_thread(void)
{
    count_fences("cuda", NULL, 1);
}

static void on_four_threads(void)
{
    count_fences("cuda", NULL, 4);
}

static void on_virtual_memory(void)
{
    count_fences("cuda", "virtual=on", 1);
}

static void on_pinned_memory(void)
{
    count_fences("cuda-pinned", NULL, 1);
}

static void without_thread_caches(void)
{
    count_fences("cuda", "cache=0", 1);
}

TAP_MAIN(TAP_CASE(on_one_thread), TAP_CASE(on_four_threads), TAP_CASE(on_virtual_memory),
         TAP_CASE(on_pinned_memory), TAP_CASE(without_thread_caches))
