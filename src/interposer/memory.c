/* A request that no pool can take goes to the driver. That includes the invalid ones, so that the
 * program gets the driver's own error. */
#include "interposer/memory.h"

#include "base/compiler.h"
#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/message.h"
#include "interposer/pool.h"

#include <stdlib.h>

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

/* A program that fills the device on purpose is told nothing, as without the library. */
static void explain_shortage(struct mtp_context_pool *pool, mtpool_status status, size_t size)
{
    if (status == MTPOOL_LIMIT_EXCEEDED) {
        MTP_SAY_ONCE("%s", mtpool_last_error());
        return;
    }
    size_t available;
    size_t total;
    size_t stranded = subtract_or_zero(pool->holdings.held, pool->demand);
    if (pool->kind == MTP_DEVICE_MEMORY &&
        MTP_DRIVER(cuMemGetInfo_v2, &available, &total) == MTP_CUDA_SUCCESS && available < size &&
        available + stranded >= size)
        MTP_SAY_ONCE("no room for %zu bytes, though %zu are free in chunks that cannot go back to "
                     "the driver; MTPOOL_CUDA=direct_above=1M keeps large blocks apart",
                     size, stranded);
}

static enum outcome take_block(struct mtp_context_pool *pool, struct mtp_allocation *allocation)
{
    void *block = mtp_pool_alloc(pool, allocation->bounds.size);
    allocation->bounds.start = (uintptr_t)block;
    allocation->pool = pool;
    if (block)
        return SERVED;
    mtpool_status status = mtpool_last_status();
    if (status != MTPOOL_OUT_OF_MEMORY && status != MTPOOL_LIMIT_EXCEEDED)
        return LEFT_TO_DRIVER;
    explain_shortage(pool, status, allocation->bounds.size);
    return OUT_OF_MEMORY;
}

static enum outcome allocate(enum mtp_memory_kind kind, size_t size, unsigned host_flags,
                             uintptr_t *address)
{
    struct mtp_context *context = size && !has_stopped ? mtp_context_current() : NULL;
    if (!context)
        return LEFT_TO_DRIVER;
    struct mtp_allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return OUT_OF_MEMORY;
    *allocation = (struct mtp_allocation){
        .bounds.size = size, .id = mtp_new_buffer_id(), .host_flags = host_flags};

    MTP_HOLD_FOR_READING(&context->lock);
    struct mtp_context_pool *pool = mtp_pool_of_context(context, kind);
    enum outcome outcome = pool ? take_block(pool, allocation) : LEFT_TO_DRIVER;
    *address = allocation->bounds.start;
    if (outcome != SERVED) {
        free(allocation);
    } else if (!mtp_allocations_add(allocation)) {
        mtp_pool_free_later(allocation);
        outcome = OUT_OF_MEMORY;
    }
    return outcome;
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

/* An address in one of our chunks never reaches the driver's free, not even a bad one. If it were
 * the chunk's first, the driver would free all of the chunk. */
static bool is_ours(uintptr_t address)
{
    struct mtp_allocation copy;
    return mtp_allocations_find(address, &copy) != MTP_NOT_OURS;
}

/* If the host has no memory for the record, the block stays allocated until its context ends. */
static void put_back(struct mtp_allocation *allocation)
{
    if (!mtp_allocations_add(allocation))
        free(allocation);
}

static struct mtp_allocation *take(uintptr_t address, enum mtp_memory_kind kind)
{
    struct mtp_allocation *allocation = mtp_allocations_take(address);
    if (!allocation || allocation->pool->kind == kind)
        return allocation;
    put_back(allocation);
    return NULL;
}

static CUresult free_block(uintptr_t address, enum mtp_memory_kind kind)
{
    struct mtp_allocation *allocation = take(address, kind);
    if (!allocation)
        return MTP_CUDA_ERROR_INVALID_VALUE;
    CUresult result = mtp_pool_free(allocation);
    if (result != MTP_CUDA_SUCCESS)
        put_back(allocation);
    return result;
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

/* cudaFreeAsync() also takes what cudaMalloc() gave, except in a capture, and must not wait. */
static CUresult free_block_in_stream_order(uintptr_t address, CUstream stream)
{
    unsigned capture;
    CUresult result = MTP_DRIVER(cuStreamIsCapturing, stream, &capture);
    if (result != MTP_CUDA_SUCCESS)
        return result;
    struct mtp_allocation *allocation =
        capture == MTP_CU_STREAM_CAPTURE_STATUS_NONE ? take(address, MTP_DEVICE_MEMORY) : NULL;
    if (!allocation)
        return MTP_CUDA_ERROR_INVALID_VALUE;
    mtp_pool_free_later(allocation);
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

/* ---- What is left ---- */

static size_t idle_bytes_on(CUdevice device)
{
    size_t idle = 0;
    for (struct mtp_context *context = mtp_contexts(); context; context = context->next) {
        if (context->device != device)
            continue;
        MTP_HOLD_FOR_READING(&context->lock);
        struct mtp_context_pool *pool = context->pools[MTP_DEVICE_MEMORY];
        idle += pool ? pool->holdings.idle : 0;
    }
    return idle;
}

static size_t within_limit(struct mtp_context *context, size_t available)
{
    MTP_HOLD_FOR_READING(&context->lock);
    struct mtp_context_pool *pool = mtp_pool_of_context(context, MTP_DEVICE_MEMORY);
    mtpool_stats stats;
    if (pool && mtpool_get_stats(pool->core, &stats, sizeof stats) == MTPOOL_OK) {
        size_t in_use = subtract_or_zero(pool->holdings.held, pool->holdings.idle);
        available = min_size(available, subtract_or_zero(stats.limit, in_use));
        available = max_size(available, stats.largest_free);
    }
    return available;
}

/* Programs size one large buffer by this figure. So it counts the idle chunks, which can go back to
 * the driver, but does not add up the holes in the others. */
CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
    CUresult result = MTP_DRIVER(cuMemGetInfo_v2, available, total);
    CUdevice device;
    if (result != MTP_CUDA_SUCCESS || !available ||
        MTP_DRIVER(cuCtxGetDevice, &device) != MTP_CUDA_SUCCESS)
        return result;
    *available += idle_bytes_on(device);
    struct mtp_context *context = has_stopped ? NULL : mtp_context_current();
    if (context)
        *available = within_limit(context, *available);
    return result;
}
