/* The replacements for the calls that allocate and free. A request that no pool can take is
 * forwarded. That includes invalid requests, so that the program gets the driver's own error. */
#include "interposer/memory.h"

#include "base/compiler.h"
#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/message.h"
#include "interposer/pool.h"

enum outcome {
    SERVED,
    OUT_OF_MEMORY,
    LEFT_TO_DRIVER
};

static atomic_bool has_stopped;

void mtp_stop_pooling(void)
{
    has_stopped = true;
}

/* ---- Allocating ---- */

static enum outcome allocate(enum mtp_memory_kind kind, size_t size, unsigned host_flags,
                             uintptr_t *address)
{
    /* The upper bound keeps sums of sizes from overflowing. No machine has that much memory. */
    bool is_poolable = size > 0 && size <= SIZE_MAX / 4 && !has_stopped;
    struct mtp_context *context = is_poolable ? mtp_context_current() : NULL;
    if (!context)
        return LEFT_TO_DRIVER;
    MTP_HOLD_FOR_READING(&context->lock);
    struct mtp_context_pool *pool = mtp_pool_of_context(context, kind);
    if (!pool)
        return LEFT_TO_DRIVER;
    *address = (uintptr_t)mtp_pool_alloc(pool, size, host_flags);
    if (*address)
        return SERVED;
    /* A full device needs no message, since the program would find it full without us too. */
    mtpool_status status = mtpool_last_status();
    if (status == MTPOOL_LIMIT_EXCEEDED)
        MTP_SAY_ONCE("%s", mtpool_last_error());
    return status == MTPOOL_DRIVER_ERROR ? LEFT_TO_DRIVER : OUT_OF_MEMORY;
}

CUresult mtp_alloc_unpooled(CUdeviceptr *address, size_t size)
{
    return MTP_WITH_RETRY(MTP_DRIVER(cuMemAlloc_v2, address, size));
}

CUresult mtp_host_alloc_unpooled(void **address, size_t size, unsigned flags)
{
    return MTP_WITH_RETRY(MTP_DRIVER(cuMemHostAlloc, address, size, flags));
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    uintptr_t block;
    enum outcome outcome = address ? allocate(MTP_DEVICE_MEMORY, size, 0, &block) : LEFT_TO_DRIVER;
    if (outcome == LEFT_TO_DRIVER)
        return mtp_alloc_unpooled(address, size);
    *address = outcome == SERVED ? block : 0;
    return outcome == SERVED ? MTP_CUDA_SUCCESS : MTP_CUDA_ERROR_OUT_OF_MEMORY;
}

/* With unified addressing, all pinned memory is portable and mapped, whatever its flags say.
 * Write-combined memory is different, and is left to the driver. */
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    const unsigned pooled_flags = MTP_CU_MEMHOSTALLOC_PORTABLE | MTP_CU_MEMHOSTALLOC_DEVICEMAP;
    uintptr_t block;
    enum outcome outcome = address && !(flags & ~pooled_flags)
                               ? allocate(MTP_PINNED_MEMORY, size, flags, &block)
                               : LEFT_TO_DRIVER;
    if (outcome == LEFT_TO_DRIVER)
        return mtp_host_alloc_unpooled(address, size, flags);
    *address = outcome == SERVED ? (void *)block : NULL;
    return outcome == SERVED ? MTP_CUDA_SUCCESS : MTP_CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocHost_v2(void **address, size_t size)
{
    return address && size ? cuMemHostAlloc(address, size, 0)
                           : MTP_DRIVER(cuMemAllocHost_v2, address, size);
}

/* ---- Freeing ---- */

/* An address in one of our allocations is never forwarded to the driver's free, even if its block
 * is not live. After a double free, the driver would release memory that a pool still holds. */
static bool is_ours(uintptr_t address)
{
    struct mtp_allocation copy;
    return mtp_allocations_find(address, &copy) != MTP_NOT_OURS;
}

static CUresult free_block(uintptr_t address, enum mtp_memory_kind kind)
{
    struct mtp_allocation allocation;
    return mtp_allocations_begin_free(address, kind, &allocation) ? mtp_pool_free(&allocation)
                                                                  : MTP_CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return is_ours(address) ? free_block(address, MTP_DEVICE_MEMORY)
                            : MTP_DRIVER(cuMemFree_v2, address);
}

CUresult cuMemFreeHost(void *address)
{
    return is_ours((uintptr_t)address) ? free_block((uintptr_t)address, MTP_PINNED_MEMORY)
                                       : MTP_DRIVER(cuMemFreeHost, address);
}

/* cudaFreeAsync() accepts a block from cudaMalloc(), unless its stream is capturing. It must not
 * wait for the device. */
static CUresult free_block_in_stream_order(uintptr_t address, CUstream stream)
{
    unsigned capture;
    CUresult result = MTP_DRIVER(cuStreamIsCapturing, stream, &capture);
    if (result != MTP_CUDA_SUCCESS)
        return result;
    struct mtp_allocation allocation;
    if (capture != MTP_CU_STREAM_CAPTURE_STATUS_NONE ||
        !mtp_allocations_begin_free(address, MTP_DEVICE_MEMORY, &allocation))
        return MTP_CUDA_ERROR_INVALID_VALUE;
    mtp_pool_free_without_waiting(&allocation);
    return MTP_CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return is_ours(address) ? free_block_in_stream_order(address, stream)
                            : MTP_DRIVER(cuMemFreeAsync, address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    return is_ours(address) ? free_block_in_stream_order(address, mtp_per_thread_stream(stream))
                            : MTP_DRIVER(cuMemFreeAsync_ptsz, address, stream);
}

/* ---- Reporting the free memory ---- */

static size_t idle_bytes_on(CUdevice device)
{
    size_t idle = 0;
    for (struct mtp_context *context = mtp_contexts(); context; context = context->next) {
        if (context->device != device)
            continue;
        MTP_HOLD_FOR_READING(&context->lock);
        struct mtp_context_pool *pool = context->pools[MTP_DEVICE_MEMORY];
        idle += pool ? subtract_or_zero(pool->held, pool->live) : 0;
    }
    return idle;
}

static size_t within_limit(struct mtp_context *context, size_t available)
{
    MTP_HOLD_FOR_READING(&context->lock);
    struct mtp_context_pool *pool = mtp_pool_of_context(context, MTP_DEVICE_MEMORY);
    return pool ? min_size(available, subtract_or_zero(mtp_pool_limit(pool), pool->live))
                : available;
}

/* All of the pools' idle memory can go back to the driver, so it counts as free. */
CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
    CUresult result = MTP_DRIVER(cuMemGetInfo_v2, available, total);
    CUdevice device;
    if (result != MTP_CUDA_SUCCESS || !available ||
        MTP_DRIVER(cuCtxGetDevice, &device) != MTP_CUDA_SUCCESS)
        return result;
    *available += idle_bytes_on(device);
    /* Another thread may have allocated and freed since the driver answered. */
    if (total)
        *available = min_size(*available, *total);
    struct mtp_context *context = has_stopped ? NULL : mtp_context_current();
    if (context)
        *available = within_limit(context, *available);
    return result;
}
