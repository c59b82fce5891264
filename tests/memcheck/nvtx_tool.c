#include "memcheck/nvtx_tool.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtMem.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(rule)                                                                              \
    ((rule) ? (void)0 : (fprintf(stderr, "NVTX rule broken: %s\n", #rule), abort()))
#define REQUIRE_VERSION(given)                                                                     \
    REQUIRE((given)->extCompatID == NVTX_EXT_COMPATID_MEM && (given)->structSize == sizeof *(given))

enum {
    MOST_RANGES = 4096
};

struct range {
    const char *start;
    const char *end;
    nvtxMemHeapHandle_t heap;
};

struct ranges {
    struct range all[MOST_RANGES];
    size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ranges heaps, regions;
static uintptr_t last_handle;
static char the_domain;

static struct range *find_overlap(struct ranges *ranges, const char *start, size_t size)
{
    for (struct range *range = ranges->all; range < ranges->all + ranges->count; range++)
        if (range->start < start + size && start < range->end)
            return range;
    return NULL;
}

static void add(struct ranges *ranges, const nvtxMemVirtualRangeDesc_t *given,
                nvtxMemHeapHandle_t heap)
{
    const char *start = given->ptr;
    REQUIRE(given->size > 0 && !find_overlap(ranges, start, given->size));
    REQUIRE(ranges->count < MOST_RANGES);
    ranges->all[ranges->count++] = (struct range){start, start + given->size, heap};
}

static size_t remove_those_of(struct ranges *ranges, nvtxMemHeapHandle_t heap)
{
    size_t before = ranges->count;
    for (size_t i = before; i--;)
        if (ranges->all[i].heap == heap)
            ranges->all[i] = ranges->all[--ranges->count];
    return before - ranges->count;
}

static void add_region(const nvtxMemVirtualRangeDesc_t *given, nvtxMemHeapHandle_t handle)
{
    const struct range *heap = find_overlap(&heaps, given->ptr, 1);
    REQUIRE(heap && heap->heap == handle && (const char *)given->ptr + given->size <= heap->end);
    add(&regions, given, handle);
}

/* Returns its heap. */
static nvtxMemHeapHandle_t remove_region(const void *start)
{
    struct range *region = find_overlap(&regions, start, 1);
    REQUIRE(region && region->start == start);
    nvtxMemHeapHandle_t heap = region->heap;
    *region = regions.all[--regions.count];
    return heap;
}

/* ---- NVTX's calls ---- */

static void enter(nvtxDomainHandle_t domain)
{
    REQUIRE(domain == (nvtxDomainHandle_t)&the_domain);
    pthread_mutex_lock(&lock);
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    REQUIRE(name && *name);
    return (nvtxDomainHandle_t)&the_domain;
}

static nvtxMemHeapHandle_t register_heap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t *given)
{
    enter(domain);
    REQUIRE_VERSION(given);
    REQUIRE(given->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR);
    REQUIRE(given->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS);
    REQUIRE(given->typeSpecificDescSize == sizeof(nvtxMemVirtualRangeDesc_t));
    nvtxMemHeapHandle_t heap = (nvtxMemHeapHandle_t)++last_handle;
    add(&heaps, given->typeSpecificDesc, heap);
    pthread_mutex_unlock(&lock);
    return heap;
}

static void unregister_heap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t heap)
{
    enter(domain);
    REQUIRE(remove_those_of(&heaps, heap) == 1);
    remove_those_of(&regions, heap);
    pthread_mutex_unlock(&lock);
}

static void register_regions(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t *given)
{
    const nvtxMemVirtualRangeDesc_t *ranges = given->regionDescElements;
    enter(domain);
    REQUIRE_VERSION(given);
    REQUIRE(given->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS);
    REQUIRE(given->regionDescElementSize == sizeof *ranges);
    for (size_t i = 0; i < given->regionCount; i++)
        add_region(&ranges[i], given->heap);
    pthread_mutex_unlock(&lock);
}

static void resize_regions(nvtxDomainHandle_t domain, const nvtxMemRegionsResizeBatch_t *given)
{
    const nvtxMemVirtualRangeDesc_t *ranges = given->regionDescElements;
    enter(domain);
    REQUIRE_VERSION(given);
    REQUIRE(given->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS);
    REQUIRE(given->regionDescElementSize == sizeof *ranges);
    for (size_t i = 0; i < given->regionDescCount; i++)
        add_region(&ranges[i], remove_region(ranges[i].ptr));
    pthread_mutex_unlock(&lock);
}

static void unregister_regions(nvtxDomainHandle_t domain,
                               const nvtxMemRegionsUnregisterBatch_t *given)
{
    enter(domain);
    REQUIRE_VERSION(given);
    REQUIRE(given->refType == NVTX_MEM_REGION_REF_TYPE_POINTER);
    REQUIRE(given->refElementSize == sizeof *given->refElements);
    for (size_t i = 0; i < given->refCount; i++)
        remove_region(given->refElements[i].pointer);
    pthread_mutex_unlock(&lock);
}

/* ---- Being loaded ---- */

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table)
{
    const NvtxExportTableCallbacks *callbacks = get_export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    REQUIRE(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size));
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module)
{
    REQUIRE(module->moduleId == NVTX_EXT_MODULEID_MEM);
    intptr_t *slots = module->segments[0].functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)register_heap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)unregister_heap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)register_regions;
    slots[NVTX3EXT_CBID_nvtxMemRegionsResize] = (intptr_t)resize_regions;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)unregister_regions;
    return 1;
}

/* ---- Questions, from a test whose other threads have ended ---- */

bool nvtx_tool_would_report(const void *address)
{
    return find_overlap(&heaps, address, 1) && !find_overlap(&regions, address, 1);
}

size_t nvtx_tool_heaps(void)
{
    return heaps.count;
}

size_t nvtx_tool_regions(void)
{
    return regions.count;
}
