/* The replacements for the calls that create, connect and end contexts. When a context ends, the
 * driver frees all of its memory, so its pools must be destroyed too. */
#include "interposer/captures.h"
#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/memory.h"
#include "interposer/pool.h"

/* Records a context that the driver has just returned. A free cannot wait for a context that has no
 * record, so pooling stops if there is no memory for one. */
static CUresult note_context(CUresult result, const CUcontext *handle, CUdevice device,
                             bool is_primary)
{
    if (result == MTP_CUDA_SUCCESS && !mtp_context_add(*handle, device, is_primary))
        mtp_stop_pooling();
    return result;
}

/* Takes the context's lock for writing. Returns false if there is no record, or if this thread
 * holds the lock already because the driver has called back while it ends the context. */
static bool begin_ending(struct mtp_context *context)
{
    return context && pthread_rwlock_wrlock(&context->lock) == 0;
}

/* Drops all that we keep for a context that has ended. The caller holds its lock for writing. */
static void forget(struct mtp_context *context)
{
    mtp_pools_discard(context);
    mtp_captures_forget(context->handle);
    context->reaches_peers = false;
    context->is_reached_by_peers = false;
}

/* ---- Primary contexts ---- */

/* After a release, we ask the driver whether the context is still active. If another thread
 * retained it again in between, we would not notice that it had ended. The lock prevents that. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device)
{
    struct mtp_context *context = mtp_context_find_primary(device);
    MTP_HOLD_FOR_READING(context ? &context->lock : NULL);
    CUresult result = MTP_WITH_RETRY(MTP_DRIVER(cuDevicePrimaryCtxRetain, handle, device));
    return note_context(result, handle, device, true);
}

static CUresult release_or_reset(CUdevice device, enum mtp_call call, bool is_reset)
{
    __typeof__(cuDevicePrimaryCtxRelease) *function = mtp_driver_function(call);
    if (!function)
        return MTP_CUDA_ERROR_NOT_SUPPORTED;
    struct mtp_context *context = mtp_context_find_primary(device);
    if (!begin_ending(context))
        return function(device);
    CUresult result = function(device);
    if ((is_reset && result == MTP_CUDA_SUCCESS) || !mtp_primary_context_is_active(device))
        forget(context);
    pthread_rwlock_unlock(&context->lock);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return release_or_reset(device, MTP_CALL_cuDevicePrimaryCtxRelease, false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return release_or_reset(device, MTP_CALL_cuDevicePrimaryCtxRelease_v2, false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return release_or_reset(device, MTP_CALL_cuDevicePrimaryCtxReset, true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return release_or_reset(device, MTP_CALL_cuDevicePrimaryCtxReset_v2, true);
}

/* ---- Created contexts ---- */

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device)
{
    CUresult result = MTP_WITH_RETRY(MTP_DRIVER(cuCtxCreate_v2, handle, flags, device));
    return note_context(result, handle, device, false);
}

CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinities, int count,
                        unsigned flags, CUdevice device)
{
    CUresult result =
        MTP_WITH_RETRY(MTP_DRIVER(cuCtxCreate_v3, handle, affinities, count, flags, device));
    return note_context(result, handle, device, false);
}

CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device)
{
    CUresult result = MTP_WITH_RETRY(MTP_DRIVER(cuCtxCreate_v4, handle, parameters, flags, device));
    return note_context(result, handle, device, false);
}

/* cuCtxDetach() undoes a cuCtxAttach() if there has been one, and otherwise destroys the context.
 */
static CUresult destroy_or_detach(CUcontext handle, enum mtp_call call)
{
    __typeof__(cuCtxDestroy) *function = mtp_driver_function(call);
    if (!function)
        return MTP_CUDA_ERROR_NOT_SUPPORTED;
    struct mtp_context *context = mtp_context_find(handle);
    if (!begin_ending(context))
        return function(handle);
    CUresult result = function(handle);
    if (result == MTP_CUDA_SUCCESS && call == MTP_CALL_cuCtxDetach && context->attachments) {
        context->attachments--;
    } else if (result == MTP_CUDA_SUCCESS && context->number != 0) {
        forget(context);
        context->attachments = 0;
        context->handle = NULL;
    } else if (result == MTP_CUDA_SUCCESS && !mtp_primary_context_is_active(context->device)) {
        forget(context);
    }
    pthread_rwlock_unlock(&context->lock);
    return result;
}

CUresult cuCtxDestroy(CUcontext handle)
{
    return destroy_or_detach(handle, MTP_CALL_cuCtxDestroy);
}

CUresult cuCtxDestroy_v2(CUcontext handle)
{
    return destroy_or_detach(handle, MTP_CALL_cuCtxDestroy_v2);
}

CUresult cuCtxDetach(CUcontext handle)
{
    return destroy_or_detach(handle, MTP_CALL_cuCtxDetach);
}

CUresult cuCtxAttach(CUcontext *handle, unsigned flags)
{
    CUresult result = MTP_DRIVER(cuCtxAttach, handle, flags);
    struct mtp_context *context = result == MTP_CUDA_SUCCESS ? mtp_context_find(*handle) : NULL;
    if (context)
        context->attachments++;
    return result;
}

/* ---- Peers ---- */

/* The current context can now use all of the peer's memory, so a free there must wait for its work
 * too. A green context has no record, but waiting for its primary context covers its work. */
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    CUresult result = MTP_WITH_RETRY(MTP_DRIVER(cuCtxEnablePeerAccess, peer, flags));
    if (result != MTP_CUDA_SUCCESS && result != MTP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return result;
    struct mtp_context *owner = mtp_context_find(peer);
    struct mtp_context *user = mtp_context_current();
    CUdevice device;
    if (!user && MTP_DRIVER(cuCtxGetDevice, &device) == MTP_CUDA_SUCCESS)
        user = mtp_context_find_primary(device);
    if (owner && user) {
        user->reaches_peers = true;
        owner->is_reached_by_peers = true;
    }
    return result;
}
