#include "base/nvtx.h"

#ifdef MTP_NVTX
#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#define VERSION_OF(type) .extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type)

struct range {
    uintptr_t start;
    uintptr_t end;
    nvtxMemHeapHandle_t handle; /* only for a range in `heaps` */
};

/* This is set before the first chunk is added. It stays NULL if no tool is attached. */
static _Atomic(nvtxDomainHandle_t) domain;

/* A mutex and malloc are acceptable here: a program under the tool is slow anyway, and a CUDA pool
 * never serves malloc. */
static pthread_mutex_t trees_lock = PTHREAD_MUTEX_INITIALIZER;
static void *heaps, *open_ranges; /* roots of tsearch() trees */

static void create_domain(void)
{
    domain = nvtxDomainCreateA("libmtpool");
}

bool mtp_nvtx_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    return domain != NULL;
}

/* ---- Trees of ranges ---- */

/* Overlapping ranges compare as equal, so a key of one byte finds the range that contains it. */
static int by_address(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

/* Returns the range that contains `address`, or NULL. The caller owns a block in the range, or all
 * of it, so the range cannot be removed after the lock is released. */
static struct range *range_at(void **tree, uintptr_t address)
{
    if (!domain)
        return NULL;
    pthread_mutex_lock(&trees_lock);
    struct range **found =
        tfind(&(struct range){.start = address, .end = address + 1}, tree, by_address);
    struct range *range = found ? *found : NULL;
    pthread_mutex_unlock(&trees_lock);
    return range;
}

/* Returns NULL for lack of memory. */
static struct range *add_range(void **tree, uintptr_t start, size_t size)
{
    struct range *range = malloc(sizeof *range);
    if (!range)
        return NULL;
    *range = (struct range){.start = start, .end = start + size};
    pthread_mutex_lock(&trees_lock);
    bool is_added = tsearch(range, tree, by_address) != NULL;
    pthread_mutex_unlock(&trees_lock);
    if (is_added)
        return range;
    free(range);
    return NULL;
}

static void remove_ranges_in(void **tree, uintptr_t start, uintptr_t end)
{
    const struct range key = {.start = start, .end = end};
    pthread_mutex_lock(&trees_lock);
    for (struct range **found; (found = tfind(&key, tree, by_address));) {
        struct range *range = *found;
        tdelete(range, tree, by_address);
        free(range);
    }
    pthread_mutex_unlock(&trees_lock);
}

/* ---- Chunks ---- */

/* If there is no memory for its record, the chunk is not declared, and the tool does not check its
 * blocks. */
void mtp_nvtx_add_chunk(uintptr_t base, size_t size)
{
    struct range *heap = add_range(&heaps, base, size);
    if (!heap)
        return;
    const nvtxMemVirtualRangeDesc_t range = {.ptr = (void *)base, .size = size};
    heap->handle = nvtxMemHeapRegister(domain, &(nvtxMemHeapDesc_t){
                                                   VERSION_OF(nvtxMemHeapDesc_t),
                                                   .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                                   .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                                   .typeSpecificDescSize = sizeof range,
                                                   .typeSpecificDesc = &range,
                                               });
}

void mtp_nvtx_remove_chunk(uintptr_t base)
{
    const struct range *heap = range_at(&heaps, base);
    if (!heap)
        return;
    nvtxMemHeapUnregister(domain, heap->handle);
    remove_ranges_in(&open_ranges, base, heap->end);
    remove_ranges_in(&heaps, base, heap->end);
}

/* ---- Blocks ---- */

/* NVTX identifies a region by its address, so even an empty block must cover one byte. */
static nvtxMemVirtualRangeDesc_t range_of(uintptr_t block, size_t size)
{
    return (nvtxMemVirtualRangeDesc_t){.ptr = (void *)block, .size = max_size(size, 1)};
}

bool mtp_nvtx_alloc(uintptr_t block, size_t size)
{
    const struct range *heap = range_at(&heaps, block);
    if (!heap)
        return false;
    if (range_at(&open_ranges, block))
        return true;
    const nvtxMemVirtualRangeDesc_t range = range_of(block, size);
    nvtxMemRegionsRegister(domain, &(nvtxMemRegionsRegisterBatch_t){
                                       VERSION_OF(nvtxMemRegionsRegisterBatch_t),
                                       .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                       .heap = heap->handle,
                                       .regionCount = 1,
                                       .regionDescElementSize = sizeof range,
                                       .regionDescElements = &range,
                                   });
    return true;
}

bool mtp_nvtx_resize(uintptr_t block, size_t size)
{
    if (!range_at(&heaps, block))
        return false;
    if (range_at(&open_ranges, block))
        return true;
    const nvtxMemVirtualRangeDesc_t range = range_of(block, size);
    nvtxMemRegionsResize(domain, &(nvtxMemRegionsResizeBatch_t){
                                     VERSION_OF(nvtxMemRegionsResizeBatch_t),
                                     .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                     .regionDescCount = 1,
                                     .regionDescElementSize = sizeof range,
                                     .regionDescElements = &range,
                                 });
    return true;
}

bool mtp_nvtx_free(uintptr_t block)
{
    if (!range_at(&heaps, block))
        return false;
    if (range_at(&open_ranges, block))
        return true;
    const nvtxMemRegionRef_t region = {.pointer = (void *)block};
    nvtxMemRegionsUnregister(domain, &(nvtxMemRegionsUnregisterBatch_t){
                                         VERSION_OF(nvtxMemRegionsUnregisterBatch_t),
                                         .refType = NVTX_MEM_REGION_REF_TYPE_POINTER,
                                         .refCount = 1,
                                         .refElementSize = sizeof region,
                                         .refElements = &region,
                                     });
    return true;
}

/* ---- Open ranges ---- */

void mtp_nvtx_open_range(uintptr_t start, size_t size)
{
    /* If there is no memory to record the range, its blocks are declared one by one as usual. */
    if (mtp_nvtx_alloc(start, size) && !add_range(&open_ranges, start, size))
        mtp_nvtx_free(start);
}

void mtp_nvtx_close_range(uintptr_t start)
{
    if (!range_at(&open_ranges, start))
        return;
    remove_ranges_in(&open_ranges, start, start + 1);
    mtp_nvtx_free(start);
}
#endif
