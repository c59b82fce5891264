#include "supply/huge_pages.h"

#include "base/os.h"
#include "supply/state.h"

static bool holds_slabs(mtpool *pool, const struct mtp_heap *heap)
{
    return heap != mtp_pool_heap(pool);
}

static _Atomic bool *fills_large_blocks(mtpool *pool)
{
    return &mtp_supply_of(pool)->huge_pages.fills_large_blocks;
}

size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap)
{
    if (holds_slabs(pool, heap))
        return mtp_heap_taken_bytes(heap) >= MTP_HUGE_PAGE ? MTP_HUGE_PAGE : MTP_HUGE_PAGE / 16;
    return load_relaxed(fills_large_blocks(pool)) ? MTP_HUGE_PAGE : 1;
}

static void review(struct mtp_chunk *chunk)
{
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

/* Asks the kernel each time that a range has grown by a quarter. A yes holds for the whole range,
 * since huge pages always look full; the next range is judged afresh. */
static bool is_being_filled(mtpool *pool, struct mtp_chunk *chunk, uintptr_t newest)
{
    size_t older = newest - chunk->base;
    if (load_relaxed(&chunk->is_filled))
        return true;
    if (older < MTP_HUGE_PAGE || older < load_relaxed(&chunk->next_probe))
        return false;
    store_relaxed(&chunk->next_probe, older + older / 4);
    size_t sample = min_size(older, MTP_RESIDENCE_SAMPLE);
    bool is_filled = mtp_os_resident_bytes(newest - sample, sample) >= sample / 4 * 3;
    store_relaxed(&chunk->is_filled, is_filled);
    store_relaxed(fills_large_blocks(pool), is_filled);
    return is_filled;
}

void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap, struct mtp_chunk *chunk,
                                 uintptr_t start)
{
    if (mtp_domain_has_slabs_apart(&pool->domain) && mtp_chunk_is_virtual(chunk) &&
        (holds_slabs(pool, heap) ||
         is_being_filled(pool, chunk, align_down(start, mtp_chunk_granule(chunk)))))
        review(chunk);
}

void mtp_huge_pages_after_decommit(struct mtp_chunk *chunk)
{
    if (load_relaxed(&chunk->huge_pages))
        review(chunk);
}
