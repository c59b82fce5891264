/* A program that fits the device without this library must fit with it. Here an "allocation" is
 * what one call to the driver returned, and it is "idle" while it holds no live block.
 *
 * The driver frees only whole allocations, so spare bytes beside a live block could not go back
 * when the program needs them. Every block therefore has an allocation to itself, of no more than
 * the driver would take for it, and a freed allocation is reused only for a block of the same
 * rounded size. All that a pool holds beyond the program's own needs is then idle. It goes back:
 *
 * - when a request needs a new allocation that would take the pool over its bound (see
 *   idle_bytes_allowed()). If the device is busy, this is put off until the next free.
 * - when the driver runs out of memory or a pool reaches its limit (see mtp_retry_make_room()).
 * - when the core releases it, by decay or a trim, and when the context ends.
 *
 * A block is reused only after a free has waited for the device, and the driver's own free waits
 * too. So the back end needs neither fences nor a synchronize. */
#include "interposer/pool.h"

#include "base/assert.h"
#include "base/compiler.h"
#include "interposer/captures.h"
#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    /* The driver aligns every allocation to at least this. */
    ALIGNMENT = 256,
    /* It gives whole pages of this size to a request for more than half of one. */
    DEVICE_PAGE = 2 << 20,

    /* A pool may hold this much more than the program's peak: a fraction of it, or a minimum. */
    SLACK_DIVISOR = 10,
    LEAST_SLACK = 32 << 20,

    MOST_ATTEMPTS = 16
};

/* Counts the allocations that any pool has given back to the driver. */
static _Atomic uint64_t releases;

/* Set while this thread releases memory for a call that would otherwise fail. */
static _Thread_local bool is_out_of_memory;

/* Returns the page size that the driver rounds large requests up to, or 0 for no rounding. The
 * driver's rounding of pinned memory is not known, so we assume that there is none. */
static size_t page_size_of(enum mtp_memory_kind kind)
{
    return kind == MTP_DEVICE_MEMORY ? DEVICE_PAGE : 0;
}

/* The size of the allocation that the core makes for a block. */
static size_t allocation_size(enum mtp_memory_kind kind, size_t size)
{
    size_t page = page_size_of(kind);
    return align_up(size, page && size > page / 2 ? page : ALIGNMENT);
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

/* Evaluates a call to the driver while the pool's context is current. */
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

static mtpool_status alloc_chunk(void *backend_context, size_t size, void **base)
{
    struct mtp_context_pool *pool = backend_context;
    CUresult result = IN_CONTEXT(pool, driver_alloc(pool->kind, size, base));
    if (result != MTP_CUDA_SUCCESS)
        return status_of(result);
    if (!mtp_allocations_add((uintptr_t)*base, size, pool->context, pool->kind)) {
        IN_CONTEXT(pool, driver_free(pool->kind, *base));
        return MTPOOL_OUT_OF_MEMORY;
    }
    pool->held += size;
    return MTPOOL_OK;
}

/* The record is removed first, since the driver may give the addresses to another thread at once.
 * A free that fails is not repeated: the context has crashed, and its memory goes when it ends. */
static void release_chunk(struct mtp_context_pool *pool, void *base, size_t size)
{
    mtp_allocations_remove((uintptr_t)base);
    if (!pool->has_ended)
        IN_CONTEXT(pool, driver_free(pool->kind, base));
    pool->held -= size;
    releases++;
}

/* The core calls this again later if the answer is MTPOOL_NOT_READY. */
static mtpool_status free_chunk(void *backend_context, void *base, size_t size)
{
    struct mtp_context_pool *pool = backend_context;
    if (mtp_is_forked_child())
        return MTPOOL_OK;
    if (pool->has_ended) {
        release_chunk(pool, base, size);
        return MTPOOL_OK;
    }
    /* The core's own threads must not wait for this lock, because a thread that ends the context
     * holds it while it waits for them. */
    if (pthread_rwlock_tryrdlock(&pool->context->lock) != 0)
        return MTPOOL_NOT_READY;
    bool has_entered = mtp_capture_gate_enter();
    /* A capture that lets this thread allocate also lets it free, so a shortage need not wait for
     * the capture to end. */
    bool may_release = has_entered || is_out_of_memory;
    if (may_release)
        release_chunk(pool, base, size);
    if (has_entered)
        mtp_capture_gate_leave();
    pthread_rwlock_unlock(&pool->context->lock);
    return may_release ? MTPOOL_OK : MTPOOL_NOT_READY;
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

/* ---- Giving idle memory back ---- */

size_t mtp_pool_limit(const struct mtp_context_pool *pool)
{
    mtpool_stats stats;
    return mtpool_get_stats(pool->core, &stats, sizeof stats) == MTPOOL_OK ? stats.limit : SIZE_MAX;
}

/* Returns how many idle bytes the pool may keep if its live bytes grow by `growth`. In all, a pool
 * may hold the peak of its live bytes plus some slack. A user who sets a limit has said how much
 * the pool may hold, so the limit is then the bound instead. */
static size_t idle_bytes_allowed(const struct mtp_context_pool *pool, size_t growth)
{
    size_t live = pool->live + growth;
    size_t peak = max_size(pool->peak_live, live);
    size_t most = mtp_pool_limit(pool);
    if (most == SIZE_MAX)
        most = peak + max_size(peak / SLACK_DIVISOR, LEAST_SLACK);
    return subtract_or_zero(most, live);
}

/* Releases the allocations that have been idle for longest, until at most `idle_bytes_kept` remain.
 * mtpool_trim() ignores age, so it could keep sizes that the program no longer asks for, and
 * release those that are about to be reused. */
static void trim(struct mtp_context_pool *pool, size_t idle_bytes_kept)
{
    pool->is_trim_due = false;
    while (subtract_or_zero(pool->held, pool->live) > idle_bytes_kept) {
        size_t size;
        uintptr_t start = mtp_idle_allocations_take_oldest(&pool->idle, &size);
        if (!start) {
            /* What remains was not released at an earlier attempt, such as during a capture. */
            mtpool_trim(pool->core, idle_bytes_kept);
            return;
        }
        if (mtpool_trim_chunk(pool->core, (void *)start, size) == MTPOOL_NOT_READY)
            return;
    }
}

/* Trims the pool so that a new allocation of `growth` bytes leaves it within its bound.
 *
 * Releasing memory waits for the device, but a program does not expect cudaMalloc to wait, and a
 * running kernel may even be waiting for this thread. So if the device stays busy, the trim is put
 * off until the next free, or until a later request finds the device already idle. */
static void make_room_for(struct mtp_context_pool *pool, size_t growth)
{
    size_t allowed = idle_bytes_allowed(pool, growth);
    if (subtract_or_zero(pool->held, pool->live) <= allowed)
        return;
    bool is_idle = false;
    if (mtp_capture_gate_enter()) {
        is_idle = pool->is_trim_due ? mtp_contexts_are_idle(pool->context, pool->kind)
                                    : mtp_contexts_become_idle(pool->context, pool->kind);
        mtp_capture_gate_leave();
    }
    if (is_idle)
        trim(pool, allowed);
    else
        pool->is_trim_due = true;
}

/* A context is locked for writing during every release of it, most of which end nothing, so it is
 * worth a wait. The wait is bounded, because the writer may itself be waiting for this thread. */
static void trim_all_pools(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    is_out_of_memory = true;
    for (struct mtp_context *context = mtp_contexts(); context; context = context->next) {
        if (pthread_rwlock_timedrdlock(&context->lock, &deadline) != 0)
            continue;
        for (size_t kind = 0; kind < MTP_MEMORY_KINDS; kind++) {
            struct mtp_context_pool *pool = context->pools[kind];
            if (pool)
                mtpool_trim(pool->core, 0);
        }
        pthread_rwlock_unlock(&context->lock);
    }
    is_out_of_memory = false;
}

struct mtp_retry mtp_retry_begin(void)
{
    return (struct mtp_retry){.releases_seen = releases};
}

/* One more attempt is not always enough, since other threads may leave new idle memory between the
 * trim and the attempt. They could do so for ever, so the number of attempts is bounded. */
bool mtp_retry_make_room(struct mtp_retry *retry)
{
    trim_all_pools();
    uint64_t before = retry->releases_seen;
    retry->releases_seen = releases;
    return retry->releases_seen != before && ++retry->attempts < MOST_ATTEMPTS;
}

/* ---- Freeing ---- */

static void return_to_core(struct mtp_context_pool *pool, const struct mtp_allocation *allocation)
{
    MTP_HOLD_FOR_READING(&pool->context->lock);
    mtpool_free_idle(pool->core, (void *)allocation->start);
    pool->live -= allocation->size;
    mtp_allocations_end_free(allocation, &pool->idle);
}

static struct mtp_context_pool *pool_of(const struct mtp_allocation *allocation)
{
    return allocation->context->pools[allocation->kind];
}

void mtp_pool_free_without_waiting(const struct mtp_allocation *allocation)
{
    mtp_allocations_forbid_reuse(allocation->start);
    return_to_core(pool_of(allocation), allocation);
}

/* Only the driver knows whether an open capture allows a free, and how to wait without invalidating
 * the capture. So this makes a temporary allocation, and has the driver free it. */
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

CUresult mtp_pool_free(const struct mtp_allocation *allocation)
{
    struct mtp_context_pool *pool = pool_of(allocation);
    bool is_capturing = !mtp_capture_gate_enter();
    CUresult result;
    if (is_capturing) {
        result = IN_CONTEXT(pool, wait_as_the_driver_would(pool->kind));
    } else {
        result = mtp_contexts_synchronize(pool->context, pool->kind);
        mtp_capture_gate_leave();
    }

    if (result != MTP_CUDA_SUCCESS) {
        mtp_allocations_cancel_free(allocation->start);
    } else if (is_capturing) {
        /* The driver has not waited for the peers that may be using this block. */
        mtp_pool_free_without_waiting(allocation);
    } else {
        return_to_core(pool, allocation);
        if (pool->is_trim_due) {
            MTP_HOLD_FOR_READING(&pool->context->lock);
            trim(pool, idle_bytes_allowed(pool, 0));
        }
    }
    return result;
}

/* ---- Allocating ---- */

static void *take_from_core(struct mtp_context_pool *pool, size_t size)
{
    size_t rounded = allocation_size(pool->kind, size);
    const mtpool_request request = {
        .struct_size = sizeof request,
        .flags = MTPOOL_WHOLE_CHUNK,
        .preferred = (void *)mtp_idle_allocations_take_sized(&pool->idle, rounded)};
    if (!request.preferred)
        make_room_for(pool, rounded);
    /* The core releases this pool's idle memory itself, but not during a capture, and it does not
     * know of the other contexts on the device. */
    struct mtp_retry retry = mtp_retry_begin();
    void *block;
    do
        block = mtpool_alloc_with(pool->core, size, &request);
    while (!block && mtpool_last_status() != MTPOOL_DRIVER_ERROR && mtp_retry_make_room(&retry));
    return block;
}

void *mtp_pool_alloc(struct mtp_context_pool *pool, size_t size, unsigned host_flags)
{
    for (void *block; (block = take_from_core(pool, size));) {
        size_t taken = mtp_allocations_hand_out((uintptr_t)block, size, host_flags);
        if (taken) {
            MTP_ASSERT(taken == allocation_size(pool->kind, size));
            raise_peak(&pool->peak_live, atomic_fetch_add(&pool->live, taken) + taken);
            return block;
        }
        /* The idle allocation was released after we chose it, and its address has passed to one
         * that must not be reused. */
        mtpool_free_idle(pool->core, block);
    }
    return NULL;
}

/* ---- Creating and discarding ---- */

static struct mtp_context_pool *create(struct mtp_context *context, enum mtp_memory_kind kind)
{
    struct mtp_context_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->context = context;
    pool->kind = kind;
    mtp_idle_allocations_init(&pool->idle);
    char place[32] = "cuda-pinned";
    if (kind == MTP_DEVICE_MEMORY)
        snprintf(place, sizeof place, "cuda:%d", context->device);
    const mtpool_backend backend = {
        .struct_size = sizeof backend,
        .name = place,
        .alignment = ALIGNMENT,
        .alloc = alloc_chunk,
        .free = free_chunk,
        .memory_info = memory_info,
        .alloc_granularity = page_size_of(kind),
    };
    pool->core = mtp_create_with_settings(&backend, pool, context, kind);
    if (!pool->core) {
        free(pool);
        return NULL;
    }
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
        mtpool_destroy(pool->core);
        MTP_ASSERT(pool->held == 0);
        free(pool);
    }
}
