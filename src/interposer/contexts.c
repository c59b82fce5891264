/* The list of context records, and the ways to wait for the contexts that can use a block. */
#include "interposer/contexts.h"

#include "interposer/driver.h"
#include "interposer/lock.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    FIRST_DRIVER_WITH_CONTEXT_EVENTS = 12050,
    POLL_INTERVAL_MICROSECONDS = 50,
    POLLS_IN_A_WAIT = 200,
    /* Even an idle device takes a few microseconds to complete an event. */
    POLLS_IN_A_CHECK = 4
};

static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(struct mtp_context *) contexts;
static atomic_bool is_forked_child;

static void note_fork(void)
{
    is_forked_child = true;
    contexts = NULL;
}

bool mtp_is_forked_child(void)
{
    return is_forked_child;
}

struct mtp_context *mtp_contexts(void)
{
    return contexts;
}

struct mtp_context *mtp_context_find(CUcontext handle)
{
    struct mtp_context *context = handle ? contexts : NULL;
    while (context && context->handle != handle)
        context = context->next;
    return context;
}

static CUcontext current_handle(void)
{
    CUcontext handle = NULL;
    return MTP_DRIVER(cuCtxGetCurrent, &handle) == MTP_CUDA_SUCCESS ? handle : NULL;
}

struct mtp_context *mtp_context_current(void)
{
    return mtp_context_find(current_handle());
}

struct mtp_context *mtp_context_find_primary(CUdevice device)
{
    struct mtp_context *context = contexts;
    while (context && (context->device != device || context->number != 0))
        context = context->next;
    return context;
}

bool mtp_context_add(CUcontext handle, CUdevice device, bool is_primary)
{
    MTP_HOLD(&adding);
    unsigned created = 0;
    for (struct mtp_context *it = contexts; it; it = it->next) {
        if (it->device != device || (it->number == 0) != is_primary)
            continue;
        if (is_primary || !it->handle) {
            it->handle = handle;
            return true;
        }
        created++;
    }
    struct mtp_context *context = calloc(1, sizeof *context);
    if (!context || (!contexts && pthread_atfork(NULL, NULL, note_fork) != 0)) {
        free(context);
        return false;
    }
    context->next = contexts;
    context->device = device;
    context->number = is_primary ? 0 : created + 1;
    context->handle = handle;
    /* We rely on glibc's default, which prefers readers. */
    pthread_rwlock_init(&context->lock, NULL);
    contexts = context;
    return true;
}

bool mtp_primary_context_is_active(CUdevice device)
{
    unsigned flags;
    int is_active = 0;
    CUresult result = MTP_DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &is_active);
    return result == MTP_CUDA_SUCCESS && is_active;
}

/* ---- Waiting ---- */

/* Waits in some way for the work of the context that is current. */
typedef CUresult wait_fn(CUcontext current);

static CUresult wait_in(CUcontext handle, CUcontext current, wait_fn *wait)
{
    if (handle == current)
        return wait(handle);
    CUresult result = MTP_DRIVER(cuCtxPushCurrent_v2, handle);
    if (result != MTP_CUDA_SUCCESS)
        return result;
    result = wait(handle);
    MTP_DRIVER(cuCtxPopCurrent_v2, &handle);
    return result;
}

/* Waits for a context that another thread may end meanwhile. The handle of a primary context stays
 * valid even then, so only a created context needs to be locked. */
static CUresult wait_in_other(struct mtp_context *context, CUcontext current, wait_fn *wait)
{
    if (context->number == 0)
        return mtp_primary_context_is_active(context->device)
                   ? wait_in(context->handle, current, wait)
                   : MTP_CUDA_SUCCESS;
    MTP_HOLD_FOR_READING(&context->lock);
    CUcontext handle = context->handle;
    return handle ? wait_in(handle, current, wait) : MTP_CUDA_SUCCESS;
}

/* Waits for the owner, for the current context even if it has no record, and for the owner's
 * possible peers. Pinned memory can be used by every context. An error from any context but the
 * owner is ignored, because a context that has ended or crashed has no work left. */
static CUresult wait_for_users(struct mtp_context *owner, enum mtp_memory_kind kind, wait_fn *wait)
{
    CUcontext current = current_handle();
    CUresult result = wait_in(owner->handle, current, wait);
    if (result == MTP_CUDA_SUCCESS && current && !mtp_context_find(current) &&
        wait(current) == MTP_CUDA_ERROR_NOT_READY)
        return MTP_CUDA_ERROR_NOT_READY;
    for (struct mtp_context *it = contexts; it && result == MTP_CUDA_SUCCESS; it = it->next) {
        bool is_user = kind == MTP_PINNED_MEMORY || it->handle == current ||
                       (owner->is_reached_by_peers && it->reaches_peers);
        if (it != owner && is_user && wait_in_other(it, current, wait) == MTP_CUDA_ERROR_NOT_READY)
            result = MTP_CUDA_ERROR_NOT_READY;
    }
    return result;
}

static CUresult synchronize(CUcontext current)
{
    (void)current;
    return MTP_DRIVER(cuCtxSynchronize);
}

CUresult mtp_contexts_synchronize(struct mtp_context *owner, enum mtp_memory_kind kind)
{
    return wait_for_users(owner, kind, synchronize);
}

/* Records an event behind all of the current context's work, and queries it a number of times.
 * Returns MTP_CUDA_ERROR_NOT_READY if the work is unfinished, or if there is no way to tell. */
static CUresult poll_context(CUcontext current, unsigned most_polls)
{
    int version = 0;
    MTP_DRIVER(cuDriverGetVersion, &version);
    if (version < FIRST_DRIVER_WITH_CONTEXT_EVENTS)
        return MTP_CUDA_ERROR_NOT_READY;
    CUevent event;
    CUresult result = MTP_DRIVER(cuEventCreate, &event, MTP_CU_EVENT_DISABLE_TIMING);
    if (result != MTP_CUDA_SUCCESS)
        return MTP_CUDA_ERROR_NOT_READY;
    bool is_recorded = MTP_DRIVER(cuCtxRecordEvent, current, event) == MTP_CUDA_SUCCESS;
    result = MTP_CUDA_ERROR_NOT_READY;
    for (unsigned polls = 0; is_recorded && polls < most_polls; polls++) {
        result = MTP_DRIVER(cuEventQuery, event);
        if (result != MTP_CUDA_ERROR_NOT_READY)
            break;
        usleep(POLL_INTERVAL_MICROSECONDS);
    }
    MTP_DRIVER(cuEventDestroy_v2, event);
    return result;
}

static CUresult wait_briefly(CUcontext current)
{
    return poll_context(current, POLLS_IN_A_WAIT);
}

static CUresult check_if_idle(CUcontext current)
{
    return poll_context(current, POLLS_IN_A_CHECK);
}

bool mtp_contexts_become_idle(struct mtp_context *owner, enum mtp_memory_kind kind)
{
    return wait_for_users(owner, kind, wait_briefly) == MTP_CUDA_SUCCESS;
}

bool mtp_contexts_are_idle(struct mtp_context *owner, enum mtp_memory_kind kind)
{
    return wait_for_users(owner, kind, check_if_idle) == MTP_CUDA_SUCCESS;
}
