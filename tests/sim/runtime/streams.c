/* The runtime's streams and events. They are the driver's too. */
#include "sim/runtime/runtime.h"

#include <string.h>

enum {
    LOWEST_PRIORITY = 0,
    HIGHEST_PRIORITY = -5
};

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest)
{
    if (lowest)
        *lowest = LOWEST_PRIORITY;
    if (highest)
        *highest = HIGHEST_PRIORITY;
    return RUNTIME(SIM_OK);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    priority = priority > LOWEST_PRIORITY ? LOWEST_PRIORITY : priority;
    priority = priority < HIGHEST_PRIORITY ? HIGHEST_PRIORITY : priority;
    void *handle = NULL;
    cudaError_t error =
        RUNTIME(model_stream_open(&handle, !(flags & cudaStreamNonBlocking), priority));
    *stream = handle;
    return error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return cudaStreamCreateWithPriority(stream, flags, LOWEST_PRIORITY);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return RUNTIME(model_stream_close(stream));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority)
{
    struct model_stream_traits traits = {0};
    cudaError_t error = RUNTIME(model_stream_describe(stream, &traits));
    *priority = traits.priority;
    return error;
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags)
{
    struct model_stream_traits traits = {0};
    cudaError_t error = RUNTIME(model_stream_describe(stream, &traits));
    *flags = traits.kind == MODEL_STREAM_NON_BLOCKING ? cudaStreamNonBlocking : cudaStreamDefault;
    return error;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id)
{
    return RUNTIME(SIM_OK) ?: (cudaError_t)cuStreamGetId(stream, id);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return RUNTIME(model_stream_query(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return RUNTIME(model_stream_synchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    REQUIRE(flags == cudaEventWaitDefault, "a wait for an external event is not simulated");
    return RUNTIME(model_event_follow(event, stream));
}

static enum sim_result create_event(void **event, unsigned flags)
{
    if (!(flags & cudaEventInterprocess))
        return model_event_create(event);
    return flags & cudaEventDisableTiming ? model_event_create_shareable(event) : SIM_INVALID_VALUE;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    void *handle = NULL;
    cudaError_t error = RUNTIME(create_event(&handle, flags));
    *event = handle;
    return error;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return RUNTIME_WITHOUT_CONTEXT(model_event_destroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return RUNTIME(model_event_record(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    REQUIRE(flags == cudaEventRecordDefault, "an external event is not simulated");
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return RUNTIME_WITHOUT_CONTEXT(model_event_query(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return RUNTIME_WITHOUT_CONTEXT(model_event_synchronize(event));
}

/* The time between the two records, since work takes none. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    uint64_t from = 0;
    uint64_t to = 0;
    cudaError_t error = RUNTIME(model_event_time(start, &from) ?: model_event_time(end, &to));
    *milliseconds = (float)(int64_t)(to - from) / 1e6F;
    return error;
}

cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event)
{
    struct model_ticket ticket = {0};
    cudaError_t error = RUNTIME(model_event_share(event, &ticket));
    *handle = (cudaIpcEventHandle_t){0};
    memcpy(handle, &ticket, sizeof ticket);
    return error;
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle)
{
    struct model_ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    void *opened = NULL;
    cudaError_t error = RUNTIME(model_event_open_shared(&opened, ticket));
    *event = opened;
    return error;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
