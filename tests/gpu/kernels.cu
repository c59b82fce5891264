/* Real kernels on a real device. Each block is filled, left alone for a while and then verified on
 * the device, so a block that is reused early shows up as wrong words. */
#include "support/checks.h"
#include "support/random.h"
#include "support/threads.h"

#include <cuda_runtime.h>

#include <cstdlib>
#include <vector>

#define CHECK_CUDA(call) check_cuda(__LINE__, #call, call)

static void check_cuda(int line, const char *call, cudaError_t error)
{
    if (error != cudaSuccess)
        tap_fail(__FILE__, line, "%s: %s: %s", call, cudaGetErrorName(error),
                 cudaGetErrorString(error));
}

constexpr unsigned GRID = 32;
constexpr unsigned BLOCK = 256;
constexpr long long DAWDLE_CYCLES = 200000;

__device__ unsigned wrong_words;
__device__ unsigned verifications;

__global__ void fill(unsigned *words, size_t count, unsigned tag)
{
    for (size_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += GRID * BLOCK)
        words[i] = tag + static_cast<unsigned>(i);
}

__global__ void verify_late(const unsigned *words, size_t count, unsigned tag)
{
    for (long long start = clock64(); clock64() - start < DAWDLE_CYCLES;) {
    }
    for (size_t i = blockIdx.x * BLOCK + threadIdx.x; i < count; i += GRID * BLOCK)
        if (words[i] != tag + static_cast<unsigned>(i))
            atomicAdd(&wrong_words, 1);
    if (blockIdx.x == 0 && threadIdx.x == 0)
        atomicAdd(&verifications, 1);
}

struct Queue {
    cudaStream_t native;
    mtpool_stream *stream;

    explicit Queue(mtpool *pool)
    {
        CHECK_CUDA(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking));
        stream = MUST(mtpool_stream_attach(pool, native));
    }

    Queue(const Queue &) = delete;

    ~Queue()
    {
        CHECK_OK(mtpool_stream_detach(stream));
        CHECK_CUDA(cudaStreamDestroy(native));
    }

    void *filled_block(size_t size, unsigned tag) const
    {
        void *block = MUST(mtpool_alloc_async(stream, size));
        fill<<<GRID, BLOCK, 0, native>>>(static_cast<unsigned *>(block), size / 4, tag);
        CHECK_CUDA(cudaGetLastError());
        return block;
    }

    void verify(const void *block, size_t size, unsigned tag) const
    {
        verify_late<<<GRID, BLOCK, 0, native>>>(static_cast<const unsigned *>(block), size / 4,
                                                tag);
        CHECK_CUDA(cudaGetLastError());
    }

    void follow(const Queue &other) const
    {
        cudaEvent_t event;
        CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        CHECK_CUDA(cudaEventRecord(event, other.native));
        CHECK_CUDA(cudaStreamWaitEvent(native, event, 0));
        CHECK_CUDA(cudaEventDestroy(event));
    }
};

/* A broken driver is as unavailable as a missing one, so only the caller knows which to expect. */
static bool may_skip()
{
    const char *setting = std::getenv("GPU_OPTIONAL");
    return setting && *setting;
}

static mtpool *open_pool(const char *place, const char *options)
{
    mtpool *pool = mtpool_create(place, options);
    if (!pool && mtpool_last_status() == MTPOOL_UNAVAILABLE && may_skip())
        tap_skip(mtpool_last_error());
    return MUST(pool);
}

static void check_verified(size_t expected)
{
    unsigned wrong = 0;
    unsigned count = 0;
    CHECK_CUDA(cudaDeviceSynchronize());
    CHECK_CUDA(cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
    CHECK_CUDA(cudaMemcpyFromSymbol(&count, verifications, sizeof count));
    CHECK_EQ(wrong, 0);
    CHECK_EQ(count, expected);
}

constexpr size_t THREADS = 8;
constexpr size_t QUEUE_LIVES = 10;
constexpr size_t BLOCKS_PER_LIFE = 100;

static void hand_over_and_free(mtpool *pool, const Queue &writer, const Queue &reader,
                               uint64_t *random)
{
    size_t size = random_size(random, 256, 4 * MIB);
    auto tag = static_cast<unsigned>(random_next(random));
    void *block = writer.filled_block(size, tag);
    reader.follow(writer);
    reader.verify(block, size, tag);
    switch (random_below(random, 7)) {
    case 0:
        CHECK_CUDA(cudaStreamSynchronize(reader.native));
        CHECK_OK(mtpool_free_idle(pool, block));
        break;
    case 1:
    case 2:
        CHECK_OK(mtpool_free_deferred(pool, block));
        break;
    case 3:
    case 4:
        CHECK_OK(mtpool_record_use(reader.stream, block));
        CHECK_OK(mtpool_free(pool, block));
        break;
    default:
        CHECK_OK(mtpool_free_async(reader.stream, block));
    }
}

static void exchange_blocks(void *context, size_t index)
{
    auto *pool = static_cast<mtpool *>(context);
    uint64_t random = random_seed(index);
    for (size_t life = 0; life < QUEUE_LIVES; life++) {
        Queue queues[] = {Queue(pool), Queue(pool)};
        for (size_t i = 0; i < BLOCKS_PER_LIFE; i++)
            hand_over_and_free(pool, queues[random_below(&random, 2)],
                               queues[random_below(&random, 2)], &random);
        if (index == 0)
            CHECK_OK(mtpool_trim(pool, 0));
    }
}

static void run_exchange(const char *place, const char *options)
{
    mtpool *pool = open_pool(place, options);
    run_threads(THREADS, exchange_blocks, pool);
    check_verified(THREADS * QUEUE_LIVES * BLOCKS_PER_LIFE);
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(STATS_AT_REST(pool).reserved, 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void threads_and_streams()
{
    run_exchange("cuda", "limit=256M");
}

static void threads_and_streams_on_virtual_memory()
{
    run_exchange("cuda", "virtual=on,limit=256M");
}

static void threads_and_streams_on_pinned_memory()
{
    run_exchange("cuda-pinned", "limit=256M");
}

static void a_graph_keeps_its_blocks()
{
    constexpr size_t SIZE = 32 * MIB;
    constexpr unsigned REPLAYS = 20;
    mtpool *pool = open_pool("cuda", nullptr);
    Queue captured(pool);
    Queue other(pool);
    /* The first launch of a kernel loads it, which is better done outside a capture. */
    captured.verify(captured.filled_block(KIB, 0), KIB, 0);

    cudaGraph_t graph;
    cudaGraphExec_t replay;
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
    CHECK_OK(mtpool_capture_begin(captured.stream, graph_pool));
    CHECK_CUDA(cudaStreamBeginCapture(captured.native, cudaStreamCaptureModeGlobal));
    void *scratch = captured.filled_block(SIZE, 0);
    captured.verify(scratch, SIZE, 0);
    CHECK_OK(mtpool_free(pool, scratch));
    CHECK_CUDA(cudaStreamEndCapture(captured.native, &graph));
    CHECK_OK(mtpool_capture_end(captured.stream));
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));

    for (unsigned tag = 1; tag <= REPLAYS; tag++) {
        CHECK_CUDA(cudaGraphLaunch(replay, captured.native));
        void *block = other.filled_block(SIZE, tag);
        CHECK(block != scratch);
        other.verify(block, SIZE, tag);
        CHECK_OK(mtpool_free(pool, block));
        CHECK_OK(mtpool_trim(pool, 0));
    }
    check_verified(1 + 2 * REPLAYS);
    CHECK_CUDA(cudaGraphExecDestroy(replay));
    CHECK_CUDA(cudaGraphDestroy(graph));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
}

/* The driver rounds each block up to its pages, and keeps some of what it calls free to itself. */
static size_t blocks_that_fit(size_t available, size_t size)
{
    constexpr size_t PAGE = 2 * MIB;
    constexpr size_t LEFT_FREE = 256 * MIB;
    CHECK_GE(available, 4 * LEFT_FREE);
    return (available - LEFT_FREE) / ((size + PAGE - 1) / PAGE * PAGE);
}

/* It fills the whole device, so run it where nothing else needs that. */
static void run_out_and_recover(const char *options)
{
    mtpool *pool = open_pool("cuda", options);
    Queue first(pool);
    Queue second(pool);
    first.verify(first.filled_block(KIB, 0), KIB, 0);

    size_t available;
    size_t total;
    CHECK_CUDA(cudaMemGetInfo(&available, &total));
    size_t size = available / 16;
    std::vector<void *> blocks;
    while (void *block = mtpool_alloc_async(first.stream, size)) {
        blocks.push_back(block);
        CHECK_LE(blocks.size(), total / size);
    }
    CHECK_STATUS(mtpool_last_status(), MTPOOL_OUT_OF_MEMORY);
    CHECK_GE(blocks.size(), blocks_that_fit(available, size));

    for (void *block : blocks) {
        fill<<<GRID, BLOCK, 0, first.native>>>(static_cast<unsigned *>(block), size / 4, 1);
        first.verify(block, size, 1);
        CHECK_OK(mtpool_free(pool, block));
    }
    second.verify(second.filled_block(8 * size, 2), 8 * size, 2);
    check_verified(blocks.size() + 2);
}

static void a_full_device_recovers()
{
    run_out_and_recover(nullptr);
}

static void a_full_device_recovers_on_virtual_memory()
{
    run_out_and_recover("virtual=on");
}

TAP_MAIN(TAP_CASE(threads_and_streams), TAP_CASE(threads_and_streams_on_virtual_memory),
         TAP_CASE(threads_and_streams_on_pinned_memory), TAP_CASE(a_graph_keeps_its_blocks),
         TAP_CASE(a_full_device_recovers), TAP_CASE(a_full_device_recovers_on_virtual_memory))
