/* The driver for AMD devices. It uses the HIP runtime. */
#include "backend/cuda_codes.h"
#include "backend/hip_api.h"
#include "backend/vendors.h"
#include "base/error.h"

static struct {
    MTP_HIP_FUNCTIONS(MTP_API_FIELD)
} api;

static const struct mtp_symbol symbols[] = {MTP_HIP_FUNCTIONS(MTP_API_SYMBOL){0}};

#define CODE_OF(name, ...)                                                                         \
    MTP_KEEPING_LAST_ERROR(api.hipPeekAtLastError, api.hipGetLastError, api.name(__VA_ARGS__))

static mtpool_status check(const char *call, unsigned code)
{
    return code == 0 ? MTPOOL_OK : mtp_note_cuda_code(call, code, api.hipGetErrorName(code));
}

#define CALL(name, ...) check(#name, CODE_OF(name, __VA_ARGS__))

static mtpool_status start(int *count)
{
    return CALL(hipGetDeviceCount, count);
}

static mtpool_status current_device(int *device)
{
    return CALL(hipGetDevice, device);
}

static mtpool_status locate_stream(void *stream, struct mtp_stream_location *location)
{
    location->device = api.hipGetStreamDeviceId(stream);
    if (location->device < 0)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "%p is not a HIP stream", stream);
    return MTPOOL_OK;
}

static void restore_device(const struct mtp_visit *visit)
{
    if (visit->previous_device != visit->device)
        CODE_OF(hipSetDevice, visit->previous_device);
}

static mtpool_status enter(struct mtp_visit *visit)
{
    mtpool_status status = current_device(&visit->previous_device);
    if (status == MTPOOL_OK && visit->previous_device != visit->device)
        status = CALL(hipSetDevice, visit->device);
    if (status != MTPOOL_OK)
        return status;
    visit->previous_capture_mode = MTP_HIP_CAPTURE_MODE_RELAXED;
    status = CALL(hipThreadExchangeStreamCaptureMode, &visit->previous_capture_mode);
    if (status != MTPOOL_OK)
        restore_device(visit);
    return status;
}

static void leave(struct mtp_visit *visit)
{
    CODE_OF(hipThreadExchangeStreamCaptureMode, &visit->previous_capture_mode);
    restore_device(visit);
}

static mtpool_status alloc_device(size_t size, void **base)
{
    return CALL(hipMalloc, base, size);
}

static mtpool_status free_device(void *base)
{
    return CALL(hipFree, base);
}

static mtpool_status alloc_pinned(size_t size, void **base)
{
    return CALL(hipHostMalloc, base, size, MTP_HIP_HOST_MALLOC_PORTABLE);
}

static mtpool_status free_pinned(void *base)
{
    return CALL(hipHostFree, base);
}

static mtpool_status memory_info(size_t *available, size_t *total)
{
    return CALL(hipMemGetInfo, available, total);
}

static mtpool_status synchronize(void)
{
    return CALL(hipDeviceSynchronize);
}

static mtpool_status stream_is_capturing(void *stream, bool *capturing)
{
    unsigned capture = MTP_HIP_CAPTURE_STATUS_NONE;
    mtpool_status status = CALL(hipStreamIsCapturing, stream, &capture);
    *capturing = capture != MTP_HIP_CAPTURE_STATUS_NONE;
    return status;
}

static mtpool_status event_create(void **event)
{
    struct ihipEvent_t *created = NULL;
    mtpool_status status = CALL(hipEventCreateWithFlags, &created, MTP_HIP_EVENT_DISABLE_TIMING);
    *event = created;
    return status;
}

static mtpool_status event_record(void *event, void *stream)
{
    return CALL(hipEventRecord, event, stream);
}

static mtpool_status check_progress(const char *call, unsigned code)
{
    return code == MTP_HIP_ERROR_NOT_READY ? MTPOOL_NOT_READY
                                           : mtp_never_pending(check(call, code));
}

static mtpool_status event_query(void *event)
{
    return check_progress("hipEventQuery", CODE_OF(hipEventQuery, event));
}

static void event_destroy(void *event)
{
    CODE_OF(hipEventDestroy, event);
}

/* Streams of the same priority share a few hardware queues, and a stream that waits blocks its
 * whole queue. Relays use the low priority, because programs seldom do. */
static mtpool_status stream_create(void **stream)
{
    struct ihipStream_t *created = NULL;
    mtpool_status status = CALL(hipStreamCreateWithPriority, &created, MTP_HIP_STREAM_NON_BLOCKING,
                                MTP_HIP_STREAM_PRIORITY_LOW);
    *stream = created;
    return status;
}

static mtpool_status stream_wait(void *stream, void *event)
{
    return CALL(hipStreamWaitEvent, stream, event, 0);
}

static mtpool_status stream_query(void *stream)
{
    return check_progress("hipStreamQuery", CODE_OF(hipStreamQuery, stream));
}

static void stream_destroy(void *stream)
{
    CODE_OF(hipStreamDestroy, stream);
}

static const struct mtp_driver driver = {
    .name = "HIP",
    .libraries = (const char *const[]){"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                       "libamdhip64.so", NULL},
    .symbols = symbols,
    .state = &(struct mtp_driver_state){0},
    .alignment = 256,
    .has_cuda_stream_handles = true,
    .start = start,
    .current_device = current_device,
    .locate_stream = locate_stream,
    .enter = enter,
    .leave = leave,
    .alloc = alloc_device,
    .free = free_device,
    .alloc_pinned = alloc_pinned,
    .free_pinned = free_pinned,
    .memory_info = memory_info,
    .synchronize = synchronize,
    .stream_is_capturing = stream_is_capturing,
    .event_create = event_create,
    .event_record = event_record,
    .event_query = event_query,
    .event_destroy = event_destroy,
    .stream_create = stream_create,
    .stream_wait = stream_wait,
    .stream_query = stream_query,
    .stream_destroy = stream_destroy,
};

MTP_DEFINE_KINDS(hip, &driver, NULL);
