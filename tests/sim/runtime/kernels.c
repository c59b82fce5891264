/* Kernels: they take their place on a stream and do nothing. The names that begin with __cuda are
 * those that nvcc's generated code calls. */
#include "sim/runtime/runtime.h"

#include <string.h>

/* Behind torch.cuda._sleep. Its one argument is the number of cycles. */
static const void *_Atomic spin_kernel;

static _Thread_local struct configuration {
    dim3 grid;
    dim3 block;
    size_t shared_bytes;
    cudaStream_t stream;
} pushed;

static char any_module;

static cudaError_t launch(const void *kernel, void **arguments, cudaStream_t stream)
{
    int64_t cycles = kernel == spin_kernel ? *(const int64_t *)arguments[0] : 0;
    return RUNTIME(model_launch(stream, cycles > 0 ? (uint64_t)cycles : 0));
}

void **__cudaRegisterFatBinary(void *binary)
{
    return binary;
}

/* More arguments follow. */
void __cudaRegisterFunction(void **binary, const char *kernel, char *mangled_name)
{
    static const char namespace[] = "_ZN2at4cuda";
    (void)binary;
    if (strncmp(mangled_name, namespace, sizeof namespace - 1) == 0 &&
        strstr(mangled_name, "11spin_kernelEl"))
        spin_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream)
{
    pushed = (struct configuration){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream)
{
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *kernel)
{
    *handle = (cudaKernel_t)kernel;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    (void)grid, (void)block, (void)shared_bytes;
    return launch(kernel, arguments, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                        size_t shared_bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *configuration, const void *kernel,
                                void **arguments)
{
    return launch(kernel, arguments, configuration->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
    (void)kernel;
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024,
                                              .numRegs = 32,
                                              .ptxVersion = 80,
                                              .binaryVersion = 80,
                                              .maxDynamicSharedSizeBytes = 48 << 10};
    return RUNTIME(SIM_OK);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel,
                                                          int threads, size_t shared_bytes)
{
    (void)kernel, (void)threads, (void)shared_bytes;
    *blocks = 2;
    return RUNTIME(SIM_OK);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags)
{
    (void)flags;
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

/* Kernels that are compiled at run time come through the driver. */

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    (void)image;
    *module = (CUmodule)&any_module;
    return answer(model_query());
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    (void)name;
    *function = (CUfunction)module;
    return answer(model_query());
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra)
{
    (void)grid_x, (void)grid_y, (void)grid_z, (void)block_x, (void)block_y, (void)block_z;
    (void)shared_bytes, (void)extra;
    return (CUresult)launch(function, arguments, stream);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
