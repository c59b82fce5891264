/* The runtime's memory: allocation, copies and sharing. */
#include "sim/runtime/runtime.h"

#include <string.h>

static struct model_span rows_at(const void *start, size_t pitch, size_t width, size_t rows)
{
    return (struct model_span){
        .start = (uintptr_t)start, .width = width, .rows = rows, .pitch = pitch};
}

/* Freed device memory looks like the host's. The stated direction gives it away. */
static enum sim_result require_on_device(struct model_span span)
{
    struct model_extent extent;
    TRY(model_locate((void *)span.start, &extent));
    REQUIRE(extent.device != MODEL_PAGEABLE || !span.width || !span.rows,
            "a copy touches %p, which is no device memory", (void *)span.start);
    return SIM_OK;
}

static enum sim_result copy(cudaStream_t stream, struct model_span to, struct model_span from,
                            enum cudaMemcpyKind direction, enum model_copy_kind kind)
{
    if (direction == cudaMemcpyHostToDevice || direction == cudaMemcpyDeviceToDevice)
        TRY(require_on_device(to));
    if (direction == cudaMemcpyDeviceToHost || direction == cudaMemcpyDeviceToDevice)
        TRY(require_on_device(from));
    return model_copy(stream, to, from, kind);
}

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaMalloc(void **base, size_t size)
{
    CUdeviceptr address = 0;
    cudaError_t error = RUNTIME(size ? THROUGH_DRIVER(cuMemAlloc, &address, size) : SIM_OK);
    *base = (void *)address;
    return error;
}

cudaError_t cudaFree(void *base)
{
    return RUNTIME(base ? THROUGH_DRIVER(cuMemFree, (uintptr_t)base) : SIM_OK);
}

cudaError_t cudaHostAlloc(void **base, size_t size, unsigned flags)
{
    *base = NULL;
    return RUNTIME(size ? THROUGH_DRIVER(cuMemHostAlloc, base, size, flags) : SIM_OK);
}

cudaError_t cudaMallocHost(void **base, size_t size)
{
    return cudaHostAlloc(base, size, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *base)
{
    return RUNTIME(base ? THROUGH_DRIVER(cuMemFreeHost, base) : SIM_OK);
}

cudaError_t cudaHostRegister(void *base, size_t size, unsigned flags)
{
    (void)flags;
    return RUNTIME(model_register(base, size));
}

cudaError_t cudaHostUnregister(void *base)
{
    return RUNTIME(model_unregister(base));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    return RUNTIME(THROUGH_DRIVER(cuMemGetInfo, available, total));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address)
{
    struct model_extent extent = {.device = MODEL_PAGEABLE};
    cudaError_t error = RUNTIME_WITHOUT_CONTEXT(model_locate(address, &extent));
    void *same = (void *)address;
    if (extent.device == MODEL_PAGEABLE)
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId, .hostPointer = same};
    else if (extent.device == MODEL_PINNED)
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeHost, .devicePointer = same, .hostPointer = same};
    else
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeDevice, .device = extent.device, .devicePointer = same};
    return error;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind direction)
{
    return cudaMemcpy2D(to, size, from, size, size, 1, direction);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind direction,
                            cudaStream_t stream)
{
    return cudaMemcpy2DAsync(to, size, from, size, size, 1, direction, stream);
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                         size_t width, size_t rows, enum cudaMemcpyKind direction)
{
    return RUNTIME(copy(NULL, rows_at(to, to_pitch, width, rows),
                        rows_at(from, from_pitch, width, rows), direction, MODEL_COPY_SYNC));
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t rows, enum cudaMemcpyKind direction,
                              cudaStream_t stream)
{
    return RUNTIME(copy(stream, rows_at(to, to_pitch, width, rows),
                        rows_at(from, from_pitch, width, rows), direction, MODEL_COPY_ASYNC));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t size, cudaStream_t stream)
{
    (void)to_device, (void)from_device; /* the addresses tell */
    return RUNTIME(copy(stream, model_bytes(to, size), model_bytes(from, size),
                        cudaMemcpyDeviceToDevice, MODEL_COPY_BETWEEN_PEERS));
}

cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size)
{
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, NULL);
}

cudaError_t cudaMemset(void *to, int byte, size_t size)
{
    return cudaMemsetAsync(to, byte, size, NULL);
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t stream)
{
    return cudaMemset2DAsync(to, size, byte, size, 1, stream);
}

cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int byte, size_t width, size_t rows,
                              cudaStream_t stream)
{
    return RUNTIME(model_fill(stream, rows_at(to, pitch, width, rows), (unsigned char)byte));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *base)
{
    CUipcMemHandle made = {0};
    cudaError_t error = RUNTIME(THROUGH_DRIVER(cuIpcGetMemHandle, &made, (uintptr_t)base));
    memcpy(handle, &made, sizeof made);
    return error;
}

cudaError_t cudaIpcOpenMemHandle(void **base, cudaIpcMemHandle_t handle, unsigned flags)
{
    CUipcMemHandle given;
    memcpy(&given, &handle, sizeof given);
    CUdeviceptr address = 0;
    cudaError_t error = RUNTIME(flags > cudaIpcMemLazyEnablePeerAccess
                                    ? SIM_INVALID_VALUE
                                    : THROUGH_DRIVER(cuIpcOpenMemHandle, &address, given, flags));
    *base = (void *)address;
    return error;
}

cudaError_t cudaIpcCloseMemHandle(void *base)
{
    return RUNTIME(THROUGH_DRIVER(cuIpcCloseMemHandle, (uintptr_t)base));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
