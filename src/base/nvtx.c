#include "base/nvtx.h"

#ifdef MTP_NVTX
#include <nvtx3/nvToolsExtMem.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#define VERSION_OF(type) .extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type)

struct heap {
    uintptr_t start;
    uintptr_t end;
    nvtxMemHeapHandle_t handle;
};

/* It is set before the first chunk is added, and stays NULL without a tool. */
static _Atomic(nvtxDomainHandle_t) domain;

/* A lock and malloc will do here, since a program under the tool is slow anyway, and a CUDA pool is
 * never the one that serves malloc. */
static pthread_mutex_t heaps_lock = PTHREAD_MUTEX_INITIALIZER;
static void *heaps; /* for tsearch() */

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

/* ---- Chunks ---- */

/* Ranges that overlap count as equal, so a range of one byte finds the heap that it is in. */
static int by_address(const void *left, const void *right)
{
    const struct heap *a = left, *b = right;
    return (a->start >= b->end) - (b->start >= a->end);
}

/* The caller has a block or the whole chunk there, so the heap cannot go away meanwhile. */
static struct heap *heap_at(uintptr_t address)
{
    if (!domain)
        return NULL;
    pthread_mutex_lock(&heaps_lock);
    struct heap **found =
        tfind(&(struct heap){.start = address, .end = address + 1}, &heaps, by_address);
    struct heap *heap = found ? *found : NULL;
    pthread_mutex_unlock(&heaps_lock);
    return heap;
}

/* Without memory for its record, the chunk goes unchecked. */
void mtp_nvtx_add_chunk(uintptr_t base, size_t size)
{
    struct heap *heap = malloc(sizeof *heap);
    if (!heap)
        return;
    *heap = (struct heap){.start = base, .end = base + size};
    pthread_mutex_lock(&heaps_lock);
    bool is_added = tsearch(heap, &heaps, by_address) != NULL;
    pthread_mutex_unlock(&heaps_lock);
    if (!is_added) {
        free(heap);
        return;
    }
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
    struct heap *heap = heap_at(base);
    if (!heap)
        return;
    nvtxMemHeapUnregister(domain, heap->handle);
    pthread_mutex_lock(&heaps_lock);
    tdelete(heap, &heaps, by_address);
    pthread_mutex_unlock(&heaps_lock);
    free(heap);
}

/* ---- Blocks ---- */

/* A region is later named by its address, so even that of an empty block needs a byte. */
static nvtxMemVirtualRangeDesc_t range_of(uintptr_t block, size_t size)
{
    return (nvtxMemVirtualRangeDesc_t){.ptr = (void *)block, .size = max_size(size, 1)};
}

bool mtp_nvtx_alloc(uintptr_t block, size_t size)
{
    const struct heap *heap = heap_at(block);
    if (!heap)
        return false;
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
    if (!heap_at(block))
        return false;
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
    if (!heap_at(block))
        return false;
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
#endif
