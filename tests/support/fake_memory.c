/* The fake device's chunks and address ranges. */
#include "fake_state.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    PACKED_SPACE_FACTOR = 4, /* room enough that the capacity runs out before the addresses do */
    NO_MEMORY = 0,
    NEVER_USED = 1 /* the clock starts later */
};

/* A chunk is a region of one page. */
struct fake_region {
    struct fake_region *next;
    char *base;
    size_t size;
    void *mapping; /* NULL inside the packed space */
    size_t mapping_size;
    bool is_range;
    size_t page_size;
    size_t committed;
    uint64_t last_use[]; /* of each page */
};

static char *map(const struct fake_device *device, size_t size)
{
    void *mapping = mmap(NULL, size, device->features.writable ? PROT_READ | PROT_WRITE : PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

static size_t packed_space_size(const struct fake_device *device)
{
    return device->features.capacity * PACKED_SPACE_FACTOR;
}

static char *first_packed_gap(const struct fake_device *device, size_t size)
{
    char *start = device->packed_space + FAKE_ALIGNMENT;
    for (const struct fake_region *region = device->regions; region; region = region->next) {
        if (region->mapping)
            continue;
        if ((size_t)(region->base - start) >= size)
            break;
        start = region->base + region->size + (-region->size & (FAKE_ALIGNMENT - 1));
    }
    return (size_t)(start - device->packed_space) + size <= packed_space_size(device) ? start
                                                                                      : NULL;
}

/* An odd multiple of the alignment, so that the pool gets no more than it was promised. */
static char *barely_aligned(char *address, size_t alignment)
{
    return address + ((alignment - (uintptr_t)address) & (2 * alignment - 1));
}

static struct fake_region *add_region(struct fake_device *device, size_t size, bool is_range)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size_t alignment = is_range ? device->features.granularity : FAKE_ALIGNMENT;
    size_t mapping_size = size + 2 * alignment;
    bool packed = device->packed_space && !is_range;
    char *start = packed ? first_packed_gap(device, size) : map(device, mapping_size);
    if (!start)
        return NULL;

    size_t page_size = is_range ? alignment : size;
    struct fake_region *region = fake_zeroed(sizeof *region + size / page_size * sizeof(uint64_t));
    region->base = packed ? start : barely_aligned(start, alignment);
    region->size = size;
    region->mapping = packed ? NULL : start;
    region->mapping_size = mapping_size;
    region->is_range = is_range;
    region->page_size = page_size;

    struct fake_region **link = &device->regions;
    while (*link && (uintptr_t)(*link)->base < (uintptr_t)region->base)
        link = &(*link)->next;
    region->next = *link;
    *link = region;
    return region;
}

static void remove_region(struct fake_device *device, struct fake_region *region)
{
    struct fake_region **link = &device->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    if (region->mapping)
        munmap(region->mapping, region->mapping_size);
    free(region);
}

struct pages {
    struct fake_region *region;
    uint64_t *first;
    uint64_t *last;
};

static struct pages pages_under(const struct fake_device *device, uintptr_t start, size_t size)
{
    FAKE_REQUIRE(size, "no bytes at %#jx", (uintmax_t)start);
    for (struct fake_region *region = device->regions; region; region = region->next) {
        size_t offset = start - (uintptr_t)region->base;
        if (offset < region->size && size <= region->size - offset)
            return (struct pages){region, &region->last_use[offset / region->page_size],
                                  &region->last_use[(offset + size - 1) / region->page_size]};
    }
    tap_fail(__FILE__, __LINE__, "fake device: %zu bytes at %#jx are not inside one chunk or range",
             size, (uintmax_t)start);
}

static struct pages whole_pages(const struct fake_device *device, void *address, size_t size,
                                bool of_range)
{
    struct pages pages = pages_under(device, (uintptr_t)address, size);
    const struct fake_region *region = pages.region;
    FAKE_REQUIRE(region->is_range == of_range, "a chunk and a range were confused at %p", address);
    FAKE_REQUIRE((size_t)((char *)address - region->base) % region->page_size == 0 &&
                     size % region->page_size == 0,
                 "%zu bytes at %p split a unit of %zu", size, address, region->page_size);
    return pages;
}

static bool has_room(const struct fake_device *device, size_t size)
{
    return !device->features.capacity || size <= device->features.capacity - device->bytes;
}

static void fill(struct fake_device *device, struct pages pages, size_t size)
{
    for (uint64_t *page = pages.first; page <= pages.last; page++) {
        FAKE_REQUIRE(*page == NO_MEMORY, "a page was committed twice");
        *page = NEVER_USED;
    }
    pages.region->committed += size;
    device->bytes += size;
    if (device->bytes > device->peak_bytes)
        device->peak_bytes = device->bytes;
}

static struct fake_region *empty(struct fake_device *device, void *address, size_t size,
                                 bool of_range)
{
    struct pages pages = whole_pages(device, address, size, of_range);
    FAKE_REQUIRE(!fake_work_touches(device, (uintptr_t)address, size, NULL),
                 "%zu bytes at %p were released under unfinished work", size, address);
    for (uint64_t *page = pages.first; page <= pages.last; page++) {
        FAKE_REQUIRE(*page != NO_MEMORY, "a page without memory was decommitted");
        FAKE_REQUIRE(!device->features.synchronize || *page <= device->synchronized,
                     "%zu bytes at %p were released with no synchronize since their last use", size,
                     address);
        *page = NO_MEMORY;
    }
    pages.region->committed -= size;
    device->bytes -= size;
    return pages.region;
}

void fake_memory_note_use(struct fake_device *device, uintptr_t start, size_t size)
{
    struct pages pages = pages_under(device, start, size);
    for (uint64_t *page = pages.first; page <= pages.last; page++) {
        FAKE_REQUIRE(*page != NO_MEMORY, "work touches a page without memory");
        *page = device->clock;
    }
}

static mtpool_status take(struct fake_device *device, size_t size, void **base, bool is_range)
{
    mtpool_status status = fake_enter(device, is_range ? FAKE_RESERVE : FAKE_ALLOC);
    FAKE_REQUIRE(size && (!is_range || size % device->features.granularity == 0),
                 "a request for %zu bytes", size);
    if (status != MTPOOL_OK)
        return fake_leave(device, status);
    struct fake_region *region =
        is_range || has_room(device, size) ? add_region(device, size, is_range) : NULL;
    if (!region)
        return fake_leave(device, MTPOOL_OUT_OF_MEMORY);
    *base = region->base;
    if (!is_range)
        fill(device, whole_pages(device, *base, size, false), size);
    return fake_leave(device, MTPOOL_OK);
}

static mtpool_status alloc_chunk(void *device, size_t size, void **base)
{
    return take(device, size, base, false);
}

static mtpool_status reserve(void *device, size_t size, void **base)
{
    return take(device, size, base, true);
}

static mtpool_status free_chunk(void *device, void *base, size_t size)
{
    mtpool_status status = fake_enter(device, FAKE_FREE);
    if (status == MTPOOL_OK)
        remove_region(device, empty(device, base, size, false));
    return fake_leave(device, status);
}

static mtpool_status commit(void *device, void *address, size_t size)
{
    mtpool_status status = fake_enter(device, FAKE_COMMIT);
    struct pages pages = whole_pages(device, address, size, true);
    if (status == MTPOOL_OK && !has_room(device, size))
        status = MTPOOL_OUT_OF_MEMORY;
    if (status == MTPOOL_OK)
        fill(device, pages, size);
    return fake_leave(device, status);
}

static mtpool_status decommit(void *device, void *address, size_t size)
{
    mtpool_status status = fake_enter(device, FAKE_DECOMMIT);
    if (status == MTPOOL_OK) {
        empty(device, address, size, true);
        madvise(address, size, MADV_DONTNEED);
    }
    return fake_leave(device, status);
}

static mtpool_status unreserve(void *device, void *base, size_t size)
{
    mtpool_status status = fake_enter(device, FAKE_UNRESERVE);
    struct fake_region *range = whole_pages(device, base, size, true).region;
    FAKE_REQUIRE(size == range->size, "part of a range was unreserved");
    FAKE_REQUIRE(!range->committed, "a range was unreserved with %zu bytes committed",
                 range->committed);
    if (status == MTPOOL_OK)
        remove_region(device, range);
    return fake_leave(device, status);
}

static mtpool_status memory_info(void *context, size_t *available, size_t *total)
{
    struct fake_device *device = context;
    mtpool_status status = fake_enter(device, FAKE_MEMORY_INFO);
    if (status == MTPOOL_OK) {
        *total = device->features.capacity;
        *available = *total - device->bytes;
    }
    return fake_leave(device, status);
}

void fake_memory_open(struct fake_device *device)
{
    mtpool_backend *backend = &device->backend;
    backend->alloc = alloc_chunk;
    backend->free = free_chunk;
    if (device->features.capacity)
        backend->memory_info = memory_info;
    if (device->features.granularity) {
        backend->granularity = device->features.granularity;
        backend->reserve = reserve;
        backend->commit = commit;
        backend->decommit = decommit;
        backend->unreserve = unreserve;
    }
    if (device->features.packed) {
        device->packed_space = map(device, packed_space_size(device));
        CHECK(device->packed_space);
    }
    device->clock = device->synchronized = NEVER_USED;
}

void fake_memory_close(struct fake_device *device)
{
    while (device->regions) {
        FAKE_REQUIRE(device->refused_release, "%zu bytes at %p were never given back",
                     device->regions->size, (void *)device->regions->base);
        remove_region(device, device->regions);
    }
    if (device->packed_space)
        munmap(device->packed_space, packed_space_size(device));
}
