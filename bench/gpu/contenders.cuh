/* The allocators that the GPU benchmarks compare, behind one interface. An object serves one
 * stream. free() follows that stream's work, and free_deferred() all work on the device. */
#ifndef BENCH_GPU_CONTENDERS_CUH
#define BENCH_GPU_CONTENDERS_CUH

#include <mtpool/mtpool.h>

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

inline void must(bool succeeded, const char *message)
{
    if (succeeded)
        return;
    std::fprintf(stderr, "bench-gpu: %s\n", message);
    std::_Exit(EXIT_FAILURE);
}

inline void must(cudaError_t error)
{
    if (error != cudaSuccess)
        must(false, cudaGetErrorString(error));
}

inline void must(mtpool_status status)
{
    if (status != MTPOOL_OK)
        must(false, mtpool_last_error());
}

template <typename T> inline T *must(T *result)
{
    if (!result)
        must(false, mtpool_last_error());
    return result;
}

struct Malloc {
    explicit Malloc(cudaStream_t)
    {
    }

    void *allocate(size_t size) const
    {
        void *block;
        must(cudaMalloc(&block, size));
        return block;
    }

    void free(void *block) const
    {
        must(cudaFree(block));
    }

    void free_deferred(void *block) const
    {
        free(block);
    }

    static void trim()
    {
    }
};

/* Some virtual GPUs have none. */
inline bool has_cuda_pool()
{
    int supported;
    must(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, 0));
    return supported != 0;
}

inline cudaMemPool_t cuda_pool()
{
    cudaMemPool_t pool;
    must(cudaDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

struct MallocAsync {
    cudaStream_t stream;

    void *allocate(size_t size) const
    {
        void *block;
        must(cudaMallocAsync(&block, size, stream));
        return block;
    }

    void free(void *block) const
    {
        must(cudaFreeAsync(block, stream));
    }

    /* It has no such free, so the caller has to wait. */
    void free_deferred(void *block) const
    {
        must(cudaDeviceSynchronize());
        free(block);
    }

    static void trim()
    {
        must(cudaDeviceSynchronize());
        must(cudaMemPoolTrimTo(cuda_pool(), 0));
    }
};

template <bool is_virtual> struct Mtpool {
    mtpool_stream *stream;

    static mtpool *pool()
    {
        static mtpool *const pool =
            must(mtpool_create("cuda:0", is_virtual ? "virtual=on" : "virtual=off"));
        return pool;
    }

    explicit Mtpool(cudaStream_t native) : stream(must(mtpool_stream_attach(pool(), native)))
    {
    }

    Mtpool(const Mtpool &) = delete;

    ~Mtpool()
    {
        must(mtpool_stream_detach(stream));
    }

    void *allocate(size_t size) const
    {
        return must(mtpool_alloc_async(stream, size));
    }

    void free(void *block) const
    {
        must(mtpool_free_async(stream, block));
    }

    void free_deferred(void *block) const
    {
        must(mtpool_free_deferred(pool(), block));
    }

    static void trim()
    {
        must(mtpool_trim(pool(), 0));
    }
};

using PlainPool = Mtpool<false>;
using VirtualPool = Mtpool<true>;

/* Prints the device's name and the title. Without a device, it ends the program with status 77. */
inline void begin_benchmark(const char *title)
{
    constexpr int EXIT_NO_DEVICE = 77;
    mtpool *pool = mtpool_get("cuda:0");
    if (!pool && mtpool_last_status() == MTPOOL_UNAVAILABLE) {
        std::printf("bench-gpu: skipped: %s\n", mtpool_last_error());
        std::exit(EXIT_NO_DEVICE);
    }
    must(pool);

    /* By default CUDA's pool gives its memory back at every synchronize. Ours does not. */
    uint64_t keep = UINT64_MAX;
    if (has_cuda_pool())
        must(cudaMemPoolSetAttribute(cuda_pool(), cudaMemPoolAttrReleaseThreshold, &keep));

    cudaDeviceProp device;
    must(cudaGetDeviceProperties(&device, 0));
    std::printf("%s; %s\n\n", device.name, title);
}

#endif
