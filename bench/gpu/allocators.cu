/* The time of an allocation and a free, beside CUDA's own allocators. Each thread has a stream
 * and replaces a random one of its blocks; sizes are log-uniform. No kernel runs, which flatters
 * cudaFree: it would wait for them. */
#include "support/random.h"

#include <mtpool/mtpool.h>

#include <cuda_runtime.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;

constexpr size_t BLOCKS = 64;
constexpr size_t REQUESTS = 4096;
constexpr unsigned MOST_THREADS = 16;
constexpr auto WARM_UP = std::chrono::milliseconds(200);
constexpr auto RUN = std::chrono::milliseconds(500);
constexpr int EXIT_NO_DEVICE = 77;

struct Mix {
    const char *name;
    size_t least;
    size_t most;
};

static const Mix mixes[] = {
    {"256 B to 32 KiB", 256, 32 << 10},
    {"512 B to 1 MiB", 512, 1 << 20},
    {"1 to 16 MiB", 1 << 20, 16 << 20},
};

static void must(bool succeeded, const char *message)
{
    if (succeeded)
        return;
    std::fprintf(stderr, "bench-gpu: %s\n", message);
    std::_Exit(EXIT_FAILURE);
}

static void must(cudaError_t error)
{
    if (error != cudaSuccess)
        must(false, cudaGetErrorString(error));
}

static void must(mtpool_status status)
{
    if (status != MTPOOL_OK)
        must(false, mtpool_last_error());
}

template <typename T> static T *must(T *result)
{
    if (!result)
        must(false, mtpool_last_error());
    return result;
}

struct Malloc {
    explicit Malloc(cudaStream_t)
    {
    }

    void replace(void **block, size_t size) const
    {
        must(cudaFree(*block));
        *block = nullptr;
        if (size)
            must(cudaMalloc(block, size));
    }
};

struct MallocAsync {
    cudaStream_t stream;

    void replace(void **block, size_t size) const
    {
        if (*block)
            must(cudaFreeAsync(*block, stream));
        *block = nullptr;
        if (size)
            must(cudaMallocAsync(block, size, stream));
    }
};

struct Mtpool {
    mtpool_stream *stream;

    explicit Mtpool(cudaStream_t native)
        : stream(must(mtpool_stream_attach(must(mtpool_get("cuda")), native)))
    {
    }

    ~Mtpool()
    {
        must(mtpool_stream_detach(stream));
    }

    void replace(void **block, size_t size) const
    {
        must(mtpool_free_async(stream, *block));
        *block = size ? must(mtpool_alloc_async(stream, size)) : nullptr;
    }
};

enum Phase {
    WARMING,
    TIMING,
    DONE
};

struct Run {
    const Mix &mix;
    pthread_barrier_t filled;
    std::atomic<Phase> phase{WARMING};
    std::atomic<size_t> pairs{0};
};

/* A size of 0 only frees. */
template <typename Allocator> static void churn(Run &run, unsigned index, cudaStream_t stream)
{
    Allocator allocator{stream};
    uint64_t random = random_seed(index);
    std::vector<std::pair<size_t, size_t>> requests(REQUESTS);
    for (auto &[slot, size] : requests) {
        slot = random_below(&random, BLOCKS);
        size = random_size(&random, run.mix.least, run.mix.most);
    }
    void *blocks[BLOCKS] = {};
    for (size_t i = 0; i < BLOCKS; i++)
        allocator.replace(&blocks[i], requests[i].second);
    pthread_barrier_wait(&run.filled);

    size_t pairs = 0;
    for (size_t i = 0;; i++) {
        auto [slot, size] = requests[i % REQUESTS];
        allocator.replace(&blocks[slot], size);
        Phase phase = run.phase.load(std::memory_order_relaxed);
        if (phase == DONE)
            break;
        pairs += phase == TIMING;
    }
    run.pairs += pairs;
    for (void *&block : blocks)
        allocator.replace(&block, 0);
}

template <typename Allocator> static double nanoseconds_a_pair(const Mix &mix, unsigned count)
{
    Run run{mix, {}};
    pthread_barrier_init(&run.filled, nullptr, count + 1);
    std::vector<std::thread> threads;
    for (unsigned index = 0; index < count; index++)
        threads.emplace_back([&run, index] {
            cudaStream_t stream;
            must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
            churn<Allocator>(run, index, stream);
            must(cudaStreamSynchronize(stream));
            must(cudaStreamDestroy(stream));
        });

    pthread_barrier_wait(&run.filled);
    std::this_thread::sleep_for(WARM_UP);
    Clock::time_point start = Clock::now();
    run.phase = TIMING;
    std::this_thread::sleep_for(RUN);
    run.phase = DONE;
    std::chrono::duration<double, std::nano> elapsed = Clock::now() - start;
    for (std::thread &thread : threads)
        thread.join();
    pthread_barrier_destroy(&run.filled);
    return elapsed.count() * count / static_cast<double>(run.pairs);
}

/* By default CUDA's pool gives its memory back at every synchronize. Ours does not, so let it keep.
 */
static cudaMemPool_t retentive_cuda_pool()
{
    cudaMemPool_t pool;
    uint64_t keep = UINT64_MAX;
    must(cudaDeviceGetDefaultMemPool(&pool, 0));
    must(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    return pool;
}

int main()
{
    mtpool *pool = mtpool_get("cuda");
    if (!pool && mtpool_last_status() == MTPOOL_UNAVAILABLE) {
        std::printf("bench-gpu: skipped: %s\n", mtpool_last_error());
        return EXIT_NO_DEVICE;
    }
    must(pool);
    cudaMemPool_t cuda_pool = retentive_cuda_pool();
    cudaDeviceProp device;
    must(cudaGetDeviceProperties(&device, 0));
    std::printf("%s; ns for an allocation and a free, as each thread sees it\n\n", device.name);
    std::printf("%-16s %7s %12s %16s %10s\n", "sizes", "threads", "cudaMalloc", "cudaMallocAsync",
                "libmtpool");

    for (const Mix &mix : mixes)
        for (unsigned threads = 1; threads <= MOST_THREADS; threads *= 2) {
            double plain = nanoseconds_a_pair<Malloc>(mix, threads);
            double async = nanoseconds_a_pair<MallocAsync>(mix, threads);
            must(cudaMemPoolTrimTo(cuda_pool, 0));
            double ours = nanoseconds_a_pair<Mtpool>(mix, threads);
            must(mtpool_trim(pool, 0));
            std::printf("%-16s %7u %12.0f %16.0f %10.0f\n", mix.name, threads, plain, async, ours);
            std::fflush(stdout);
        }
}
