/* A block goes back to the core only when the device is done with it, so the back end needs neither
 * fences nor a synchronize.
 *
 * Left alone, a pool would keep every idle chunk until the device was full. So when a new chunk
 * would take it a tenth past what the driver would have needed at its peak, the back end refuses.
 * The core then releases its idle chunks, and if it still needs the new one, its pressure callback
 * lifts the refusal. */
#include "interposer/pool.h"

#include "base/assert.h"
#include "base/compiler.h"
#include "interposer/captures.h"
#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* The driver promises this alignment. In practice it gives the next, which textures need. */
    PROMISED_ALIGNMENT = 256,
    USUAL_ALIGNMENT = 512,
    /* It gives whole pages of this size to a request of more than half of one. */
    DEVICE_PAGE = 2 << 20,

    SLACK_FRACTION = 10,
    LEAST_SLACK = 8 << 20
};

/* The calling thread's allocation, as far as the back end and the pressure callback must know. */
static _Thread_local struct request {
    size_t demand; /* of the pool, with this allocation; 0 once the pool may grow freely */
    bool was_refused;
} request;

static size_t demand_of(size_t size)
{
    return align_up(size, size > DEVICE_PAGE / 2 ? DEVICE_PAGE : USUAL_ALIGNMENT);
}

/* How much more than the driver a pool may hold. */
static size_t slack_for(size_t demand)
{
    return max_size(demand / SLACK_FRACTION, LEAST_SLACK);
}

static void raise_peak(_Atomic size_t *peak, size_t value)
{
    size_t seen = *peak;
    while (seen < value && !atomic_compare_exchange_weak(peak, &seen, value))
        continue;
}

/* ---- The back end ---- */

static CUresult driver_alloc(enum mtp_memory_kind kind, size_t size, void **base)
{
    if (kind == MTP_PINNED_MEMORY)
        return MTP_DRIVER(cuMemHostAlloc, base, size,
                          MTP_CU_MEMHOSTALLOC_PORTABLE | MTP_CU_MEMHOSTALLOC_DEVICEMAP);
    CUdeviceptr address = 0;
    CUresult result = MTP_DRIVER(cuMemAlloc_v2, &address, size);
    *base = (void *)(uintptr_t)address;
    return result;
}

static CUresult driver_free(enum mtp_memory_kind kind, void *base)
{
    return kind == MTP_PINNED_MEMORY ? MTP_DRIVER(cuMemFreeHost, base)
                                     : MTP_DRIVER(cuMemFree_v2, (uintptr_t)base);
}

#define IN_CONTEXT(pool, call)                                                                     \
    ({                                                                                             \
        CUcontext pushed = (pool)->context->handle;                                                \
        CUresult outcome = MTP_DRIVER(cuCtxPushCurrent_v2, pushed);                                \
        if (outcome == MTP_CUDA_SUCCESS) {                                                         \
            outcome = (call);                                                                      \
            MTP_DRIVER(cuCtxPopCurrent_v2, &pushed);                                               \
        }                                                                                          \
        outcome;                                                                                   \
    })

static mtpool_status status_of(CUresult result)
{
    if (result == MTP_CUDA_SUCCESS)
        return MTPOOL_OK;
    return result == MTP_CUDA_ERROR_OUT_OF_MEMORY ? MTPOOL_OUT_OF_MEMORY : MTPOOL_DRIVER_ERROR;
}

/* Releasing a chunk waits for the device, which the driver's allocation does not. A kernel may be
 * waiting for this very thread, so a busy device keeps its chunks. */
static bool may_release_unasked(struct mtp_context_pool *pool)
{
    if (!mtp_capture_gate_enter())
        return false;
    bool is_idle = mtp_contexts_become_idle(pool->context, pool->kind);
    mtp_capture_gate_leave();
    return is_idle;
}

static bool should_release_first(struct mtp_context_pool *pool, size_t size)
{
    size_t peak = max_size(pool->peak_demand, request.demand);
    size_t budget = max_size(peak + slack_for(peak), pool->peak_held);
    if (!request.demand || pool->holdings.held + size <= budget)
        return false;
    if (!request.was_refused && pool->holdings.idle)
        request.was_refused = may_release_unasked(pool);
    return request.was_refused;
}

static mtpool_status alloc_chunk(void *backend_context, size_t size, void **base)
{
    struct mtp_context_pool *pool = backend_context;
    if (should_release_first(pool, size))
        return MTPOOL_OUT_OF_MEMORY;
    CUresult result = IN_CONTEXT(pool, driver_alloc(pool->kind, size, base));
    if (result != MTP_CUDA_SUCCESS)
        return status_of(result);
    if (!mtp_chunks_add((struct mtp_bounds){(uintptr_t)*base, size}, &pool->holdings)) {
        IN_CONTEXT(pool, driver_free(pool->kind, *base));
        return MTPOOL_OUT_OF_MEMORY;
    }
    raise_peak(&pool->peak_held, pool->holdings.held);
    return MTPOOL_OK;
}

/* The record goes first, since the driver may give the addresses to another thread at once. A free
 * that fails is not repeated: the context has crashed, and its memory goes when it ends. */
static mtpool_status free_chunk(void *backend_context, void *base, size_t size)
{
    (void)size;
    struct mtp_context_pool *pool = backend_context;
    if (mtp_is_forked_child())
        return MTPOOL_OK;
    if (pool->has_ended) {
        mtp_chunks_remove((uintptr_t)base);
        return MTPOOL_OK;
    }
    /* The core's own threads come here without the lock, and whoever ends the context waits for
     * them while holding it. */
    if (pthread_rwlock_tryrdlock(&pool->context->lock) != 0)
        return MTPOOL_NOT_READY;
    bool may_wait = mtp_capture_gate_enter();
    if (may_wait) {
        mtp_chunks_remove((uintptr_t)base);
        IN_CONTEXT(pool, driver_free(pool->kind, base));
        mtp_capture_gate_leave();
    }
    pthread_rwlock_unlock(&pool->context->lock);
    return may_wait ? MTPOOL_OK : MTPOOL_NOT_READY;
}

static mtpool_status memory_info(void *backend_context, size_t *available, size_t *total)
{
    struct mtp_context_pool *pool = backend_context;
    if (pool->kind == MTP_PINNED_MEMORY) {
        *available = (size_t)sysconf(_SC_AVPHYS_PAGES) * (size_t)getpagesize();
        *total = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize();
        return MTPOOL_OK;
    }
    if (pthread_rwlock_tryrdlock(&pool->context->lock) != 0)
        return MTPOOL_NOT_READY;
    CUresult result = IN_CONTEXT(pool, MTP_DRIVER(cuMemGetInfo_v2, available, total));
    pthread_rwlock_unlock(&pool->context->lock);
    return status_of(result);
}

/* ---- Freeing ---- */

static void add_pending(struct mtp_allocation *allocation)
{
    struct mtp_context_pool *pool = allocation->pool;
    allocation->next = pool->pending;
    while (!atomic_compare_exchange_weak(&pool->pending, &allocation->next, allocation))
        continue;
}

static void return_to_core(struct mtp_allocation *allocation)
{
    struct mtp_context_pool *pool = allocation->pool;
    MTP_HOLD_FOR_READING(&pool->context->lock);
    mtpool_free_idle(pool->core, (void *)allocation->bounds.start);
    free(allocation);
}

/* Waits for the device, inside the capture gate, and frees the blocks that were pending before. */
static CUresult synchronize(struct mtp_context_pool *pool)
{
    struct mtp_allocation *next = atomic_exchange(&pool->pending, NULL);
    CUresult result = mtp_contexts_synchronize(pool->context, pool->kind);
    for (struct mtp_allocation *allocation = next; allocation; allocation = next) {
        next = allocation->next;
        if (result == MTP_CUDA_SUCCESS)
            return_to_core(allocation);
        else
            add_pending(allocation);
    }
    return result;
}

static bool free_pending(struct mtp_context_pool *pool)
{
    if (!pool->pending || !mtp_capture_gate_enter())
        return false;
    CUresult result = synchronize(pool);
    mtp_capture_gate_leave();
    return result == MTP_CUDA_SUCCESS;
}

/* Only the driver knows whether an open capture allows a free, and how to wait without ruining it.
 * So it is given an allocation of its own to free. */
static CUresult wait_as_the_driver_would(enum mtp_memory_kind kind)
{
    void *base;
    CUresult result = driver_alloc(kind, DEVICE_PAGE, &base);
    if (result == MTP_CUDA_ERROR_OUT_OF_MEMORY) {
        kind = kind == MTP_PINNED_MEMORY ? MTP_DEVICE_MEMORY : MTP_PINNED_MEMORY;
        result = driver_alloc(kind, DEVICE_PAGE, &base);
    }
    return result == MTP_CUDA_SUCCESS ? driver_free(kind, base) : result;
}

void mtp_pool_free_later(struct mtp_allocation *allocation)
{
    allocation->pool->demand -= demand_of(allocation->bounds.size);
    add_pending(allocation);
}

CUresult mtp_pool_free(struct mtp_allocation *allocation)
{
    struct mtp_context_pool *pool = allocation->pool;
    if (!mtp_capture_gate_enter()) {
        CUresult result = IN_CONTEXT(pool, wait_as_the_driver_would(pool->kind));
        if (result == MTP_CUDA_SUCCESS)
            mtp_pool_free_later(allocation);
        return result;
    }
    CUresult result = synchronize(pool);
    mtp_capture_gate_leave();
    if (result == MTP_CUDA_SUCCESS) {
        pool->demand -= demand_of(allocation->bounds.size);
        return_to_core(allocation);
    }
    return result;
}

bool mtp_pools_give_back(void)
{
    bool has_pools = false;
    for (struct mtp_context *context = mtp_contexts(); context; context = context->next) {
        if (pthread_rwlock_tryrdlock(&context->lock) != 0)
            continue;
        for (size_t kind = 0; kind < MTP_MEMORY_KINDS; kind++) {
            struct mtp_context_pool *pool = context->pools[kind];
            has_pools |= pool != NULL;
            if (pool && pool->holdings.idle) {
                free_pending(pool);
                mtpool_trim(pool->core, 0);
            }
        }
        pthread_rwlock_unlock(&context->lock);
    }
    return has_pools;
}

/* ---- Allocating ---- */

static int relieve_pressure(void *callback_context, const mtpool_pressure *pressure)
{
    struct mtp_context_pool *pool = callback_context;
    if (free_pending(pool))
        return true;
    if (request.was_refused) {
        request = (struct request){0};
        return true;
    }
    /* The other contexts on the device may have idle chunks or pending blocks. */
    return pressure->cause == MTPOOL_OUT_OF_MEMORY && pressure->attempt < 3 &&
           mtp_pools_give_back();
}

/* Programs rely on more alignment than is promised: for textures, for direct I/O from pinned
 * memory, and to register large blocks with a NIC. */
static size_t alignment_for(enum mtp_memory_kind kind, size_t size)
{
    size_t page = kind == MTP_PINNED_MEMORY ? (size_t)getpagesize() : DEVICE_PAGE;
    return size > page / 2 ? page : USUAL_ALIGNMENT;
}

/* When a program's buffers grow, each misses the chunk that it had, and the best fit is then the
 * chunk of a much larger buffer. It would strand the rest of that, and the larger one would need a
 * new chunk. Unless the slack allows for that, it is better to start again with exact chunks. */
static bool has_outgrown_its_chunk(struct mtp_context_pool *pool, size_t size)
{
    size_t in_use = subtract_or_zero(pool->holdings.held, pool->holdings.idle);
    size_t stranded = subtract_or_zero(in_use, pool->demand);
    size_t tolerated = max_size(subtract_or_zero(slack_for(pool->peak_demand), stranded), size / 4);
    struct mtp_nearest_sizes nearest = mtp_chunks_nearest_idle(&pool->holdings, size);
    return nearest.smaller >= size / 2 && nearest.sufficient > size + tolerated;
}

void *mtp_pool_alloc(struct mtp_context_pool *pool, size_t size)
{
    if (size > DEVICE_PAGE / 2 && has_outgrown_its_chunk(pool, demand_of(size)) &&
        may_release_unasked(pool))
        mtpool_trim(pool->core, 0);
    const mtpool_request wishes = {.struct_size = sizeof wishes,
                                   .alignment = alignment_for(pool->kind, size)};
    request = (struct request){.demand = pool->demand + demand_of(size)};
    void *block = mtpool_alloc_with(pool->core, size, &wishes);
    request = (struct request){0};
    if (block) {
        size_t before = atomic_fetch_add(&pool->demand, demand_of(size));
        raise_peak(&pool->peak_demand, before + demand_of(size));
    }
    return block;
}

/* ---- Creating and discarding ---- */

static struct mtp_context_pool *create(struct mtp_context *context, enum mtp_memory_kind kind)
{
    struct mtp_context_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->context = context;
    pool->kind = kind;
    pool->holdings.context_lock = &context->lock;
    char place[32] = "cuda-pinned";
    if (kind == MTP_DEVICE_MEMORY)
        snprintf(place, sizeof place, "cuda:%d", context->device);
    const mtpool_backend backend = {
        .struct_size = sizeof backend,
        .name = place,
        .alignment = PROMISED_ALIGNMENT,
        .alloc = alloc_chunk,
        .free = free_chunk,
        .memory_info = memory_info,
        .alloc_granularity = DEVICE_PAGE,
    };
    size_t available;
    size_t total;
    if (memory_info(pool, &available, &total) == MTPOOL_OK)
        pool->core = mtp_create_with_settings(&backend, pool, context, kind, total);
    if (!pool->core) {
        free(pool);
        return NULL;
    }
    mtpool_on_pressure(pool->core, relieve_pressure, pool);
    mtp_capture_gate_close_at_exit();
    return pool;
}

struct mtp_context_pool *mtp_pool_of_context(struct mtp_context *context, enum mtp_memory_kind kind)
{
    static pthread_mutex_t creating = PTHREAD_MUTEX_INITIALIZER;
    if (!context->pools[kind]) {
        MTP_HOLD(&creating);
        if (!context->pools[kind])
            context->pools[kind] = create(context, kind);
    }
    return context->pools[kind];
}

void mtp_pools_discard(struct mtp_context *context)
{
    for (size_t kind = 0; kind < MTP_MEMORY_KINDS; kind++) {
        struct mtp_context_pool *pool = atomic_exchange(&context->pools[kind], NULL);
        if (!pool)
            continue;
        pool->has_ended = true;
        for (struct mtp_allocation *it = pool->pending, *next; it; it = next) {
            next = it->next;
            mtpool_free_idle(pool->core, (void *)it->bounds.start);
            free(it);
        }
        mtpool_destroy(pool->core);
        MTP_ASSERT(pool->holdings.held == 0);
        free(pool);
    }
}
