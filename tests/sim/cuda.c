/* libcuda.so.1. cuda.h checks each signature, and gives each function its versioned name. */
#include "sim/model.h"

#include <cuda.h>

enum {
    MAX_PUSHED = 8
};

const struct model_vendor model_vendor = {.place = "cuda", .alignment = 256, .needs_context = true};

/* clang-format off */
#define CODE(name) {name, #name}
/* clang-format on */

static const struct {
    CUresult code;
    const char *name;
} codes[SIM_RESULTS] = {
    [SIM_OK] = CODE(CUDA_SUCCESS),
    [SIM_NOT_READY] = CODE(CUDA_ERROR_NOT_READY),
    [SIM_OUT_OF_MEMORY] = CODE(CUDA_ERROR_OUT_OF_MEMORY),
    [SIM_NOT_INITIALIZED] = CODE(CUDA_ERROR_NOT_INITIALIZED),
    [SIM_NO_DEVICE] = CODE(CUDA_ERROR_NO_DEVICE),
    [SIM_NO_CONTEXT] = CODE(CUDA_ERROR_INVALID_CONTEXT),
    [SIM_WRONG_CONTEXT] = CODE(CUDA_ERROR_INVALID_HANDLE),
    [SIM_CAPTURE_IN_THE_WAY] = CODE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
    [SIM_DEVICE_LOST] = CODE(CUDA_ERROR_ILLEGAL_ADDRESS),
    [SIM_UNKNOWN_ERROR] = CODE(CUDA_ERROR_UNKNOWN),
};

static char contexts[MODEL_CONTEXTS];
static _Thread_local int covered_contexts[MAX_PUSHED];

static CUresult answer(enum sim_result result)
{
    return codes[result].code;
}

static CUcontext handle_of(int context)
{
    return context < 0 ? NULL : (CUcontext)(void *)&contexts[context];
}

static int number_of(CUcontext context)
{
    uintptr_t number = (uintptr_t)context - (uintptr_t)contexts;
    REQUIRE(number < sizeof contexts, "%p is no context", (void *)context);
    return (int)number;
}

/* cuda.h names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

CUresult cuGetErrorName(CUresult code, const char **name)
{
    *name = NULL;
    for (size_t i = 0; i < SIM_RESULTS; i++)
        if (codes[i].code == code)
            *name = codes[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0, "cuInit takes no flags");
    return answer(model_init());
}

CUresult cuDriverGetVersion(int *version)
{
    *version = sim_machine()->driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    return answer(model_count_devices(count));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    if (ordinal < 0 || ordinal >= sim_machine()->devices)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return answer(model_query());
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
        *value = sim_machine()->virtual_memory;
    else if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)
        *value = sim_machine()->virtual_rdma;
    else
        model_misuse("attribute %d is not simulated", attribute);
    return cuDeviceGet(&device, device);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    *can = device != peer && sim_machine()->peer_access;
    return cuDeviceGet(&device, device > peer ? device : peer);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    enum sim_result result = model_retain(device);
    if (result == SIM_OK)
        *context = handle_of(device);
    return answer(result);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return answer(model_release(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = sim_context_references(device) > 0;
    return answer(model_query());
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE(model_thread.pushed < MAX_PUSHED, "contexts are pushed and not popped");
    covered_contexts[model_thread.pushed] = model_thread.context;
    enum sim_result result = model_switch(number_of(context));
    model_thread.pushed += result == SIM_OK;
    return answer(result);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    REQUIRE(model_thread.pushed > 0, "the application's context is popped");
    if (context)
        *context = handle_of(model_thread.context);
    model_thread.context = covered_contexts[--model_thread.pushed];
    return answer(model_query());
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = handle_of(model_thread.context);
    return answer(model_query());
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    enum sim_result result = model_query();
    if (result == SIM_OK && model_thread.context < 0)
        result = SIM_NO_CONTEXT;
    if (result == SIM_OK)
        *device = model_thread.context % SIM_MAX_DEVICES;
    return answer(result);
}

CUresult cuCtxSynchronize(void)
{
    return answer(model_synchronize());
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    int exchanged = (int)*mode;
    enum sim_result result = model_exchange_capture_mode(&exchanged);
    *mode = (CUstreamCaptureMode)exchanged;
    return answer(result);
}

CUresult cuMemAlloc(CUdeviceptr *base, size_t size)
{
    void *memory = NULL;
    enum sim_result result = model_alloc(&memory, size);
    *base = (uintptr_t)memory;
    return answer(result);
}

CUresult cuMemFree(CUdeviceptr base)
{
    return answer(model_free((void *)base));
}

CUresult cuMemHostAlloc(void **base, size_t size, unsigned flags)
{
    return answer(model_alloc_pinned(base, size, flags & CU_MEMHOSTALLOC_PORTABLE));
}

CUresult cuMemFreeHost(void *base)
{
    return answer(model_free_pinned(base));
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    return answer(model_memory_info(available, total));
}

static int device_of(const CUmemLocation *location)
{
    REQUIRE(location->type == CU_MEM_LOCATION_TYPE_DEVICE && location->id >= 0 &&
                location->id < sim_machine()->devices,
            "the location is no device");
    return location->id;
}

static int device_for(const CUmemAllocationProp *properties)
{
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && !properties->win32HandleMetaData,
            "bad allocation properties");
    return device_of(&properties->location);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    device_for(properties);
    *granularity = SIM_PAGE;
    return sim_machine()->virtual_memory ? answer(model_query()) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemAddressReserve(CUdeviceptr *base, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    REQUIRE(flags == 0, "cuMemAddressReserve takes no flags");
    void *range = NULL;
    enum sim_result result = model_reserve(&range, size, alignment);
    *base = (uintptr_t)range;
    return answer(result);
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t size)
{
    return answer(model_unreserve((void *)base, size));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    REQUIRE(flags == 0, "cuMemCreate takes no flags");
    struct model_page *page = NULL;
    enum sim_result result = model_page_create(&page, size, device_for(properties),
                                               properties->allocFlags.gpuDirectRDMACapable);
    *handle = (uintptr_t)page;
    return answer(result);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return answer(model_page_release((struct model_page *)handle));
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    REQUIRE(offset == 0 && flags == 0, "cuMemMap takes no offset and no flags");
    return answer(model_map((void *)address, size, (struct model_page *)handle));
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return answer(model_unmap((void *)address, size));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    unsigned devices = 0;
    for (size_t i = 0; i < count; i++)
        if (access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            devices |= 1U << device_of(&access[i].location);
    return answer(model_set_access((void *)address, size, devices));
}

/* cuda.h is silent on this rule, but NVIDIA's CCCL keeps it. */
static void require_no_capture(CUstream stream)
{
    LOCKED;
    REQUIRE(!model_stream_captures(stream), "asking for a stream's context has ruined its capture");
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    require_no_capture(stream);
    int number = -1;
    enum sim_result result = model_stream_context(stream, &number);
    *context = handle_of(number);
    return answer(result);
}

struct CUgreenCtx_st; /* a toolkit before 12.4 lacks it */

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *regular, struct CUgreenCtx_st **green)
{
    REQUIRE(sim_machine()->driver_version >= 12050, "this driver has no cuStreamGetCtx_v2");
    require_no_capture(stream);
    int number = -1;
    enum sim_result result = model_stream_context(stream, &number);
    *regular = handle_of(model_regular_context(number));
    *green = number >= MODEL_GREEN ? (void *)handle_of(number) : NULL;
    return answer(result);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    bool capturing = false;
    enum sim_result result = model_stream_is_capturing(stream, &capturing);
    *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return answer(result);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    REQUIRE(flags == CU_EVENT_DISABLE_TIMING, "an event with flags %u is slow", flags);
    void *handle = NULL;
    enum sim_result result = model_event_create(&handle);
    *event = handle;
    return answer(result);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return answer(model_event_record(event, stream));
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    REQUIRE(sim_machine()->driver_version >= 12050, "this driver has no cuCtxRecordEvent");
    return answer(model_event_record_device(event, number_of(context)));
}

CUresult cuEventQuery(CUevent event)
{
    return answer(model_event_query(event));
}

CUresult cuEventDestroy(CUevent event)
{
    return answer(model_event_destroy(event));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
