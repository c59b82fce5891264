/* The driver for NVIDIA devices. It uses CUDA's driver API and each device's primary context. */
#include "backend/cuda_api.h"
#include "backend/cuda_codes.h"
#include "backend/vendors.h"
#include "base/error.h"

enum {
    FIRST_WITH_CONTEXT_EVENTS = 12050
};

static int driver_version;
static int device_count;

#define QUOTE(name) #name
#define SYMBOL(name) {QUOTE(name), (void *)&mtp_cuda.name, false},
#define OPTIONAL_SYMBOL(name) {QUOTE(name), (void *)&mtp_cuda.name, true},

static const struct mtp_symbol symbols[] = {
    OPTIONAL_SYMBOL(cuCtxRecordEvent) OPTIONAL_SYMBOL(cuStreamGetCtx_v2)
        MTP_CUDA_SHARING_FUNCTIONS(OPTIONAL_SYMBOL) MTP_CUDA_REGISTERING_FUNCTIONS(OPTIONAL_SYMBOL)
            MTP_CUDA_FUNCTIONS(SYMBOL){0},
};

static mtpool_status start(int *count)
{
    mtpool_status status = CUDA_CALL(cuInit, 0);
    if (status == MTPOOL_OK)
        status = CUDA_CALL(cuDriverGetVersion, &driver_version);
    if (status == MTPOOL_OK)
        status = CUDA_CALL(cuDeviceGetCount, &device_count);
    for (int i = 0; i < device_count && i < MTP_MAX_DEVICES && status == MTPOOL_OK; i++)
        status = CUDA_CALL(cuDeviceGet, &mtp_cuda.devices[i], i);
    *count = device_count;
    return status;
}

static mtpool_status current_device(int *device)
{
    CUdevice handle;
    CUresult result = mtp_cuda.cuCtxGetDevice(&handle);
    *device = MTP_NO_DEVICE;
    for (int i = 0; i < device_count && result == CUDA_SUCCESS; i++)
        if (mtp_cuda.devices[i] == handle)
            *device = i;
    return result == CUDA_ERROR_INVALID_CONTEXT ? MTPOOL_OK
                                                : mtp_cuda_check("cuCtxGetDevice", result);
}

static void *current_context(void)
{
    CUcontext context = NULL;
    mtp_cuda.cuCtxGetCurrent(&context);
    return context;
}

static bool device_is_used(int device)
{
    unsigned flags;
    int active;
    CUresult result =
        mtp_cuda.cuDevicePrimaryCtxGetState(mtp_cuda.devices[device], &flags, &active);
    return result != CUDA_SUCCESS || active;
}

static void pop_context(void)
{
    CUcontext popped;
    mtp_cuda.cuCtxPopCurrent(&popped);
}

static mtpool_status stream_is_capturing(void *stream, bool *capturing)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    mtpool_status status = CUDA_CALL(cuStreamIsCapturing, stream, &capture);
    *capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return status;
}

static bool can_record_device(void)
{
    return driver_version >= FIRST_WITH_CONTEXT_EVENTS && mtp_cuda.cuCtxRecordEvent;
}

/* Fencing a green context's stream may need a device fence. If the driver has no device fences, we
 * use the older call, which reports such a stream as being in a foreign context. */
static mtpool_status find_context(void *stream, CUcontext *context, bool *is_green)
{
    if (!can_record_device() || !mtp_cuda.cuStreamGetCtx_v2)
        return CUDA_CALL(cuStreamGetCtx, stream, context);
    struct CUgreenCtx_st *green = NULL;
    mtpool_status status = CUDA_CALL(cuStreamGetCtx_v2, stream, context, &green);
    *is_green = green != NULL;
    return status;
}

/* Asking for the context of a capturing stream may invalidate the capture, so that is checked
 * first. */
static mtpool_status locate_stream(void *stream, struct mtp_stream_location *location)
{
    CUcontext owner;
    mtpool_status status = mtp_unless_capturing(stream_is_capturing, stream);
    if (status == MTPOOL_OK)
        status = find_context(stream, &owner, &location->is_green);
    if (status == MTPOOL_OK)
        status = CUDA_CALL(cuCtxPushCurrent, owner);
    if (status != MTPOOL_OK)
        return status;
    location->context = owner;
    status = current_device(&location->device);
    pop_context();
    if (status == MTPOOL_OK && location->device == MTP_NO_DEVICE)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream's context has no device");
    return status;
}

static mtpool_status retain(int device, void **context)
{
    CUcontext primary = NULL;
    mtpool_status status = CUDA_CALL(cuDevicePrimaryCtxRetain, &primary, mtp_cuda.devices[device]);
    *context = primary;
    return status;
}

static void release(int device)
{
    mtp_cuda.cuDevicePrimaryCtxRelease(mtp_cuda.devices[device]);
}

static mtpool_status enter(struct mtp_visit *visit)
{
    mtpool_status status = CUDA_CALL(cuCtxPushCurrent, visit->context);
    if (status != MTPOOL_OK)
        return status;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    status = CUDA_CALL(cuThreadExchangeStreamCaptureMode, &mode);
    visit->previous_capture_mode = mode;
    if (status != MTPOOL_OK)
        pop_context();
    return status;
}

static void leave(struct mtp_visit *visit)
{
    CUstreamCaptureMode mode = visit->previous_capture_mode;
    mtp_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    pop_context();
}

static mtpool_status alloc_device(size_t size, void **base)
{
    CUdeviceptr address = 0;
    mtpool_status status = CUDA_CALL(cuMemAlloc, &address, size);
    *base = (void *)(uintptr_t)address;
    return status;
}

static mtpool_status free_device(void *base)
{
    return CUDA_CALL(cuMemFree, (uintptr_t)base);
}

static mtpool_status alloc_pinned(size_t size, void **base)
{
    return CUDA_CALL(cuMemHostAlloc, base, size, CU_MEMHOSTALLOC_PORTABLE);
}

static mtpool_status free_pinned(void *base)
{
    return CUDA_CALL(cuMemFreeHost, base);
}

static bool can_register(void)
{
    if (!mtp_cuda.cuMemHostRegister)
        return false;
    for (int device = 0; device < device_count; device++)
        if (!mtp_cuda_supports(device, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) ||
            !mtp_cuda_supports(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM))
            return false;
    return true;
}

static mtpool_status register_host(void *base, size_t size)
{
    return CUDA_CALL(cuMemHostRegister, base, size,
                     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

static mtpool_status unregister_host(void *base)
{
    return CUDA_CALL(cuMemHostUnregister, base);
}

static mtpool_status memory_info(size_t *available, size_t *total)
{
    return CUDA_CALL(cuMemGetInfo, available, total);
}

static mtpool_status synchronize(void)
{
    return CUDA_CALL(cuCtxSynchronize);
}

static mtpool_status event_create(void **event)
{
    CUevent created = NULL;
    mtpool_status status = CUDA_CALL(cuEventCreate, &created, CU_EVENT_DISABLE_TIMING);
    *event = created;
    return status;
}

static mtpool_status event_record(void *event, void *stream)
{
    CUresult result = mtp_cuda.cuEventRecord(event, stream);
    mtpool_status status = mtp_cuda_check("cuEventRecord", result);
    return result == CUDA_ERROR_INVALID_HANDLE ? MTPOOL_INVALID_ARGUMENT : status;
}

static mtpool_status event_query(void *event)
{
    CUresult result = mtp_cuda.cuEventQuery(event);
    if (result == CUDA_ERROR_NOT_READY)
        return MTPOOL_NOT_READY;
    return mtp_never_pending(mtp_cuda_check("cuEventQuery", result));
}

static void event_destroy(void *event)
{
    mtp_cuda.cuEventDestroy(event);
}

static mtpool_status event_record_device(void *event, void *context)
{
    return CUDA_CALL(cuCtxRecordEvent, context, event);
}

static const struct mtp_driver driver = {
    .name = "CUDA",
    .libraries = (const char *const[]){"libcuda.so.1", NULL},
    .symbols = symbols,
    .state = &(struct mtp_driver_state){0},
    .alignment = 256,
    .alloc_granularity = 2 << 20,
    .has_cuda_stream_handles = true,
    .start = start,
    .current_device = current_device,
    .current_context = current_context,
    .device_is_used = device_is_used,
    .locate_stream = locate_stream,
    .retain = retain,
    .release = release,
    .enter = enter,
    .leave = leave,
    .alloc = alloc_device,
    .free = free_device,
    .alloc_pinned = alloc_pinned,
    .free_pinned = free_pinned,
    .can_register = can_register,
    .register_host = register_host,
    .unregister_host = unregister_host,
    .memory_info = memory_info,
    .synchronize = synchronize,
    .stream_is_capturing = stream_is_capturing,
    .event_create = event_create,
    .event_record = event_record,
    .event_query = event_query,
    .event_destroy = event_destroy,
    .can_record_device = can_record_device,
    .event_record_device = event_record_device,
    .open_virtual = mtp_cuda_open_virtual,
    .close_virtual = mtp_cuda_close_virtual,
};

/* The cudaIpc calls do not work on virtual memory, so it is off by default. */
MTP_DEFINE_KINDS(cuda, &driver, "virtual=off");
