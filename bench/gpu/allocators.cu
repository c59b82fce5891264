/* The time of an allocation and a free, beside CUDA's own allocators. Each thread has a stream
 * and replaces a random one of its blocks; sizes are log-uniform. No kernel runs, which flatters
 * cudaFree: it would wait for them. */
#include "contenders.cuh"
#include "support/random.h"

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
constexpr auto WARM_UP = std::chrono::milliseconds(100);
constexpr auto RUN = std::chrono::milliseconds(250);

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
        blocks[i] = allocator.allocate(requests[i].second);
    pthread_barrier_wait(&run.filled);

    size_t pairs = 0;
    for (size_t i = 0;; i++) {
        auto [slot, size] = requests[i % REQUESTS];
        allocator.free(blocks[slot]);
        blocks[slot] = allocator.allocate(size);
        Phase phase = run.phase.load(std::memory_order_relaxed);
        if (phase == DONE)
            break;
        pairs += phase == TIMING;
    }
    run.pairs += pairs;
    for (void *block : blocks)
        allocator.free(block);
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
    Allocator::trim();
    return elapsed.count() * count / static_cast<double>(run.pairs);
}

int main()
{
    begin_benchmark("ns for an allocation and a free, as each thread sees it");
    std::printf("%-16s %7s %12s %16s %10s %11s\n", "sizes", "threads", "cudaMalloc",
                "cudaMallocAsync", "libmtpool", "virtual=on");

    for (const Mix &mix : mixes)
        for (unsigned threads = 1; threads <= MOST_THREADS; threads *= 2) {
            std::printf("%-16s %7u", mix.name, threads);
            std::printf(" %12.0f", nanoseconds_a_pair<Malloc>(mix, threads));
            std::printf(" %16.0f",
                        has_cuda_pool() ? nanoseconds_a_pair<MallocAsync>(mix, threads) : NAN);
            std::printf(" %10.0f", nanoseconds_a_pair<PlainPool>(mix, threads));
            std::printf(" %11.0f\n", nanoseconds_a_pair<VirtualPool>(mix, threads));
            std::fflush(stdout);
        }
    std::printf("\n");
}
