/* libacl_rt.so, the runtime of Ascend devices. */
#include "sim/model.h"

#include <stdatomic.h>

enum {
    ALREADY_INITIALIZED = 100002,
    MEMORY_HBM = 1,
    LAST_MALLOC_POLICY = 2,
    EVENT_SYNC_OR_PROGRESS = 3
};

const struct model_vendor model_vendor = {
    .place = "ascend", .alignment = 64, .needs_context = true};

static const int codes[SIM_RESULTS] = {
    [SIM_OUT_OF_MEMORY] = 207001, [SIM_NOT_INITIALIZED] = 100001, [SIM_NO_DEVICE] = 207004,
    [SIM_NO_CONTEXT] = 107002,    [SIM_WRONG_CONTEXT] = 107003,   [SIM_DEVICE_LOST] = 507015,
    [SIM_UNKNOWN_ERROR] = 500000,
};

static char contexts[SIM_MAX_DEVICES];

int aclInit(const char *configuration)
{
    (void)configuration;
    static atomic_bool initialized;
    enum sim_result result = model_init();
    if (result != SIM_OK)
        return codes[result];
    bool by_application = sim_current_device() >= 0;
    return atomic_exchange(&initialized, true) || by_application ? ALREADY_INITIALIZED : 0;
}

int aclrtGetDeviceCount(uint32_t *count)
{
    return codes[model_count_devices((int *)count)];
}

int aclrtGetDevice(int32_t *device)
{
    enum sim_result result = model_query();
    if (result == SIM_OK && model_thread.context < 0)
        result = SIM_NO_CONTEXT;
    if (result == SIM_OK)
        *device = model_thread.context;
    return codes[result];
}

int aclrtSetDevice(int32_t device)
{
    enum sim_result result = model_retain(device);
    return codes[result == SIM_OK ? model_switch(device) : result];
}

int aclrtGetCurrentContext(void **context)
{
    int32_t device = 0;
    int code = aclrtGetDevice(&device);
    if (code == 0)
        *context = &contexts[device];
    return code;
}

int aclrtSetCurrentContext(void *context)
{
    uintptr_t device = (uintptr_t)context - (uintptr_t)contexts;
    REQUIRE(device < sizeof contexts, "%p is no context", context);
    return codes[model_switch((int)device)];
}

int aclrtSynchronizeDevice(void)
{
    return codes[model_synchronize()];
}

int aclrtMalloc(void **base, size_t size, int policy)
{
    REQUIRE(policy >= 0 && policy <= LAST_MALLOC_POLICY, "there is no policy %d", policy);
    return codes[model_alloc(base, size)];
}

int aclrtFree(void *base)
{
    return codes[model_free(base)];
}

int aclrtMallocHost(void **base, size_t size)
{
    return codes[model_alloc_pinned(base, size, true)];
}

int aclrtFreeHost(void *base)
{
    return codes[model_free_pinned(base)];
}

int aclrtGetMemInfo(int kind, size_t *available, size_t *total)
{
    *available = *total = 0;
    return codes[kind == MEMORY_HBM ? model_memory_info(available, total) : model_query()];
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags)
{
    REQUIRE(flags & EVENT_SYNC_OR_PROGRESS, "an event with flags %u tracks nothing", flags);
    return codes[model_event_create(event)];
}

int aclrtRecordEvent(void *event, void *stream)
{
    return codes[model_event_record(event, stream)];
}

int aclrtQueryEventStatus(void *event, int *complete)
{
    enum sim_result result = model_event_query(event);
    *complete = result == SIM_OK;
    return result == SIM_NOT_READY ? 0 : codes[result];
}

int aclrtDestroyEvent(void *event)
{
    return codes[model_event_destroy(event)];
}
