/* What an allocator costs when it needs the driver: to grow, to give memory back, and to pass
 * blocks on while kernels use them. Each figure is the median of a few runs on one thread. */
#include "contenders.cuh"

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

constexpr size_t KIB = 1 << 10;
constexpr size_t MIB = 1 << 20;
constexpr size_t RUNS = 5;
constexpr size_t MOST_BLOCKS = 1024;
constexpr size_t MOST_BYTES = 1024 * MIB; /* even if no block is reused */
constexpr long long KERNEL_CYCLES = 20000;

enum Task {
    GROW,
    TRIM,
    SAME_STREAM,
    OTHER_STREAM,
    DEFERRED
};

struct Row {
    const char *name;
    Task task;
    size_t size;

    size_t blocks() const
    {
        return std::min(MOST_BLOCKS, MOST_BYTES / size);
    }
};

static const Row rows[] = {
    {"grow from nothing", GROW, 32 * KIB},
    {"grow from nothing", GROW, 2 * MIB},
    {"grow from nothing", GROW, 64 * MIB},
    {"free and trim", TRIM, 32 * KIB},
    {"free and trim", TRIM, 2 * MIB},
    {"free and trim", TRIM, 64 * MIB},
    {"free on the same stream", SAME_STREAM, 32 * KIB},
    {"free on the same stream", SAME_STREAM, 2 * MIB},
    {"free on another stream", OTHER_STREAM, 32 * KIB},
    {"free on another stream", OTHER_STREAM, 2 * MIB},
    {"deferred free", DEFERRED, 32 * KIB},
    {"deferred free", DEFERRED, 2 * MIB},
};

/* It outlasts its launch, so the device lags behind the CPU as it does under real work. */
__global__ void use(char *block)
{
    for (long long start = clock64(); clock64() - start < KERNEL_CYCLES;) {
    }
    *block = 1;
}

static void launch(cudaStream_t stream, void *block)
{
    use<<<1, 1, 0, stream>>>(static_cast<char *>(block));
    must(cudaGetLastError());
}

/* Gives each request only the byte that its kernels write, which leaves the cost of those. */
struct NoAllocator {
    void *bytes;
    size_t given = 0;

    explicit NoAllocator(cudaStream_t)
    {
        must(cudaMalloc(&bytes, MOST_BLOCKS));
    }

    NoAllocator(const NoAllocator &) = delete;

    ~NoAllocator()
    {
        must(cudaFree(bytes));
    }

    void *allocate(size_t)
    {
        return static_cast<char *>(bytes) + given++;
    }

    void free(void *) const
    {
    }

    void free_deferred(void *) const
    {
    }

    static void trim()
    {
    }
};

struct Streams {
    cudaStream_t first;
    cudaStream_t second;
    cudaEvent_t written;
};

/* Until the device has finished too, since an allocator may put its cost there. */
template <typename Work> static double microseconds(Work work)
{
    auto start = std::chrono::steady_clock::now();
    work();
    must(cudaDeviceSynchronize());
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
}

template <typename Allocator> static double grow_and_trim(const Row &row, const Streams &streams)
{
    Allocator allocator{streams.first};
    std::vector<void *> blocks(row.blocks());
    double growing = microseconds([&] {
        for (void *&block : blocks)
            block = allocator.allocate(row.size);
    });
    double trimming = microseconds([&] {
        for (void *block : blocks)
            allocator.free(block);
        Allocator::trim();
    });
    return row.task == GROW ? growing : trimming;
}

template <typename Allocator> static double pass_blocks_on(const Row &row, const Streams &streams)
{
    Allocator producer{streams.first};
    Allocator consumer{streams.second};
    return microseconds([&] {
        for (size_t i = 0; i < row.blocks(); i++) {
            void *block = producer.allocate(row.size);
            launch(streams.first, block);
            if (row.task == SAME_STREAM) {
                producer.free(block);
                continue;
            }
            must(cudaEventRecord(streams.written, streams.first));
            must(cudaStreamWaitEvent(streams.second, streams.written, 0));
            launch(streams.second, block);
            if (row.task == DEFERRED)
                consumer.free_deferred(block);
            else
                consumer.free(block);
        }
    });
}

template <typename Allocator>
static double microseconds_a_block(const Row &row, const Streams &streams)
{
    std::array<double, RUNS> runs;
    for (double &run : runs)
        run = row.task == GROW || row.task == TRIM ? grow_and_trim<Allocator>(row, streams)
                                                   : pass_blocks_on<Allocator>(row, streams);
    Allocator::trim();
    std::sort(runs.begin(), runs.end());
    return runs[RUNS / 2] / static_cast<double>(row.blocks());
}

int main()
{
    begin_benchmark("microseconds for each block, its kernels included");
    Streams streams;
    must(cudaStreamCreateWithFlags(&streams.first, cudaStreamNonBlocking));
    must(cudaStreamCreateWithFlags(&streams.second, cudaStreamNonBlocking));
    must(cudaEventCreateWithFlags(&streams.written, cudaEventDisableTiming));

    std::printf("%-24s %6s %13s %11s %16s %10s %11s\n", "task", "KiB", "no allocator", "cudaMalloc",
                "cudaMallocAsync", "libmtpool", "virtual=on");
    for (const Row &row : rows) {
        std::printf("%-24s %6zu", row.name, row.size / KIB);
        std::printf(" %13.2f", microseconds_a_block<NoAllocator>(row, streams));
        std::printf(" %11.2f", microseconds_a_block<Malloc>(row, streams));
        std::printf(" %16.2f",
                    has_cuda_pool() ? microseconds_a_block<MallocAsync>(row, streams) : NAN);
        std::printf(" %10.2f", microseconds_a_block<PlainPool>(row, streams));
        std::printf(" %11.2f\n", microseconds_a_block<VirtualPool>(row, streams));
        std::fflush(stdout);
    }
}
