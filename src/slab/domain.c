/* Setting up a domain, and the operations that apply to each of its heaps. */
#include "slab/domain.h"

#include "slab/lists.h"

#include <stdio.h>

bool mtp_domain_init(struct mtp_domain *domain, struct mtp_store *store,
                     struct mtp_domain_settings settings)
{
    domain->second_heap_max_size = settings.apart == MTP_CACHEABLE_APART ? MTP_MAX_CACHED : 0;
    domain->slabs.heap = &domain->heaps[settings.apart != MTP_NOTHING_APART];
    domain->slabs.other_heap = mtp_domain_heap_for(domain, MTP_MAX_SMALL);
    domain->slabs.map = &store->map;
    domain->slabs.meta = store->meta;
    domain->slabs.tracked = settings.tracked;
    domain->slabs.sorts_batches = store->backend.flags & MTPOOL_BACKEND_CPU_ACCESS;
    MTP_FOR_EACH_HEAP (heap, domain)
        if (!mtp_heap_init(
                heap, store,
                (struct mtp_heap_settings){
                    store->alignment, settings.is_virtual ? store->backend.granularity : 0,
                    settings.has_reserve, settings.is_on_nodes, (size_t)(heap - domain->heaps)}))
            return false;
    return mtp_shard_open(&domain->slabs, 0) != NULL;
}

void mtp_domain_gather(struct mtp_domain *domain)
{
    MTP_FOR_EACH_HEAP (heap, domain)
        mtp_heap_gather(heap, NULL);
}

void mtp_domain_end_quarantine(struct mtp_domain *domain)
{
    mtp_slabs_end_quarantine(&domain->slabs);
    MTP_FOR_EACH_HEAP (heap, domain)
        mtp_heap_end_quarantine(heap);
}

void mtp_domain_finish_epoch(struct mtp_domain *domain, struct mtp_owner *owner, uint32_t epoch)
{
    MTP_FOR_EACH_HEAP (heap, domain)
        mtp_heap_finish_epoch(heap, owner, epoch);
}

size_t mtp_domain_taken_bytes(struct mtp_domain *domain)
{
    size_t bytes = 0;
    MTP_FOR_EACH_HEAP (heap, domain)
        bytes += mtp_heap_taken_bytes(heap);
    return bytes;
}

static bool is_sound(struct mtp_heap *heap)
{
    const char *broken = mtp_heap_check(heap);
    if (broken)
        fprintf(stderr, "libmtpool: it no longer holds that %s\n", broken);
    return !broken;
}

void mtp_domain_assert_sound(struct mtp_domain *domain)
{
    MTP_FOR_EACH_HEAP (heap, domain)
        MTP_ASSERT(is_sound(heap));
}
