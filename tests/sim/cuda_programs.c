/* The calls of libcuda.so.1 that programs make and allocators do not. They are meant for a machine
 * that serves programs. */
#include "sim/cuda_face.h"

#include <stdatomic.h>
#include <string.h>

/* cuda.h names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* ---- Contexts ---- */

static void (*_Atomic before_reset)(void);
static void (*_Atomic after_reset)(void);

void sim_during_next_reset(void (*before)(void), void (*after)(void))
{
    before_reset = before;
    after_reset = after;
}

static void run_once(void (*_Atomic *hook)(void))
{
    void (*action)(void) = atomic_exchange(hook, NULL);
    if (action)
        action();
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    run_once(&before_reset);
    enum sim_result result = model_reset(device);
    run_once(&after_reset);
    return answer(result);
}

/* Toolkits from 13 on declare only a later version. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    (void)flags;
    enum sim_result result = model_context_create(device);
    if (result != SIM_OK)
        return answer(result);
    *context = cuda_context_handle(MODEL_CREATED + device);
    return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context)
{
    int number = cuda_context_number(context);
    enum sim_result result = model_context_destroy(number);
    return result == SIM_OK && model_thread.context == number ? cuCtxSetCurrent(NULL)
                                                              : answer(result);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    return flags ? CUDA_ERROR_INVALID_VALUE
                 : answer(model_enable_peer(cuda_context_number(peer) % SIM_MAX_DEVICES));
}

/* ---- Memory ---- */

CUresult cuMemAllocHost(void **base, size_t size)
{
    return cuMemHostAlloc(base, size, 0);
}

CUresult cuMemAllocPitch(CUdeviceptr *base, size_t *pitch, size_t width, size_t rows,
                         unsigned element_size)
{
    (void)element_size;
    *pitch = (width + 511) / 512 * 512;
    return cuMemAlloc(base, *pitch * rows);
}

CUresult cuMemFreeAsync(CUdeviceptr base, CUstream stream)
{
    return answer(model_free_async((void *)base, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr base, CUstream stream)
{
    return cuMemFreeAsync(base, stream ? stream : CU_STREAM_PER_THREAD);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    return answer(model_fill(stream, model_bytes((void *)to, size), byte));
}

/* ---- Pointers ---- */

CUresult cuMemHostGetFlags(unsigned *flags, void *address)
{
    struct model_extent extent = {0};
    enum sim_result result = model_locate(address, &extent);
    if (result == SIM_OK && extent.device != MODEL_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = extent.host_flags;
    return answer(result);
}

#define STORE(type, expression) memcpy(value, &(type){(expression)}, sizeof(type))

/* An address that the driver does not know gets zeros. */
static void describe(void *value, CUpointer_attribute attribute, struct model_extent extent)
{
    bool is_known = extent.device != MODEL_PAGEABLE;
    bool is_pinned = extent.device == MODEL_PINNED;
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        STORE(CUcontext, is_known ? cuda_context_handle(extent.context) : NULL);
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        STORE(unsigned, !is_known ? 0 : is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        STORE(int, is_pinned ? extent.context % SIM_MAX_DEVICES : extent.device);
    else if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        STORE(unsigned, extent.synchronizes_copies);
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        STORE(uint64_t, extent.id);
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        STORE(CUdeviceptr, extent.start);
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        STORE(size_t, extent.size);
    else
        model_misuse("pointer attribute %d is not simulated", attribute);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct model_extent extent = {0};
    enum sim_result result = model_locate((void *)address, &extent);
    if (result == SIM_OK && extent.device == MODEL_PAGEABLE)
        return CUDA_ERROR_INVALID_VALUE;
    if (result == SIM_OK)
        describe(value, attribute, extent);
    return answer(result);
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    struct model_extent extent = {0};
    enum sim_result result = model_locate((void *)address, &extent);
    for (unsigned i = 0; i < count && result == SIM_OK; i++)
        describe(values[i], attributes[i], extent);
    return answer(result);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    return answer(model_set_synchronous((void *)address, *(const unsigned *)value != 0));
}

/* ---- Graphs ---- */

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    return answer(model_capture_begin(stream, (int)mode));
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode)
{
    return cuStreamBeginCapture(stream ? stream : CU_STREAM_PER_THREAD, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    struct sim_graph *captured = NULL;
    enum sim_result result = model_capture_end(stream, &captured);
    *graph = (CUgraph)captured;
    return answer(result);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
    return cuStreamEndCapture(stream ? stream : CU_STREAM_PER_THREAD, graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return answer(model_graph_release((struct sim_graph *)graph));
}

/* ---- Earlier versions, which the runtime still asks for ---- */

#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuIpcOpenMemHandle

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return cuDevicePrimaryCtxReset_v2(device);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *base, CUipcMemHandle handle, unsigned flags)
{
    return cuIpcOpenMemHandle_v2(base, handle, flags);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
