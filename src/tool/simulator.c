#include "tool/simulator.h"

#include "base/error.h"
#include "base/os.h"
#include "base/tuning.h"
#include "tool/command.h"
#include "tool/driver_costs.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_ADDRESS ((uintptr_t)1 << 40)
#define LAST_ADDRESS ((uintptr_t)1 << 47)
/* A device of unlimited memory has the same size of pieces as a device of this size. */
#define USUAL_MEMORY ((size_t)80 << 30)

enum {
    ALIGNMENT = 256,
    PAGE_SIZE = 2 * 1024 * 1024,
    /* A pool polls a fence a few times before it grows, without meaning to wait. This many polls in
     * a row count as a wait. */
    POLLS_OF_A_WAIT = 4 * MTP_ROUNDS_OF_SPINNING
};

struct address_range {
    uintptr_t start;
    uintptr_t end;
};

struct fence {
    uint64_t number;
    uint64_t due;
    _Atomic uint64_t polled_at;
    atomic_uint polls;
};

void simulator_init(struct simulator *device, size_t memory, uint64_t lag)
{
    *device = (struct simulator){.memory = memory, .lag = lag, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void simulator_destroy(struct simulator *device)
{
    free(device->ranges);
}

/* ---- Addresses ---- */

static mtpool_status reserve_addresses(void *context, size_t size, void **base)
{
    struct simulator *device = context;
    pthread_mutex_lock(&device->lock);
    uintptr_t start = FIRST_ADDRESS;
    size_t index = 0;
    for (; index < device->range_count && device->ranges[index].start - start < size; index++)
        start = device->ranges[index].end;

    bool fits = size <= LAST_ADDRESS - start;
    if (fits) {
        device->ranges = grow_array(device->ranges, &device->range_capacity,
                                    device->range_count + 1, sizeof *device->ranges);
        struct address_range *range = device->ranges + index;
        memmove(range + 1, range, (device->range_count++ - index) * sizeof *range);
        *range =
            (struct address_range){start, start + (size + PAGE_SIZE - 1) / PAGE_SIZE * PAGE_SIZE};
        *base = (void *)start;
    }
    pthread_mutex_unlock(&device->lock);
    return fits
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "the simulated device has no more addresses");
}

static mtpool_status release_addresses(void *context, void *base, size_t size)
{
    (void)size;
    struct simulator *device = context;
    pthread_mutex_lock(&device->lock);
    size_t index = 0;
    while (index < device->range_count && device->ranges[index].start != (uintptr_t)base)
        index++;
    bool found = index < device->range_count;
    if (found) {
        struct address_range *range = device->ranges + index;
        memmove(range, range + 1, (--device->range_count - index) * sizeof *range);
    }
    pthread_mutex_unlock(&device->lock);
    return found ? MTPOOL_OK : MTPOOL_BAD_POINTER;
}

/* ---- Memory ---- */

static void spend(struct simulator *device, enum driver_call call, size_t size)
{
    atomic_fetch_add(&device->driver_nanoseconds, driver_cost(call, size));
}

static size_t piece_size(const struct simulator *device)
{
    size_t memory = device->memory ? device->memory : USUAL_MEMORY;
    return max_size(align_up(memory / MTP_PIECES_PER_DEVICE, PAGE_SIZE), PAGE_SIZE);
}

static mtpool_status take_memory(struct simulator *device, size_t size)
{
    size_t memory = device->memory ? device->memory : SIZE_MAX;
    size_t used = atomic_load(&device->used);
    do
        if (size > memory - used)
            return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "the simulated device is full");
    while (!atomic_compare_exchange_weak(&device->used, &used, used + size));
    return MTPOOL_OK;
}

static mtpool_status commit(void *context, void *address, size_t size)
{
    (void)address;
    struct simulator *device = context;
    mtpool_status status = take_memory(device, size);
    for (size_t piece; status == MTPOOL_OK && size; size -= piece) {
        piece = min_size(size, piece_size(device));
        spend(device, DRIVER_CREATE, piece);
        spend(device, DRIVER_MAP, piece);
    }
    return status;
}

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static mtpool_status alias_piece(void *context, void *from, void *to, size_t size)
{
    (void)to;
    struct simulator *device = context;
    spend(device, DRIVER_MAP, size);
    pthread_mutex_lock(&device->lock);
    bool is_noted = tsearch(from, &device->aliases, compare_addresses) != NULL;
    pthread_mutex_unlock(&device->lock);
    return is_noted ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status decommit(void *context, void *address, size_t size)
{
    struct simulator *device = context;
    spend(device, DRIVER_UNMAP, size);
    pthread_mutex_lock(&device->lock);
    bool was_alias = tdelete(address, &device->aliases, compare_addresses) != NULL;
    pthread_mutex_unlock(&device->lock);
    if (!was_alias) {
        spend(device, DRIVER_RELEASE, size);
        atomic_fetch_sub(&device->used, size);
    }
    return MTPOOL_OK;
}

/* The driver packs small allocations into shared pages. */
static size_t bytes_taken_for(size_t size)
{
    return size > PAGE_SIZE / 2 ? align_up(size, PAGE_SIZE) : size;
}

static mtpool_status allocate(void *context, size_t size, void **base)
{
    struct simulator *device = context;
    spend(device, DRIVER_ALLOC, size);
    mtpool_status status = take_memory(device, bytes_taken_for(size));
    if (status != MTPOOL_OK)
        return status;
    status = reserve_addresses(context, size, base);
    if (status != MTPOOL_OK)
        atomic_fetch_sub(&device->used, bytes_taken_for(size));
    return status;
}

static mtpool_status release(void *context, void *base, size_t size)
{
    struct simulator *device = context;
    spend(device, DRIVER_FREE, size);
    mtpool_status status = release_addresses(context, base, size);
    if (status == MTPOOL_OK)
        atomic_fetch_sub(&device->used, bytes_taken_for(size));
    return status;
}

static mtpool_status memory_info(void *context, size_t *available, size_t *total)
{
    struct simulator *device = context;
    *total = device->memory;
    *available = device->memory - atomic_load(&device->used);
    return MTPOOL_OK;
}

/* ---- Work ---- */

static mtpool_status synchronize(void *context)
{
    struct simulator *device = context;
    spend(device, DRIVER_SYNCHRONIZE, 0);
    uint64_t finished = atomic_load(&device->finished);
    while (
        !atomic_compare_exchange_weak(&device->finished, &finished, atomic_load(&device->fences)))
        continue;
    return MTPOOL_OK;
}

static mtpool_status record_device_fence(void *context, void **recorded)
{
    struct simulator *device = context;
    spend(device, DRIVER_EVENT, 0);
    struct fence *fence = new_array(1, sizeof *fence);
    fence->number = atomic_fetch_add(&device->fences, 1) + 1;
    fence->due = atomic_load(&device->now) + device->lag;
    *recorded = fence;
    return MTPOOL_OK;
}

static mtpool_status record_fence(void *context, void *native_stream, void **fence)
{
    (void)native_stream;
    return record_device_fence(context, fence);
}

/* Simulated time does not pass during an event, so a pool that kept polling would never see the
 * fence finish. Such a pool is taken to be waiting, and the fence finishes. */
static bool has_been_waited_for(struct fence *fence, uint64_t now)
{
    if (atomic_load(&fence->polls) >= POLLS_OF_A_WAIT)
        return true;
    if (atomic_exchange(&fence->polled_at, now) != now)
        atomic_store(&fence->polls, 0);
    atomic_fetch_add(&fence->polls, 1);
    return false;
}

static mtpool_status query_fence(void *context, void *recorded)
{
    struct simulator *device = context;
    struct fence *fence = recorded;
    spend(device, DRIVER_EVENT, 0);
    uint64_t now = atomic_load(&device->now);
    bool finished = now >= fence->due || atomic_load(&device->finished) >= fence->number ||
                    has_been_waited_for(fence, now);
    return finished ? MTPOOL_OK : MTPOOL_NOT_READY;
}

static void destroy_fence(void *context, void *fence)
{
    (void)context;
    free(fence);
}

mtpool_backend simulator_backend(const struct simulator *device)
{
    return (mtpool_backend){
        .struct_size = sizeof(mtpool_backend),
        .name = "simulated",
        .alignment = ALIGNMENT,
        .alloc = allocate,
        .free = release,
        .memory_info = device->memory ? memory_info : NULL,
        .synchronize = synchronize,
        .fence_record = record_fence,
        .fence_query = query_fence,
        .fence_destroy = destroy_fence,
        .fence_record_device = record_device_fence,
        .granularity = PAGE_SIZE,
        .reserve = reserve_addresses,
        .commit = commit,
        .decommit = decommit,
        .unreserve = release_addresses,
        .piece_size = piece_size(device),
        .alloc_granularity = PAGE_SIZE,
        .alias_piece = alias_piece,
    };
}
