/* thrust ITEMS THREADS: an ordinary Thrust program, for the drop-in cudaMalloc. Each request builds
 * a histogram by sorting, in vectors and scratch space that it allocates and frees. It prints the
 * microseconds for a request, the MiB of device memory at the peak, and a checksum. */
#include <cuda.h>
#include <dlfcn.h>
#include <thrust/device_vector.h>
#include <thrust/inner_product.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr unsigned REQUESTS = 272;
constexpr unsigned SIZES = 17;
constexpr int TIMED_ROUNDS = 5;
constexpr int EXIT_NO_DEVICE = 77;

struct Bucket {
    unsigned seed;

    __device__ unsigned operator()(unsigned index) const
    {
        return (index ^ seed) * 0x9e3779b1U >> 18;
    }
};

/* Requests differ in size by up to a quarter. */
static unsigned long long serve(unsigned items, unsigned request)
{
    unsigned size = items + items / 64 * (request % SIZES);
    thrust::device_vector<unsigned> keys(size);
    thrust::device_vector<unsigned> weights(size, 1);
    thrust::device_vector<unsigned> buckets(size);
    thrust::device_vector<unsigned> totals(size);
    thrust::tabulate(keys.begin(), keys.end(), Bucket{request});
    thrust::sort_by_key(keys.begin(), keys.end(), weights.begin());
    auto ends = thrust::reduce_by_key(keys.begin(), keys.end(), weights.begin(), buckets.begin(),
                                      totals.begin());
    return thrust::inner_product(buckets.begin(), ends.first, totals.begin(), 0ULL) +
           thrust::reduce(totals.begin(), ends.second, 0ULL);
}

static unsigned long long serve_all(unsigned items, unsigned threads)
{
    std::atomic<unsigned long long> checksum{0};
    std::vector<std::thread> team;
    for (unsigned first = 0; first < threads; first++)
        team.emplace_back([=, &checksum] {
            for (unsigned request = first; request < REQUESTS; request += threads)
                checksum += serve(items, request);
        });
    for (std::thread &thread : team)
        thread.join();
    return checksum;
}

/* The drop-in reports its idle memory as free. So this asks the driver itself, which it finds with
 * the C library's own dlsym(). */
static size_t free_in_driver()
{
    static auto *const memory_info = [] {
        auto *plain_dlsym =
            reinterpret_cast<decltype(dlsym) *>(dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym"));
        return reinterpret_cast<decltype(cuMemGetInfo) *>(
            plain_dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetInfo_v2"));
    }();
    size_t available;
    size_t total;
    if (memory_info(&available, &total) != CUDA_SUCCESS) {
        fprintf(stderr, "thrust: cuMemGetInfo has failed\n");
        exit(EXIT_FAILURE);
    }
    return available;
}

/* Polling slows the requests, so this round is not timed. It is also the warm-up. */
static size_t measure_peak(unsigned items, unsigned threads, unsigned long long *checksum)
{
    size_t before = free_in_driver();
    size_t least = before;
    std::atomic<bool> is_done{false};
    std::thread server([&] {
        *checksum = serve_all(items, threads);
        is_done = true;
    });
    while (!is_done)
        least = std::min(least, free_in_driver());
    server.join();
    return before - least;
}

static double median_microseconds(unsigned items, unsigned threads, unsigned long long checksum)
{
    std::vector<double> rounds;
    for (int round = 0; round < TIMED_ROUNDS; round++) {
        auto start = std::chrono::steady_clock::now();
        if (serve_all(items, threads) != checksum) {
            fprintf(stderr, "thrust: the same requests have given another result\n");
            exit(EXIT_FAILURE);
        }
        std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
        rounds.push_back(took.count() / REQUESTS);
    }
    std::sort(rounds.begin(), rounds.end());
    return rounds[TIMED_ROUNDS / 2];
}

int main(int argc, char **argv)
{
    long items = argc == 3 ? strtol(argv[1], nullptr, 10) : 0;
    long threads = argc == 3 ? strtol(argv[2], nullptr, 10) : 0;
    if (items < 1 || items > 1000000000 || threads < 1 || threads > REQUESTS) {
        fprintf(stderr, "usage: thrust ITEMS THREADS, with up to a billion items and %u threads\n",
                REQUESTS);
        return 2;
    }
    cudaError_t error = cudaFree(nullptr);
    if (error != cudaSuccess) {
        fprintf(stderr, "thrust: no CUDA device: %s\n", cudaGetErrorString(error));
        return EXIT_NO_DEVICE;
    }
    serve(10000, 0); /* This loads the kernels. */
    unsigned long long checksum;
    size_t peak = measure_peak(unsigned(items), unsigned(threads), &checksum);
    double microseconds = median_microseconds(unsigned(items), unsigned(threads), checksum);
    printf("%.1f %zu %llu\n", microseconds, peak >> 20, checksum);
    return 0;
}
