/* libcuda.so.1. cuda.h checks each signature, and gives each function its versioned name. */
#include "sim/cuda_face.h"

#include <stdlib.h>

enum {
    MAX_PUSHED = 8
};

const struct model_vendor model_vendor = {
    .place = "cuda", .alignment = 256, .alloc_page = SIM_PAGE, .needs_context = true};

bool (*cuda_more_attributes)(int attribute, int device, int *value);

static char contexts[MODEL_CONTEXTS];
static _Thread_local int covered_contexts[MAX_PUSHED];

CUcontext cuda_context_handle(int context)
{
    return context < 0 ? NULL : (CUcontext)(void *)&contexts[context];
}

int cuda_context_number(CUcontext context)
{
    uintptr_t number = (uintptr_t)context - (uintptr_t)contexts;
    REQUIRE(number < sizeof contexts, "%p is no context", (void *)context);
    return (int)number;
}

/* cuda.h names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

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
    else if (attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
        *value = sim_machine()->virtual_memory && sim_machine()->exportable_memory;
    else if (attribute == CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED ||
             attribute == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)
        *value = sim_machine()->registers_host_memory;
    else if (!cuda_more_attributes || !cuda_more_attributes((int)attribute, device, value))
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
        *context = cuda_context_handle(device);
    return answer(result);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return answer(model_release(device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = model_primary_is_active(device);
    return answer(model_query());
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE(model_thread.pushed < MAX_PUSHED, "contexts are pushed and not popped");
    covered_contexts[model_thread.pushed] = model_thread.context;
    enum sim_result result = model_switch(cuda_context_number(context));
    model_thread.pushed += result == SIM_OK;
    return answer(result);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    REQUIRE(model_thread.pushed > 0, "the application's context is popped");
    if (context)
        *context = cuda_context_handle(model_thread.context);
    model_thread.context = covered_contexts[--model_thread.pushed];
    return answer(model_query());
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    if (context)
        return answer(model_switch(cuda_context_number(context)));
    if (model_thread.pushed > 0)
        return cuCtxPopCurrent(NULL);
    model_thread.context = -1;
    return answer(model_query());
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = cuda_context_handle(model_thread.context);
    return answer(model_cheap_query());
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    enum sim_result result = model_cheap_query();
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

/* cuda.h is silent on this rule, but NVIDIA's CCCL keeps it. */
static void require_no_capture(CUstream stream)
{
    LOCKED;
    REQUIRE(!model_stream_captures(stream), "asking what a stream is has ruined its capture");
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    require_no_capture(stream);
    int number = -1;
    enum sim_result result = model_stream_context(stream, &number);
    *context = cuda_context_handle(number);
    return answer(result);
}

struct CUgreenCtx_st; /* a toolkit before 12.4 lacks it */

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *regular, struct CUgreenCtx_st **green)
{
    REQUIRE(sim_machine()->driver_version >= 12050, "this driver has no cuStreamGetCtx_v2");
    require_no_capture(stream);
    int number = -1;
    enum sim_result result = model_stream_context(stream, &number);
    *regular = cuda_context_handle(model_regular_context(number));
    *green = number >= MODEL_GREEN ? (void *)cuda_context_handle(number) : NULL;
    return answer(result);
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    require_no_capture(stream);
    struct model_stream_traits traits = {0};
    enum sim_result result = model_stream_describe(stream, &traits);
    *id = traits.id;
    return answer(result);
}

/* Toolkits from 13 on declare only a later version. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    REQUIRE(!dependencies && !count, "a capture's dependencies are not simulated");
    struct model_capture_info info = {0};
    enum sim_result result = sim_machine()->counts_cheap_queries || model_any_capture()
                                 ? model_capture_info(stream, &info)
                                 : model_cheap_query();
    *status = cuda_capture_status(info);
    if (id)
        *id = info.id;
    if (graph)
        *graph = (CUgraph)info.graph;
    return answer(result);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return cuStreamGetCaptureInfo_v2(stream, status, NULL, NULL, NULL, NULL);
}

/* Only an object with one reference, which a graph takes over, is simulated. */
struct CUuserObject_st {
    void *object;
    CUhostFn destroy;
};

CUresult cuUserObjectCreate(CUuserObject *created, void *object, CUhostFn destroy,
                            unsigned references, unsigned flags)
{
    REQUIRE(references == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            "such a user object is not simulated");
    *created = model_new(sizeof **created);
    **created = (struct CUuserObject_st){object, destroy};
    return answer(model_query());
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    REQUIRE(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, "such a reference is not simulated");
    enum sim_result result =
        model_graph_attach((struct sim_graph *)graph, object->destroy, object->object);
    free(object);
    return answer(result);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    REQUIRE(flags == 0, "a wait with flags %u is not simulated", flags);
    return answer(model_event_follow(event, stream));
}

CUresult cuStreamQuery(CUstream stream)
{
    return answer(model_stream_query(stream));
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return answer(model_stream_synchronize(stream));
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
    return answer(model_event_record_device(event, cuda_context_number(context)));
}

CUresult cuEventQuery(CUevent event)
{
    return answer(model_event_query(event));
}

CUresult cuEventSynchronize(CUevent event)
{
    return answer(model_event_synchronize(event));
}

CUresult cuEventDestroy(CUevent event)
{
    return answer(model_event_destroy(event));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
