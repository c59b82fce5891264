#include "pool/huge_pages.h"

#include "base/os.h"

static bool wants_huge_pages(const mtpool *pool, const struct mtp_heap *heap)
{
    return heap == &pool->heaps[1];
}

void mtp_huge_pages_adjust_terms(mtpool *pool, struct mtp_heap *heap, struct mtp_lease_terms *terms)
{
    /* A commit here costs no system call, and exact ones let calloc know which pages are fresh. */
    terms->ahead = 0;
    if (wants_huge_pages(pool, heap))
        terms->ahead_alignment =
            mtp_heap_taken_bytes(heap) >= MTP_HUGE_PAGE ? MTP_HUGE_PAGE : MTP_HUGE_PAGE / 16;
}

void mtp_huge_pages_review(mtpool *pool, struct mtp_heap *heap, struct mtp_chunk *chunk)
{
    if (!mtp_chunk_is_virtual(chunk) || !wants_huge_pages(pool, heap))
        return;
    size_t reach = load_relaxed(&chunk->reach);
    size_t vacant = subtract_or_zero(reach, load_relaxed(&chunk->committed_bytes));
    bool had = load_relaxed(&chunk->huge_pages);
    bool dense = reach > MTP_HUGE_PAGE && vacant <= reach / (had ? 8 : 16);
    if (dense == had || atomic_exchange(&chunk->huge_pages, dense) == dense)
        return;
    uintptr_t start = align_up(chunk->base + MTP_HUGE_PAGE, MTP_HUGE_PAGE);
    if (start < chunk->base + chunk->size)
        mtp_os_advise_huge_pages(start, chunk->base + chunk->size - start, dense);
}
