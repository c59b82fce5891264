/* Batches flow from pinned memory through a copy stream to a compute stream. The loop never waits:
 * each block is freed as soon as its last use is queued, and the pools keep it until that has run.
 */
#include <mtpool/mtpool.h>

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

constexpr unsigned BATCHES = 200;
constexpr int EXIT_NO_DEVICE = 77;

static void fail(const char *message)
{
    std::fprintf(stderr, "pipeline: %s\n", message);
    std::exit(EXIT_FAILURE);
}

static void must(cudaError_t error)
{
    if (error != cudaSuccess)
        fail(cudaGetErrorString(error));
}

static void must(mtpool_status status)
{
    if (status != MTPOOL_OK)
        fail(mtpool_last_error());
}

template <typename T> static T *must(T *result)
{
    if (!result)
        fail(mtpool_last_error());
    return result;
}

__global__ void add_up(const unsigned *values, unsigned count, unsigned *sum)
{
    unsigned part = 0;
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x)
        part += values[i];
    atomicAdd(sum, part);
}

int main()
{
    mtpool *device = mtpool_get("cuda");
    if (!device && mtpool_last_status() == MTPOOL_UNAVAILABLE) {
        std::printf("pipeline: skipped: %s\n", mtpool_last_error());
        return EXIT_NO_DEVICE;
    }
    must(device);
    /* The limit holds the CPU back when it runs too far ahead of the device. */
    mtpool *pinned = must(mtpool_create("cuda-pinned", "limit=64M"));

    cudaStream_t copy, compute;
    cudaEvent_t copied;
    must(cudaStreamCreateWithFlags(&copy, cudaStreamNonBlocking));
    must(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking));
    must(cudaEventCreateWithFlags(&copied, cudaEventDisableTiming));
    mtpool_stream *pinned_copy = must(mtpool_stream_attach(pinned, copy));
    mtpool_stream *device_copy = must(mtpool_stream_attach(device, copy));
    mtpool_stream *device_compute = must(mtpool_stream_attach(device, compute));

    auto *sum = static_cast<unsigned *>(must(mtpool_alloc_async(device_compute, sizeof(unsigned))));
    must(cudaMemsetAsync(sum, 0, sizeof *sum, compute));
    unsigned expected = 0;

    for (unsigned batch = 0; batch < BATCHES; batch++) {
        unsigned count = 100000 + 1000 * batch;
        size_t size = count * sizeof(unsigned);

        /* The CPU may fill a pinned block at once: no earlier copy still reads it. */
        auto *staging = static_cast<unsigned *>(must(mtpool_alloc_async(pinned_copy, size)));
        for (unsigned i = 0; i < count; i++)
            expected += staging[i] = batch ^ i;

        auto *input = static_cast<unsigned *>(must(mtpool_alloc_async(device_copy, size)));
        must(cudaMemcpyAsync(input, staging, size, cudaMemcpyHostToDevice, copy));
        must(mtpool_free(pinned, staging));

        must(cudaEventRecord(copied, copy));
        must(cudaStreamWaitEvent(compute, copied, 0));
        add_up<<<1, 256, 0, compute>>>(input, count, sum);
        must(cudaGetLastError());
        must(mtpool_free_async(device_compute, input));
    }

    unsigned result = 0;
    must(cudaMemcpyAsync(&result, sum, sizeof result, cudaMemcpyDeviceToHost, compute));
    must(cudaStreamSynchronize(compute));
    must(mtpool_free_idle(device, sum));

    /* Streams are detached before they are destroyed; destroying a pool detaches its own. */
    must(mtpool_stream_detach(device_copy));
    must(mtpool_stream_detach(device_compute));
    must(mtpool_destroy(pinned));
    must(cudaEventDestroy(copied));
    must(cudaStreamDestroy(copy));
    must(cudaStreamDestroy(compute));

    if (result != expected)
        fail("the device's sum differs from the CPU's");
    std::printf("pipeline: %u batches add up to %u\n", BATCHES, result);
}
