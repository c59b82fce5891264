/* Simulated device and pinned memory. */
#include "sim/queues.h"
#include "sim/regions.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

void *model_memory;

static size_t used[SIM_MAX_DEVICES + 1];
static size_t peak[SIM_MAX_DEVICES + 1];
static size_t foreign[SIM_MAX_DEVICES + 1];
static uint64_t last_id;

static struct async_free {
    struct async_free *next;
    struct region *region;
    struct model_mark mark;
} * async_frees;

static size_t available_on(int device)
{
    size_t total =
        device == MODEL_PINNED ? sim_machine()->pinned_memory : sim_machine()->device_memory;
    size_t taken = used[device] + foreign[device];
    return taken < total ? total - taken : 0;
}

bool memory_charge(int device, size_t size)
{
    if (size > available_on(device))
        return false;
    used[device] += size;
    peak[device] = used[device] > peak[device] ? used[device] : peak[device];
    return true;
}

void memory_refund(int device, size_t size)
{
    used[device] -= size;
}

static size_t bytes_taken_for(size_t size, int device)
{
    size_t page = model_vendor.alloc_page;
    return page && device != MODEL_PINNED && size > page / 2 ? (size + page - 1) / page * page
                                                             : size;
}

static enum sim_result allocate(void **base, size_t size, int device, unsigned reachable_from)
{
    if (size == 0)
        return model_refuse(SIM_INVALID_VALUE, "an allocation of 0 bytes");
    model_finish_async_frees();
    TRY(model_check_unsafe_call());
    struct region region = {.size = size,
                            .device = device,
                            .reachable_from = reachable_from,
                            .context = model_context(),
                            .id = ++last_id};
    size_t alignment = model_vendor.alloc_page && size > model_vendor.alloc_page / 2
                           ? model_vendor.alloc_page
                           : model_vendor.alignment;
    int protection = device == MODEL_PINNED ? PROT_READ | PROT_WRITE : PROT_NONE;
    if (size > available_on(device) || bytes_taken_for(size, device) > available_on(device) ||
        !region_place(&region, alignment, protection))
        return SIM_OUT_OF_MEMORY;
    if (device != MODEL_PINNED)
        region.contents = contents_create(size);
    region_add(&model_memory, region);
    memory_charge(device, bytes_taken_for(size, device));
    model_spend(DRIVER_ALLOC, size);
    *base = (void *)region.start;
    return SIM_OK;
}

void memory_require_unused(const struct region *region)
{
    struct model_span span = model_bytes((void *)region->start, region->size);
    REQUIRE(!races_is_busy(span), "%p goes back to the driver while unfinished work touches it",
            (void *)region->start);
    graphs_note_release(span, region->kind == REGION_MAPPING);
}

/* The headers say only that a free may wait. Users of the runtime rely on it, PyTorch among them,
 * so there it does. PyTorch also frees on one device while another captures.
 * The lock is dropped meanwhile. */
enum sim_result memory_prepare_release(void *base)
{
    TRY(model_check_unsafe_call());
    struct model_extent extent = model_extent_at((uintptr_t)base);
    if (!model_caller_is_program()) {
        REQUIRE(!model_is_capturing(extent.device == MODEL_PINNED ? -1 : extent.device),
                "a free, which synchronizes, has ruined a capture");
        return SIM_OK;
    }
    for (int device = 0; device < sim_machine()->devices; device++) {
        int created = MODEL_CREATED + device;
        bool is_pinned = extent.device == MODEL_PINNED;
        if (is_pinned || (device == extent.device && extent.context != created))
            TRY(queues_wait_for(queues_mark_device(device)));
        if (is_pinned || extent.context == created)
            TRY(queues_wait_for(queues_mark_device(created)));
    }
    for (int peer = 0; peer < sim_machine()->devices; peer++)
        if (races_is_busy(model_bytes(base, extent.size)))
            TRY(queues_wait_for(queues_mark_device(peer)));
    return SIM_OK;
}

struct region *memory_region_from(void *base, enum region_kind kind)
{
    struct region *region = region_find(&model_memory, (uintptr_t)base, 1);
    REQUIRE(region && region->start == (uintptr_t)base && region->kind == kind,
            "%p is no allocation", base);
    return region;
}

static void discard(struct region *region)
{
    if (region->device != MODEL_PINNED)
        contents_discard(region->contents, region->size);
    memory_refund(region->device, bytes_taken_for(region->size, region->device));
    region_drop(&model_memory, region);
}

static bool is_allocation(void *base, bool is_pinned)
{
    const struct region *region = region_find(&model_memory, (uintptr_t)base, 1);
    for (const struct async_free *it = async_frees; it; it = it->next)
        if (it->region == region)
            return false;
    return region && region->start == (uintptr_t)base && region->kind == REGION_ALLOCATION &&
           (region->device == MODEL_PINNED) == is_pinned;
}

static enum sim_result deallocate(void *base, int device)
{
    if (sim_machine()->serves_programs && !is_allocation(base, device == MODEL_PINNED))
        return base ? SIM_INVALID_VALUE : SIM_OK;
    TRY(memory_prepare_release(base));
    struct region *region = memory_region_from(base, REGION_ALLOCATION);
    bool any_device_will_do = model_caller_is_program() && device != MODEL_PINNED;
    REQUIRE(any_device_will_do ? region->device != MODEL_PINNED : region->device == device,
            "%p is freed by the wrong call or on the wrong device", base);
    memory_require_unused(region);
    model_spend(DRIVER_FREE, region->size);
    discard(region);
    return SIM_OK;
}

enum sim_result model_free_async(void *base, void *stream)
{
    DRIVER_CALL(SIM_FREE);
    struct model_queue *queue = streams_queue(stream);
    if (queue->capture || !is_allocation(base, false))
        return model_refuse(SIM_INVALID_VALUE, "this cannot be freed in stream order");
    TRY(streams_prepare(queue));
    struct async_free *pending = model_new(sizeof *pending);
    *pending = (struct async_free){async_frees, memory_region_from(base, REGION_ALLOCATION),
                                   queues_end(queue)};
    async_frees = pending;
    return SIM_OK;
}

void model_finish_async_frees(void)
{
    for (struct async_free **link = &async_frees; *link;) {
        struct async_free *pending = *link;
        if (queues_is_reached(pending->mark)) {
            *link = pending->next;
            discard(pending->region);
            free(pending);
        } else {
            link = &pending->next;
        }
    }
}

struct context_search {
    int context;
    struct region *found;
};

static void find_in_context(const void *node, VISIT visit, void *argument)
{
    (void)visit;
    struct context_search *search = argument;
    struct region *region = *(struct region *const *)node;
    if (region->kind == REGION_ALLOCATION && region->context == search->context)
        search->found = region;
}

void model_end_context(int context)
{
    queues_wait_for(queues_mark_device(context));
    model_finish_async_frees();
    for (;;) {
        struct context_search search = {context, NULL};
        twalk_r(model_memory, find_in_context, &search);
        if (!search.found)
            return;
        discard(search.found);
    }
}

enum sim_result model_set_host_flags(void *base, unsigned flags)
{
    LOCKED;
    memory_region_from(base, REGION_ALLOCATION)->host_flags = flags;
    return SIM_OK;
}

enum sim_result model_set_synchronous(const void *address, bool is_synchronous)
{
    DRIVER_CALL(SIM_QUERY);
    struct region *region = region_find(&model_memory, (uintptr_t)address, 1);
    if (region)
        region->synchronizes_copies = is_synchronous;
    return region ? SIM_OK : SIM_INVALID_VALUE;
}

/* The application may have enabled peer access to plain memory. */
enum sim_result model_alloc(void **base, size_t size)
{
    DRIVER_CALL(SIM_ALLOC);
    TRY(model_check_context());
    int device = model_device();
    return allocate(base, size, device, sim_machine()->peer_access ? EVERY_DEVICE : 1U << device);
}

enum sim_result model_free(void *base)
{
    DRIVER_CALL(SIM_FREE);
    TRY(model_check_context());
    return deallocate(base, model_device());
}

enum sim_result model_alloc_pinned(void **base, size_t size, bool portable)
{
    DRIVER_CALL(SIM_ALLOC);
    TRY(model_check_context());
    unsigned own = 1U << model_device();
    /* With unified addressing, which every program has, all pinned memory is portable. */
    bool is_shared = portable || model_caller_is_program();
    return allocate(base, size, MODEL_PINNED, is_shared ? EVERY_DEVICE : own);
}

enum sim_result model_free_pinned(void *base)
{
    DRIVER_CALL(SIM_FREE);
    TRY(model_check_context());
    model_device();
    return deallocate(base, MODEL_PINNED);
}

enum sim_result model_register(void *base, size_t size)
{
    DRIVER_CALL(SIM_ALLOC);
    TRY(model_check_unsafe_call());
    if (size == 0 || region_find(&model_memory, (uintptr_t)base, size))
        return SIM_INVALID_VALUE;
    if (!memory_charge(MODEL_PINNED, size))
        return SIM_OUT_OF_MEMORY;
    region_add(&model_memory, (struct region){.kind = REGION_REGISTERED,
                                              .start = (uintptr_t)base,
                                              .size = size,
                                              .device = MODEL_PINNED,
                                              .reachable_from = EVERY_DEVICE});
    return SIM_OK;
}

enum sim_result model_unregister(void *base)
{
    DRIVER_CALL(SIM_FREE);
    TRY(memory_prepare_release(base));
    struct region *region = memory_region_from(base, REGION_REGISTERED);
    memory_require_unused(region);
    memory_refund(MODEL_PINNED, region->size);
    region_drop(&model_memory, region);
    return SIM_OK;
}

enum sim_result model_memory_info(size_t *available, size_t *total)
{
    DRIVER_CALL(SIM_QUERY);
    TRY(model_check_context());
    model_finish_async_frees();
    *available = available_on(model_device());
    *total = sim_machine()->device_memory;
    return SIM_OK;
}

struct model_extent model_extent_at(uintptr_t address)
{
    const struct region *region = region_find(&model_memory, address, 1);
    if (!region)
        return (struct model_extent){.device = MODEL_PAGEABLE};
    return (struct model_extent){
        .start = region->start,
        .size = region->size,
        .device = region->device,
        .is_virtual = region->kind == REGION_MAPPING,
        .context = region->context,
        .id = region->id,
        .host_flags = region->host_flags,
        .synchronizes_copies = region->synchronizes_copies,
    };
}

enum sim_result model_locate(const void *address, struct model_extent *extent)
{
    DRIVER_CALL(SIM_QUERY);
    *extent = model_extent_at((uintptr_t)address);
    return SIM_OK;
}

bool model_can_reach(int device, uintptr_t start, size_t size)
{
    for (uintptr_t next = start; next < start + size;) {
        const struct region *region = region_find(&model_memory, next, 1);
        if (!region || !(region->reachable_from >> device & 1))
            return false;
        next = region->start + region->size;
    }
    return true;
}

bool sim_can_reach(int device, const void *address, size_t size)
{
    LOCKED;
    return model_can_reach(device, (uintptr_t)address, size);
}

void sim_set_foreign_bytes(int device, size_t bytes)
{
    LOCKED;
    foreign[device] = bytes;
}

size_t sim_device_bytes(int device)
{
    LOCKED;
    return used[device];
}

size_t sim_peak_device_bytes(int device)
{
    LOCKED;
    return peak[device];
}

size_t sim_pinned_bytes(void)
{
    return sim_device_bytes(MODEL_PINNED);
}
