/* The time of an allocation and a free through PyTorch's interface, under whichever allocator is
 * installed. Each thread has a stream, and replaces a random one of its 64 blocks. */
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <barrier>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

namespace
{

constexpr std::size_t block_count = 64;
constexpr std::size_t request_count = 4096;
using clock = std::chrono::steady_clock;

void churn(c10::Allocator *allocator, c10::cuda::CUDAStream stream, unsigned seed, double least,
           double most, std::size_t pairs, const std::function<void()> &meet)
{
    c10::cuda::CUDAStreamGuard on(stream);
    stream.synchronize(); /* gives the thread a context, as its first kernel would */
    std::mt19937 random(seed);
    std::uniform_real_distribution<> logarithm(std::log(least), std::log(most));
    std::vector<std::pair<std::size_t, std::size_t>> requests(request_count);
    for (auto &[slot, size] : requests) {
        slot = random() % block_count;
        size = static_cast<std::size_t>(std::exp(logarithm(random)));
    }
    std::vector<c10::DataPtr> blocks(block_count);
    for (std::size_t count : {4 * request_count, pairs}) {
        for (std::size_t i = 0; i < count; i++) {
            auto [slot, size] = requests[i % request_count];
            blocks[slot].clear();
            blocks[slot] = allocator->allocate(size);
        }
        meet();
    }
}

} // namespace

#define EXPORTED extern "C" [[gnu::visibility("default")]]

EXPORTED void *current_allocator()
{
    return c10::cuda::CUDACachingAllocator::get();
}

/* The time after the warm-up, over all threads' pairs. */
EXPORTED double nanoseconds_a_pair(c10::cuda::CUDACachingAllocator::CUDAAllocator *allocator,
                                   unsigned threads, double least, double most, std::size_t pairs)
{
    allocator->init(c10::cuda::device_count());
    std::vector<clock::time_point> meetings;
    std::barrier barrier(threads, [&]() noexcept { meetings.push_back(clock::now()); });
    std::vector<std::jthread> team;
    for (unsigned index = 0; index < threads; index++)
        team.emplace_back(churn, allocator, c10::cuda::getStreamFromPool(), index, least, most,
                          pairs, [&] { barrier.arrive_and_wait(); });
    team.clear();
    allocator->emptyCache();
    return std::chrono::duration<double, std::nano>(meetings[1] - meetings[0]).count() /
           static_cast<double>(pairs * threads);
}
