/* The drop-in cudaMalloc under NVIDIA's runtime, with real kernels. tests/interposer/rules.c checks
 * the driver's calls; this checks that the runtime's reach them. Every case must pass with the
 * library and without it. */
#include "support/tap.h"

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

#define CHECK_CUDA(call) CHECK_EQ(call, cudaSuccess)

constexpr long long DELAY_CYCLES = 100000000;
constexpr size_t MIB = 1 << 20;

__global__ void store_late(unsigned *word, unsigned value)
{
    for (long long start = clock64(); clock64() - start < DELAY_CYCLES;) {
    }
    *word = value;
    __threadfence_system();
}

__global__ void await_host(const volatile unsigned *flag)
{
    while (!*flag) {
    }
}

static unsigned *device_words(size_t bytes)
{
    unsigned *words;
    CHECK_CUDA(cudaMalloc(&words, bytes));
    return words;
}

static unsigned *pinned_word()
{
    unsigned *word;
    CHECK_CUDA(cudaMallocHost(&word, sizeof *word));
    *word = 0;
    return word;
}

static unsigned read_word(const unsigned *word)
{
    unsigned value;
    CHECK_CUDA(cudaMemcpy(&value, word, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

static cudaStream_t new_stream()
{
    cudaStream_t stream;
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

/* libmtpool is in the process only if the drop-in has brought it. */
static void check_pooled_if_preloaded(const void *block)
{
    auto *owner = reinterpret_cast<void *(*)(const void *)>(dlsym(RTLD_DEFAULT, "mtpool_owner"));
    CHECK(!owner || owner(block));
}

static void the_runtimes_blocks_are_pooled(void)
{
    check_pooled_if_preloaded(device_words(700));
    check_pooled_if_preloaded(device_words(10 * MIB));
    check_pooled_if_preloaded(pinned_word());
    void *mapped;
    unsigned flags;
    CHECK_CUDA(cudaHostAlloc(&mapped, 700, cudaHostAllocMapped | cudaHostAllocPortable));
    check_pooled_if_preloaded(mapped);
    CHECK_CUDA(cudaHostGetFlags(&flags, mapped));
    CHECK_EQ(flags, cudaHostAllocMapped | cudaHostAllocPortable);
    void *on_device;
    CHECK_CUDA(cudaHostGetDevicePointer(&on_device, mapped, 0));
    CHECK(on_device == mapped);
}

static void a_free_waits_for_kernels(void)
{
    unsigned *result = pinned_word();
    unsigned *unrelated = device_words(700);
    store_late<<<1, 1, 0, new_stream()>>>(result, 5);
    CHECK_CUDA(cudaFree(unrelated));
    CHECK_EQ(*result, 5);
    CHECK_EQ(cudaFree(unrelated), cudaErrorInvalidValue);
    cudaPointerAttributes attributes;
    CHECK_CUDA(cudaPointerGetAttributes(&attributes, unrelated));
    CHECK_EQ(attributes.type, cudaMemoryTypeUnregistered);
}

static void a_free_waits_during_another_threads_capture(void)
{
    unsigned *result = pinned_word();
    unsigned *unrelated = device_words(4 * MIB);
    cudaStream_t captured = new_stream();
    cudaStream_t other = new_stream();
    store_late<<<1, 1, 0, other>>>(result, 4);
    CHECK_CUDA(cudaStreamSynchronize(other));
    CHECK_CUDA(cudaStreamBeginCapture(captured, cudaStreamCaptureModeThreadLocal));
    std::thread([=] {
        store_late<<<1, 1, 0, other>>>(result, 5);
        CHECK_CUDA(cudaFree(unrelated));
        CHECK_EQ(*result, 5);
    }).join();
    cudaGraph_t graph;
    CHECK_CUDA(cudaStreamEndCapture(captured, &graph));
}

static void an_allocation_does_not_wait_for_kernels(void)
{
    unsigned *flag = pinned_word();
    CHECK_CUDA(cudaFree(device_words(40 * MIB)));
    await_host<<<1, 1, 0, new_stream()>>>(flag);
    device_words(60 * MIB);
    *static_cast<volatile unsigned *>(flag) = 1;
    CHECK_CUDA(cudaDeviceSynchronize());
}

static void other_kinds_of_memory_are_forwarded(void)
{
    cudaStream_t stream = new_stream();
    void *blocks[3];
    size_t pitch;
    CHECK_CUDA(cudaMallocManaged(&blocks[0], MIB));
    CHECK_CUDA(cudaMallocPitch(&blocks[1], &pitch, 1000, 1000));
    CHECK_CUDA(cudaMallocAsync(&blocks[2], MIB, stream));
    CHECK_CUDA(cudaFreeAsync(device_words(MIB), stream));
    CHECK_CUDA(cudaStreamSynchronize(stream));
    for (void *block : blocks)
        CHECK_CUDA(cudaFree(block));
}

static void any_block_can_back_a_texture(void)
{
    for (size_t bytes = 4; bytes < 4 * MIB; bytes = bytes * 3 / 8 * 4 + 4) {
        cudaResourceDesc resource = {};
        resource.resType = cudaResourceTypeLinear;
        resource.res.linear = {device_words(bytes), cudaCreateChannelDesc<unsigned>(), bytes};
        cudaTextureDesc description = {};
        cudaTextureObject_t texture;
        CHECK_CUDA(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
    }
}

static void the_device_works_after_a_reset(void)
{
    for (unsigned round = 1; round <= 3; round++) {
        unsigned *words = device_words(4 * MIB);
        unsigned *result = pinned_word();
        check_pooled_if_preloaded(words);
        store_late<<<1, 1>>>(words, round);
        store_late<<<1, 1>>>(result, round);
        CHECK_EQ(read_word(words), round);
        CHECK_EQ(*result, round);
        CHECK_CUDA(cudaFree(words));
        CHECK_CUDA(cudaDeviceReset());
    }
}

/* The child is forked before the driver starts. */
static void another_process_writes_to_a_shared_block(void)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    cudaIpcMemHandle_t handle;
    pid_t child = fork();
    if (child == 0) {
        close(ends[1]);
        CHECK_EQ(read(ends[0], &handle, sizeof handle), sizeof handle);
        void *opened;
        CHECK_CUDA(cudaIpcOpenMemHandle(&opened, handle, cudaIpcMemLazyEnablePeerAccess));
        store_late<<<1, 1>>>(static_cast<unsigned *>(opened), 7);
        CHECK_CUDA(cudaDeviceSynchronize());
        CHECK_CUDA(cudaIpcCloseMemHandle(opened));
        _exit(0);
    }
    unsigned *neighbour = device_words(700);
    unsigned *shared = device_words(700);
    CHECK_CUDA(cudaMemset(neighbour, 0, 700));
    CHECK_CUDA(cudaDeviceSynchronize());
    CHECK_CUDA(cudaIpcGetMemHandle(&handle, shared));
    CHECK_EQ(write(ends[1], &handle, sizeof handle), sizeof handle);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_EQ(read_word(shared), 7);
    CHECK_EQ(read_word(neighbour), 0);
}

int main(int argc, char **argv)
{
    static const tap_case cases[] = {
        TAP_CASE(the_runtimes_blocks_are_pooled),
        TAP_CASE(a_free_waits_for_kernels),
        TAP_CASE(a_free_waits_during_another_threads_capture),
        TAP_CASE(an_allocation_does_not_wait_for_kernels),
        TAP_CASE(other_kinds_of_memory_are_forwarded),
        TAP_CASE(any_block_can_back_a_texture),
        TAP_CASE(the_device_works_after_a_reset),
        TAP_CASE(another_process_writes_to_a_shared_block),
    };
    if (argc != 2 || strcmp(argv[1], "--find-device") != 0)
        return tap_main(cases, sizeof cases / sizeof *cases, argc, argv);
    cudaError_t error = cudaFree(nullptr);
    if (error != cudaSuccess)
        printf("drop-in cudaMalloc: no CUDA device: %s\n", cudaGetErrorString(error));
    return error == cudaSuccess ? 0 : 77;
}
