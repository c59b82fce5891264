/* The driver for Cambricon's MLU devices. It uses the CNRT runtime, which calls a stream a queue
 * and an event a notifier. */
#include "backend/vendors.h"
#include "base/error.h"

enum {
    NOT_READY = 1,
    BUSY = 632014, /* older releases return this instead of NOT_READY */
    INVALID_ARGUMENTS = 100006,
    OF_ANOTHER_DEVICE = 632006,
    NO_HOST_MEMORY = 100010,
    NO_DEVICE_MEMORY = 100100,

    NOTIFIER_WITHOUT_TIMING = 4
};

#define FUNCTIONS(X)                                                                               \
    X(cnrtPeekAtLastError, int(void))                                                              \
    X(cnrtGetLastError, int(void))                                                                 \
    X(cnrtGetDeviceCount, int(unsigned *))                                                         \
    X(cnrtGetDevice, int(int *))                                                                   \
    X(cnrtSetDevice, int(int))                                                                     \
    X(cnrtSyncDevice, int(void))                                                                   \
    X(cnrtMalloc, int(void **, size_t))                                                            \
    X(cnrtFree, int(void *))                                                                       \
    X(cnrtHostMalloc, int(void **, size_t))                                                        \
    X(cnrtFreeHost, int(void *))                                                                   \
    X(cnrtMemGetInfo, int(size_t *, size_t *))                                                     \
    X(cnrtNotifierCreateWithFlags, int(void **, unsigned))                                         \
    X(cnrtPlaceNotifier, int(void *, void *))                                                      \
    X(cnrtQueryNotifier, int(void *))                                                              \
    X(cnrtNotifierDestroy, int(void *))

static struct {
    FUNCTIONS(MTP_API_FIELD)
} api;

static const struct mtp_symbol symbols[] = {FUNCTIONS(MTP_API_SYMBOL){0}};

#define CODE_OF(name, ...)                                                                         \
    MTP_KEEPING_LAST_ERROR(api.cnrtPeekAtLastError, api.cnrtGetLastError, api.name(__VA_ARGS__))

static mtpool_status check(const char *call, int code)
{
    if (code == 0)
        return MTPOOL_OK;
    if (code == NO_HOST_MEMORY || code == NO_DEVICE_MEMORY)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "%s: out of memory (%d)", call, code);
    bool is_refusal = code == INVALID_ARGUMENTS || code == OF_ANOTHER_DEVICE;
    return mtp_note_cause(is_refusal ? MTPOOL_INVALID_ARGUMENT : MTPOOL_DRIVER_ERROR,
                          "%s: error %d", call, code);
}

#define CALL(name, ...) check(#name, CODE_OF(name, __VA_ARGS__))

static mtpool_status start(int *count)
{
    unsigned devices = 0;
    mtpool_status status = CALL(cnrtGetDeviceCount, &devices);
    *count = (int)devices;
    return status;
}

static mtpool_status current_device(int *device)
{
    return CALL(cnrtGetDevice, device);
}

static mtpool_status enter(struct mtp_visit *visit)
{
    mtpool_status status = current_device(&visit->previous_device);
    return status == MTPOOL_OK ? CALL(cnrtSetDevice, visit->device) : status;
}

static void leave(struct mtp_visit *visit)
{
    if (visit->previous_device != visit->device)
        CODE_OF(cnrtSetDevice, visit->previous_device);
}

static mtpool_status alloc_device(size_t size, void **base)
{
    return CALL(cnrtMalloc, base, size);
}

static mtpool_status free_device(void *base)
{
    return CALL(cnrtFree, base);
}

static mtpool_status alloc_pinned(size_t size, void **base)
{
    return CALL(cnrtHostMalloc, base, size);
}

static mtpool_status free_pinned(void *base)
{
    return CALL(cnrtFreeHost, base);
}

static mtpool_status memory_info(size_t *available, size_t *total)
{
    return CALL(cnrtMemGetInfo, available, total);
}

static mtpool_status synchronize(void)
{
    return CALL(cnrtSyncDevice);
}

static mtpool_status event_create(void **event)
{
    return CALL(cnrtNotifierCreateWithFlags, event, NOTIFIER_WITHOUT_TIMING);
}

static mtpool_status event_record(void *event, void *stream)
{
    return CALL(cnrtPlaceNotifier, event, stream);
}

static mtpool_status event_query(void *event)
{
    int code = CODE_OF(cnrtQueryNotifier, event);
    return code == NOT_READY || code == BUSY ? MTPOOL_NOT_READY : check("cnrtQueryNotifier", code);
}

static void event_destroy(void *event)
{
    CODE_OF(cnrtNotifierDestroy, event);
}

static const struct mtp_driver driver = {
    .name = "MLU",
    .libraries = (const char *const[]){"libcnrt.so", NULL},
    .symbols = symbols,
    .state = &(struct mtp_driver_state){0},
    .alignment = 64,
    .start = start,
    .current_device = current_device,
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

MTP_DEFINE_KINDS(mlu, &driver, NULL);
