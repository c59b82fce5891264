/* The driver for Huawei's Ascend devices. It uses the ACL runtime and each device's default
 * context. */
#include "backend/vendors.h"
#include "base/error.h"

enum {
    ALREADY_INITIALIZED = 100002,
    INVALID_PARAMETER = 100000,
    RUNTIME_INVALID_PARAMETER = 107000,
    NO_CONTEXT = 107002,
    STREAM_IN_OTHER_CONTEXT = 107003,
    NO_HOST_MEMORY = 200000,
    NO_DEVICE_MEMORY = 207001,

    HUGE_PAGES_FIRST = 0,
    MEMORY_DDR = 0,
    MEMORY_HBM = 1,
    EVENT_TRACKS_PROGRESS = 2,
    EVENT_COMPLETE = 1
};

#define FUNCTIONS(X)                                                                               \
    X(aclInit, int(const char *))                                                                  \
    X(aclrtGetDeviceCount, int(uint32_t *))                                                        \
    X(aclrtGetDevice, int(int32_t *))                                                              \
    X(aclrtSetDevice, int(int32_t))                                                                \
    X(aclrtGetCurrentContext, int(void **))                                                        \
    X(aclrtSetCurrentContext, int(void *))                                                         \
    X(aclrtSynchronizeDevice, int(void))                                                           \
    X(aclrtMalloc, int(void **, size_t, int))                                                      \
    X(aclrtFree, int(void *))                                                                      \
    X(aclrtMallocHost, int(void **, size_t))                                                       \
    X(aclrtFreeHost, int(void *))                                                                  \
    X(aclrtGetMemInfo, int(int, size_t *, size_t *))                                               \
    X(aclrtCreateEventExWithFlag, int(void **, uint32_t))                                          \
    X(aclrtRecordEvent, int(void *, void *))                                                       \
    X(aclrtQueryEventStatus, int(void *, int *))                                                   \
    X(aclrtDestroyEvent, int(void *))

static struct {
    FUNCTIONS(MTP_API_FIELD)
} api;

static const struct mtp_symbol symbols[] = {FUNCTIONS(MTP_API_SYMBOL){0}};

static mtpool_status check(const char *call, int code)
{
    switch (code) {
    case 0:
        return MTPOOL_OK;
    case NO_HOST_MEMORY:
    case NO_DEVICE_MEMORY:
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "%s: out of memory (%d)", call, code);
    case INVALID_PARAMETER:
    case RUNTIME_INVALID_PARAMETER:
    case STREAM_IN_OTHER_CONTEXT:
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "%s: invalid argument (%d)", call, code);
    default:
        return mtp_note_cause(MTPOOL_DRIVER_ERROR, "%s: error %d", call, code);
    }
}

#define CALL(name, ...) check(#name, api.name(__VA_ARGS__))

static mtpool_status start(int *count)
{
    int code = api.aclInit(NULL);
    if (code != 0 && code != ALREADY_INITIALIZED)
        return check("aclInit", code);
    uint32_t devices = 0;
    mtpool_status status = CALL(aclrtGetDeviceCount, &devices);
    *count = (int)devices;
    return status;
}

static mtpool_status current_device(int *device)
{
    int code = api.aclrtGetDevice(device);
    if (code != NO_CONTEXT)
        return check("aclrtGetDevice", code);
    *device = MTP_NO_DEVICE;
    return MTPOOL_OK;
}

static void *current_context(void)
{
    void *context = NULL;
    return api.aclrtGetCurrentContext(&context) == 0 ? context : NULL;
}

/* ACL cannot return a thread to having no context, so a thread that had none keeps ours. For that
 * reason the device is never released. */
static void restore_context(void *previous)
{
    if (previous)
        api.aclrtSetCurrentContext(previous);
}

/* Every call of aclrtSetDevice adds a reference to the device, so it is called only here. */
static mtpool_status retain(int device, void **context)
{
    void *previous = current_context();
    mtpool_status status = CALL(aclrtSetDevice, device);
    if (status == MTPOOL_OK)
        status = CALL(aclrtGetCurrentContext, context);
    restore_context(previous);
    return status;
}

static mtpool_status enter(struct mtp_visit *visit)
{
    visit->previous_context = current_context();
    return CALL(aclrtSetCurrentContext, visit->context);
}

static void leave(struct mtp_visit *visit)
{
    restore_context(visit->previous_context);
}

static mtpool_status alloc_device(size_t size, void **base)
{
    return CALL(aclrtMalloc, base, size, HUGE_PAGES_FIRST);
}

static mtpool_status free_device(void *base)
{
    return CALL(aclrtFree, base);
}

static mtpool_status alloc_pinned(size_t size, void **base)
{
    return CALL(aclrtMallocHost, base, size);
}

static mtpool_status free_pinned(void *base)
{
    return CALL(aclrtFreeHost, base);
}

/* Some models have no HBM, only DDR. */
static mtpool_status memory_info(size_t *available, size_t *total)
{
    if (api.aclrtGetMemInfo(MEMORY_HBM, available, total) == 0 && *total > 0)
        return MTPOOL_OK;
    return CALL(aclrtGetMemInfo, MEMORY_DDR, available, total);
}

static mtpool_status synchronize(void)
{
    return CALL(aclrtSynchronizeDevice);
}

static mtpool_status event_create(void **event)
{
    return CALL(aclrtCreateEventExWithFlag, event, EVENT_TRACKS_PROGRESS);
}

static mtpool_status event_record(void *event, void *stream)
{
    return CALL(aclrtRecordEvent, event, stream);
}

static mtpool_status event_query(void *event)
{
    int state = 0;
    mtpool_status status = CALL(aclrtQueryEventStatus, event, &state);
    return status == MTPOOL_OK && state != EVENT_COMPLETE ? MTPOOL_NOT_READY : status;
}

static void event_destroy(void *event)
{
    api.aclrtDestroyEvent(event);
}

static const struct mtp_driver driver = {
    .name = "Ascend",
    .libraries = (const char *const[]){"libacl_rt.so", "libascendcl.so", NULL},
    .symbols = symbols,
    .state = &(struct mtp_driver_state){0},
    .alignment = 64,
    .start = start,
    .current_device = current_device,
    .retain = retain,
    .enter = enter,
    .leave = leave,
    .alloc = alloc_device,
    .free = free_device,
    .alloc_pinned = alloc_pinned,
    .free_pinned = free_pinned,
    .memory_info = memory_info,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_record = event_record,
    .event_query = event_query,
    .event_destroy = event_destroy,
};

/* Ascend's operators may read up to 32 bytes past a block. */
MTP_DEFINE_KINDS(ascend, &driver, "padding=32");
