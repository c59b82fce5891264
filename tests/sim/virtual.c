/* Simulated virtual memory: reserved ranges, handles and their mappings. */
#include "sim/regions.h"

#include <stdlib.h>
#include <sys/mman.h>

struct model_page {
    struct model_page_traits traits;
    struct contents contents;
    int handles;
    int mappings;
    uintptr_t *addresses; /* of those */
    bool exported;
    bool imported; /* its creator pays for it */
};

static void *reservations;
static size_t reservation_count;
static size_t page_count;

bool virtual_is_reserved(uintptr_t address)
{
    return region_find(&reservations, address, 1) != NULL;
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
    if (!region_place(&region, alignment > SIM_PAGE ? alignment : SIM_PAGE, PROT_NONE))
        return SIM_OUT_OF_MEMORY;
    region_add(&reservations, region);
    reservation_count++;
    *base = (void *)region.start;
    return SIM_OK;
}

enum sim_result model_unreserve(void *base, size_t size)
{
    DRIVER_CALL(SIM_RESERVE);
    struct region *region = region_find(&reservations, (uintptr_t)base, 1);
    REQUIRE(region && region->start == (uintptr_t)base && region->size == size,
            "%zu bytes at %p are not one reserved range", size, base);
    REQUIRE(!region_find(&model_memory, region->start, size), "the range at %p still has pages",
            base);
    region_drop(&reservations, region);
    reservation_count--;
    return SIM_OK;
}

static struct model_page *new_page(struct model_page_traits traits, struct contents contents)
{
    struct model_page *page = model_new(sizeof *page);
    *page = (struct model_page){.traits = traits, .contents = contents, .handles = 1};
    page_count++;
    return page;
}

enum sim_result model_page_create(struct model_page **page, struct model_page_traits traits)
{
    DRIVER_CALL(SIM_ALLOC);
    const struct sim_machine *machine = sim_machine();
    require_pages(NULL, traits.size);
    REQUIRE(!traits.rdma || machine->virtual_rdma, "this device does not support the RDMA flag");
    REQUIRE(!traits.exportable || machine->exportable_memory, "this device cannot export memory");
    if (!memory_charge(traits.device, traits.size))
        return SIM_OUT_OF_MEMORY;
    model_spend(DRIVER_CREATE, traits.size);
    *page = new_page(traits, contents_create(traits.size));
    return SIM_OK;
}

/* Nobody knows when the last importer is done, so exported contents are kept. */
static void free_if_unused(struct model_page *page)
{
    if (page->handles > 0 || page->mappings > 0)
        return;
    if (!page->imported)
        memory_refund(page->traits.device, page->traits.size);
    if (!page->imported && !page->exported)
        contents_discard(page->contents, page->traits.size);
    model_spend(DRIVER_RELEASE, page->traits.size);
    page_count--;
    free(page->addresses);
    free(page);
}

enum sim_result model_page_retain(struct model_page **page, const void *address)
{
    DRIVER_CALL(SIM_QUERY);
    const struct region *region = region_find(&model_memory, (uintptr_t)address, 1);
    if (!region || !region->page)
        return SIM_INVALID_VALUE;
    *page = region->page;
    region->page->handles++;
    return SIM_OK;
}

enum sim_result model_page_release(struct model_page *page)
{
    DRIVER_CALL(SIM_QUERY);
    REQUIRE(page->handles > 0, "a memory handle is released twice");
    page->handles--;
    free_if_unused(page);
    return SIM_OK;
}

enum sim_result model_page_describe(const struct model_page *page, struct model_page_traits *traits)
{
    DRIVER_CALL(SIM_QUERY);
    *traits = page->traits;
    return SIM_OK;
}

enum sim_result model_page_export(struct model_page *page, int *descriptor)
{
    DRIVER_CALL(SIM_QUERY);
    REQUIRE(page->handles > 0, "a released memory handle is exported");
    if (!page->traits.exportable)
        return SIM_INVALID_VALUE;
    contents_set_label(page->contents, (struct label){LABEL_PAGE, page->traits});
    page->exported = true;
    *descriptor = contents_descriptor(page->contents);
    return *descriptor >= 0 ? SIM_OK : SIM_UNKNOWN_ERROR;
}

enum sim_result model_page_import(struct model_page **page, int descriptor)
{
    DRIVER_CALL(SIM_ALLOC);
    struct contents contents;
    if (!contents_from_descriptor(&contents, descriptor))
        return SIM_INVALID_VALUE;
    struct label label = contents_label(contents);
    if (label.kind != LABEL_PAGE)
        return SIM_INVALID_VALUE;
    *page = new_page(label.traits, contents);
    (*page)->imported = true;
    return SIM_OK;
}

enum sim_result model_map(void *address, size_t size, struct model_page *page)
{
    DRIVER_CALL(SIM_MAP);
    require_pages(address, size);
    uintptr_t start = (uintptr_t)address;
    struct region *range = region_find(&reservations, start, 1);
    REQUIRE(range && start + size <= range->start + range->size, "%p is not reserved", address);
    REQUIRE(!region_find(&model_memory, start, size), "%p is mapped twice", address);
    REQUIRE(page->handles > 0 && size == page->traits.size, "the handle does not fit the mapping");
    uintptr_t *addresses = realloc(page->addresses, ((size_t)page->mappings + 1) * sizeof start);
    REQUIRE(addresses, "the simulator is out of memory");
    page->addresses = addresses;
    page->addresses[page->mappings++] = start;
    model_spend(DRIVER_MAP, size);
    region_add(&model_memory, (struct region){.kind = REGION_MAPPING,
                                              .start = start,
                                              .size = size,
                                              .device = page->traits.device,
                                              .contents = page->contents,
                                              .page = page});
    return SIM_OK;
}

/* The mapping that starts at `start` and ends by `end`. */
static struct region *whole_mapping(uintptr_t start, uintptr_t end)
{
    struct region *region = region_find(&model_memory, start, 1);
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
    memory_require_unused(region);
    struct model_page *page = region->page;
    page->mappings--;
    for (int i = 0; i < page->mappings; i++)
        if (page->addresses[i] == region->start)
            page->addresses[i] = page->addresses[page->mappings];
    model_spend(DRIVER_UNMAP, size);
    free_if_unused(page);
    region_drop(&model_memory, region);
    return SIM_OK;
}

enum sim_result model_set_access(void *address, size_t size, unsigned granted, unsigned revoked)
{
    DRIVER_CALL(SIM_SET_ACCESS);
    uintptr_t end = (uintptr_t)address + size;
    for (uintptr_t next = (uintptr_t)address; next < end;) {
        struct region *region = whole_mapping(next, end);
        TRY(model_add_peers(region->device, granted));
        region->reachable_from = (region->reachable_from | granted) & ~revoked;
        next += region->size;
    }
    return SIM_OK;
}

void virtual_for_each_alias(struct model_span span, void (*visit)(void *, struct model_span),
                            void *context)
{
    uintptr_t end = span.start + span.width;
    const struct region *region;
    for (uintptr_t at = span.start; at < end && (region = region_find(&model_memory, at, 1));
         at = region->start + region->size) {
        size_t size =
            (end < region->start + region->size ? end : region->start + region->size) - at;
        for (int i = 0; region->page && i < region->page->mappings; i++)
            if (region->page->addresses[i] != region->start)
                visit(context,
                      model_bytes((void *)(region->page->addresses[i] + at - region->start), size));
    }
}

bool sim_can_register(const void *address)
{
    LOCKED;
    const struct region *region = region_find(&model_memory, (uintptr_t)address, 1);
    return region && (!region->page || region->page->traits.rdma);
}

size_t sim_live_handles(void)
{
    LOCKED;
    return page_count;
}

size_t sim_address_ranges(void)
{
    LOCKED;
    return reservation_count;
}
