/* Simulated device, pinned and virtual memory. */
#include "sim/model.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    PINNED = SIM_MAX_DEVICES, /* in place of a device */
    EVERY_DEVICE = (1 << SIM_MAX_DEVICES) - 1
};

struct model_page {
    int device;
    size_t size;
    int references; /* the handle and its mappings */
    bool released;
    bool rdma;
};

/* An allocation, a mapping or a reserved range. */
struct region {
    uintptr_t start;
    size_t size;
    int device;
    unsigned reachable_from; /* a bit for each device */
    struct model_page *page; /* of a mapping */
    void *backing;
    size_t backing_size;
};

/* Trees of regions that do not overlap. */
static void *memory;
static void *reservations;

static size_t reservation_count;
static size_t used[SIM_MAX_DEVICES + 1];
static size_t foreign[SIM_MAX_DEVICES + 1];

static int compare(const void *left, const void *right)
{
    const struct region *a = left;
    const struct region *b = right;
    return (a->start >= b->start + b->size) - (a->start + a->size <= b->start);
}

/* Any region that overlaps this range. */
static struct region *find(void *const *tree, uintptr_t start, size_t size)
{
    struct region **found = tfind(&(struct region){.start = start, .size = size}, tree, compare);
    return found ? *found : NULL;
}

static void add(void **tree, struct region region)
{
    struct region *copy = malloc(sizeof *copy);
    REQUIRE(copy, "the simulator is out of memory");
    *copy = region;
    REQUIRE(tsearch(copy, tree, compare), "the simulator is out of memory");
}

static void drop(void **tree, struct region *region)
{
    tdelete(region, tree, compare);
    if (region->backing)
        munmap(region->backing, region->backing_size);
    free(region);
}

/* Finds addresses that are aligned as promised and no better. */
static bool place(struct region *region, size_t alignment, int protection)
{
    region->backing_size = region->size + 2 * alignment;
    region->backing = mmap(NULL, region->backing_size, protection,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    region->start = (((uintptr_t)region->backing + alignment - 1) & ~(alignment - 1)) | alignment;
    return region->backing != MAP_FAILED;
}

static size_t available_on(int device)
{
    size_t total = device == PINNED ? sim_machine()->pinned_memory : sim_machine()->device_memory;
    size_t taken = used[device] + foreign[device];
    return taken < total ? total - taken : 0;
}

static enum sim_result allocate(void **base, size_t size, int device, unsigned reachable_from)
{
    REQUIRE(size > 0, "an allocation of 0 bytes");
    struct region region = {.size = size, .device = device, .reachable_from = reachable_from};
    int protection = device == PINNED ? PROT_READ | PROT_WRITE : PROT_NONE;
    if (size > available_on(device) || !place(&region, model_vendor.alignment, protection))
        return SIM_OUT_OF_MEMORY;
    add(&memory, region);
    used[device] += size;
    *base = (void *)region.start;
    return SIM_OK;
}

static void require_unused(const struct region *region)
{
    REQUIRE(!model_is_busy(region->start, region->size),
            "%p goes back to the driver while unfinished work touches it", (void *)region->start);
    REQUIRE(!model_is_in_graph(region->start, region->size),
            "%p goes back to the driver while a graph uses it", (void *)region->start);
}

static enum sim_result deallocate(void *base, int device)
{
    struct region *region = find(&memory, (uintptr_t)base, 1);
    REQUIRE(region && region->start == (uintptr_t)base && !region->page, "%p is no allocation",
            base);
    REQUIRE(region->device == device, "%p is freed by the wrong call or on the wrong device", base);
    REQUIRE(!model_is_capturing(-1), "a free, which synchronizes, has ruined a capture");
    require_unused(region);
    used[device] -= region->size;
    drop(&memory, region);
    return SIM_OK;
}

/* The application may have enabled peer access to plain memory. */
enum sim_result model_alloc(void **base, size_t size)
{
    DRIVER_CALL(SIM_ALLOC);
    int device = model_device();
    return allocate(base, size, device, sim_machine()->peer_access ? EVERY_DEVICE : 1U << device);
}

enum sim_result model_free(void *base)
{
    DRIVER_CALL(SIM_FREE);
    return deallocate(base, model_device());
}

enum sim_result model_alloc_pinned(void **base, size_t size, bool portable)
{
    DRIVER_CALL(SIM_ALLOC);
    unsigned own = 1U << model_device();
    return allocate(base, size, PINNED, portable ? EVERY_DEVICE : own);
}

enum sim_result model_free_pinned(void *base)
{
    DRIVER_CALL(SIM_FREE);
    model_device();
    return deallocate(base, PINNED);
}

enum sim_result model_memory_info(size_t *available, size_t *total)
{
    DRIVER_CALL(SIM_QUERY);
    *available = available_on(model_device());
    *total = sim_machine()->device_memory;
    return SIM_OK;
}

static void require_pages(const void *address, size_t size)
{
    REQUIRE(sim_machine()->virtual_memory, "this device has no virtual memory");
    REQUIRE(size > 0 && ((uintptr_t)address | size) % SIM_PAGE == 0,
            "%zu bytes at %p are not whole pages", size, address);
}

enum sim_result model_reserve(void **base, size_t size, size_t alignment)
{
    DRIVER_CALL(SIM_RESERVE);
    require_pages(NULL, size);
    REQUIRE((alignment & (alignment - 1)) == 0, "an alignment of %zu", alignment);
    struct region region = {.size = size};
    if (!place(&region, alignment > SIM_PAGE ? alignment : SIM_PAGE, PROT_NONE))
        return SIM_OUT_OF_MEMORY;
    add(&reservations, region);
    reservation_count++;
    *base = (void *)region.start;
    return SIM_OK;
}

enum sim_result model_unreserve(void *base, size_t size)
{
    DRIVER_CALL(SIM_RESERVE);
    struct region *region = find(&reservations, (uintptr_t)base, 1);
    REQUIRE(region && region->start == (uintptr_t)base && region->size == size,
            "%zu bytes at %p are not one reserved range", size, base);
    REQUIRE(!find(&memory, region->start, size), "the range at %p still has pages", base);
    drop(&reservations, region);
    reservation_count--;
    return SIM_OK;
}

enum sim_result model_page_create(struct model_page **page, size_t size, int device, bool rdma)
{
    DRIVER_CALL(SIM_ALLOC);
    require_pages(NULL, size);
    REQUIRE(device >= 0 && device < sim_machine()->devices, "there is no device %d", device);
    REQUIRE(!rdma || sim_machine()->virtual_rdma, "this device does not support the RDMA flag");
    if (size > available_on(device))
        return SIM_OUT_OF_MEMORY;
    *page = malloc(sizeof **page);
    REQUIRE(*page, "the simulator is out of memory");
    **page = (struct model_page){.device = device, .size = size, .references = 1, .rdma = rdma};
    used[device] += size;
    return SIM_OK;
}

static void drop_reference(struct model_page *page)
{
    if (--page->references > 0)
        return;
    used[page->device] -= page->size;
    free(page);
}

enum sim_result model_page_release(struct model_page *page)
{
    DRIVER_CALL(SIM_QUERY);
    REQUIRE(!page->released, "a memory handle is released twice");
    page->released = true;
    drop_reference(page);
    return SIM_OK;
}

enum sim_result model_map(void *address, size_t size, struct model_page *page)
{
    DRIVER_CALL(SIM_MAP);
    require_pages(address, size);
    uintptr_t start = (uintptr_t)address;
    struct region *range = find(&reservations, start, 1);
    REQUIRE(range && start + size <= range->start + range->size, "%p is not reserved", address);
    REQUIRE(!find(&memory, start, size), "%p is mapped twice", address);
    REQUIRE(!page->released && size == page->size, "the handle does not fit the mapping");
    page->references++;
    add(&memory,
        (struct region){.start = start, .size = size, .device = page->device, .page = page});
    return SIM_OK;
}

/* The mapping that starts at `start` and ends by `end`. */
static struct region *whole_mapping(uintptr_t start, uintptr_t end)
{
    struct region *region = find(&memory, start, 1);
    REQUIRE(region && region->page, "%p is not mapped", (void *)start);
    REQUIRE(region->start == start && start + region->size <= end, "%p is part of a mapping",
            (void *)start);
    return region;
}

enum sim_result model_unmap(void *address, size_t size)
{
    DRIVER_CALL(SIM_FREE);
    struct region *region = whole_mapping((uintptr_t)address, (uintptr_t)address + size);
    REQUIRE(region->size == size, "%zu bytes at %p are several mappings", size, address);
    require_unused(region);
    drop_reference(region->page);
    drop(&memory, region);
    return SIM_OK;
}

enum sim_result model_set_access(void *address, size_t size, unsigned device_mask)
{
    DRIVER_CALL(SIM_SET_ACCESS);
    uintptr_t end = (uintptr_t)address + size;
    for (uintptr_t next = (uintptr_t)address; next < end;) {
        struct region *region = whole_mapping(next, end);
        REQUIRE(sim_machine()->peer_access || device_mask == 1U << region->device,
                "access for a device that is no peer");
        region->reachable_from |= device_mask;
        next += region->size;
    }
    return SIM_OK;
}

bool model_can_reach(int device, uintptr_t start, size_t size)
{
    for (uintptr_t next = start; next < start + size;) {
        const struct region *region = find(&memory, next, 1);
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

bool sim_can_register(const void *address)
{
    LOCKED;
    const struct region *region = find(&memory, (uintptr_t)address, 1);
    return region && (!region->page || region->page->rdma);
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

size_t sim_pinned_bytes(void)
{
    return sim_device_bytes(PINNED);
}

size_t sim_address_ranges(void)
{
    LOCKED;
    return reservation_count;
}
