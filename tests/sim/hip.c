/* libamdhip64.so.7 */
#include "sim/model.h"

enum {
    HOST_MALLOC_PORTABLE = 1,
    EVENT_DISABLE_TIMING = 2,
    STREAM_NON_BLOCKING = 1
};

const struct model_vendor model_vendor = {
    .place = "hip", .alignment = 256, .rerecord_is_undefined = true, .query_reads_stream = true};

static const struct {
    unsigned code;
    const char *name;
} codes[SIM_RESULTS] = {
    [SIM_OK] = {0, "hipSuccess"},
    [SIM_NOT_READY] = {600, "hipErrorNotReady"},
    [SIM_OUT_OF_MEMORY] = {2, "hipErrorOutOfMemory"},
    [SIM_NOT_INITIALIZED] = {3, "hipErrorNotInitialized"},
    [SIM_NO_DEVICE] = {100, "hipErrorNoDevice"},
    [SIM_NO_CONTEXT] = {201, "hipErrorInvalidContext"},
    [SIM_WRONG_CONTEXT] = {400, "hipErrorInvalidHandle"},
    [SIM_CAPTURE_IN_THE_WAY] = {906, "hipErrorStreamCaptureImplicit"},
    [SIM_DEVICE_LOST] = {700, "hipErrorIllegalAddress"},
    [SIM_UNKNOWN_ERROR] = {999, "hipErrorUnknown"},
};

/* As in HIP_UPDATE_ERROR_STATE, neither success nor "not ready" replaces the last error. */
static unsigned answer(enum sim_result result)
{
    return codes[result == SIM_NOT_READY ? result : model_remember(result)].code;
}

unsigned hipPeekAtLastError(void)
{
    return codes[sim_last_error()].code;
}

unsigned hipGetLastError(void)
{
    return codes[model_take_last_error()].code;
}

const char *hipGetErrorName(unsigned code)
{
    for (size_t i = 0; i < SIM_RESULTS; i++)
        if (codes[i].code == code)
            return codes[i].name;
    return codes[SIM_UNKNOWN_ERROR].name;
}

unsigned hipGetDeviceCount(int *count)
{
    enum sim_result result = model_init();
    return answer(result == SIM_OK ? model_count_devices(count) : result);
}

unsigned hipGetDevice(int *device)
{
    *device = model_device();
    return answer(model_query());
}

unsigned hipSetDevice(int device)
{
    return answer(model_switch(device));
}

unsigned hipDeviceSynchronize(void)
{
    return answer(model_synchronize());
}

unsigned hipThreadExchangeStreamCaptureMode(unsigned *mode)
{
    return answer(model_exchange_capture_mode((int *)mode));
}

unsigned hipMalloc(void **base, size_t size)
{
    return answer(model_alloc(base, size));
}

unsigned hipFree(void *base)
{
    return answer(model_free(base));
}

unsigned hipHostMalloc(void **base, size_t size, unsigned flags)
{
    return answer(model_alloc_pinned(base, size, flags & HOST_MALLOC_PORTABLE));
}

unsigned hipHostFree(void *base)
{
    return answer(model_free_pinned(base));
}

unsigned hipMemGetInfo(size_t *available, size_t *total)
{
    return answer(model_memory_info(available, total));
}

unsigned hipStreamCreateWithPriority(void **stream, unsigned flags, int priority)
{
    (void)priority; /* any is clamped into range */
    REQUIRE(flags == STREAM_NON_BLOCKING, "a blocking stream would hold up the default stream");
    return answer(model_stream_create(stream));
}

unsigned hipStreamWaitEvent(void *stream, void *event, unsigned flags)
{
    REQUIRE(flags == 0, "a wait with flags %u is not simulated", flags);
    return answer(model_event_await(event, stream));
}

unsigned hipStreamQuery(void *stream)
{
    return answer(model_stream_query(stream));
}

/* Unlike CUDA's, it waits for the stream's work. */
unsigned hipStreamDestroy(void *stream)
{
    return answer(model_stream_finish_and_destroy(stream));
}

int hipGetStreamDeviceId(void *stream)
{
    int device = -1;
    model_stream_context(stream, &device);
    return device;
}

unsigned hipStreamIsCapturing(void *stream, unsigned *status)
{
    bool capturing = false;
    enum sim_result result = model_stream_is_capturing(stream, &capturing);
    *status = capturing;
    return answer(result);
}

unsigned hipEventCreateWithFlags(void **event, unsigned flags)
{
    REQUIRE(flags == EVENT_DISABLE_TIMING, "an event with flags %u is slow", flags);
    return answer(model_event_create(event));
}

unsigned hipEventRecord(void *event, void *stream)
{
    return answer(model_event_record(event, stream));
}

unsigned hipEventQuery(void *event)
{
    return answer(model_event_query(event));
}

unsigned hipEventDestroy(void *event)
{
    return answer(model_event_destroy(event));
}
