/* libcnrt.so, the runtime of Cambricon's MLU devices. */
#include "sim/model.h"

#include <stdatomic.h>

enum {
    NOTIFIER_DISABLE_TIMING_ALL = 4,
    BUSY = 632014
};

const struct model_vendor model_vendor = {.place = "mlu", .alignment = 64};

static const int codes[SIM_RESULTS] = {
    [SIM_NOT_READY] = 1,          [SIM_OUT_OF_MEMORY] = 100100, [SIM_NOT_INITIALIZED] = 100002,
    [SIM_NO_DEVICE] = 100004,     [SIM_WRONG_CONTEXT] = 100006, [SIM_DEVICE_LOST] = 100124,
    [SIM_UNKNOWN_ERROR] = 999991,
};

static int answer(enum sim_result result)
{
    return codes[model_remember(result)];
}

int cnrtPeekAtLastError(void)
{
    return codes[sim_last_error()];
}

int cnrtGetLastError(void)
{
    return codes[model_take_last_error()];
}

int cnrtGetDeviceCount(unsigned *count)
{
    enum sim_result result = model_init();
    return answer(result == SIM_OK ? model_count_devices((int *)count) : result);
}

int cnrtGetDevice(int *device)
{
    *device = model_device();
    return answer(model_query());
}

int cnrtSetDevice(int device)
{
    return answer(model_switch(device));
}

int cnrtSyncDevice(void)
{
    return answer(model_synchronize());
}

int cnrtMalloc(void **base, size_t size)
{
    return answer(model_alloc(base, size));
}

int cnrtFree(void *base)
{
    return answer(model_free(base));
}

int cnrtHostMalloc(void **base, size_t size)
{
    enum sim_result result = model_alloc_pinned(base, size, true);
    int code = answer(result);
    return result == SIM_OUT_OF_MEMORY ? 100010 : code;
}

int cnrtFreeHost(void *base)
{
    return answer(model_free_pinned(base));
}

int cnrtMemGetInfo(size_t *available, size_t *total)
{
    return answer(model_memory_info(available, total));
}

int cnrtNotifierCreateWithFlags(void **notifier, unsigned flags)
{
    REQUIRE(flags == NOTIFIER_DISABLE_TIMING_ALL, "a notifier with flags %u is slow", flags);
    return answer(model_event_create(notifier));
}

/* cnrt.h names no code for a queue of another device. These could each be meant, and come in turn:
 * cnrtErrorArgsInvalid, cnrtErrorDevice and cnrtErrorCndrvFuncCall. */
int cnrtPlaceNotifier(void *notifier, void *queue)
{
    static const int refusals[] = {100006, 632006, 632015};
    static atomic_uint turn;
    enum sim_result result = model_event_record(notifier, queue);
    int code = answer(result);
    return result == SIM_WRONG_CONTEXT ? refusals[turn++ % (sizeof refusals / sizeof *refusals)]
                                       : code;
}

/* Releases differ in how they say "pending", so this one says it both ways in turn. */
int cnrtQueryNotifier(void *notifier)
{
    enum sim_result result = model_event_query(notifier);
    int code = answer(result);
    return result == SIM_NOT_READY && sim_calls(SIM_EVENT_QUERY) % 2 ? BUSY : code;
}

int cnrtNotifierDestroy(void *notifier)
{
    return answer(model_event_destroy(notifier));
}
