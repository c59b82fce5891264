/* Finding the pages of a slab that have only free blocks, and discarding them. */
#include "slab/purge.h"

#include "slab/descriptor.h"

/* Discards the pages that lie wholly within the free blocks from `first` up to `end`. Returns them
 * as the bits of a page set, or 0 if they were all purged already or the kernel refuses. */
static uint64_t discard_run(struct mtp_slabs *slabs, const struct mtp_slab *slab, size_t first,
                            size_t end, mtp_discarder *discard)
{
    size_t block_size = mtp_class_size(slab->size_class);
    const struct mtp_page_set none = mtp_page_set_of(mtp_span_range(slab->span), 0);
    size_t page = max_size(mtp_os_page_size(), none.page);
    const struct mtp_range run = {
        align_up(slab->base + first * block_size, page),
        align_down(end == slab->blocks ? mtp_span_end(slab->span) : slab->base + end * block_size,
                   page)};
    uint64_t pages = mtp_page_set_bits(none, run);
    if (!(pages & ~load_relaxed(&slab->span->purged_pages)) || !discard(slab->span->chunk, run))
        return 0;
    /* Discarding erases the marks by which the drop-in free() detects a double free, so frees in
     * these pages must take its slow path. See preload/bad_free.h. */
    for (uintptr_t at = align_down(run.start, MTP_PAGE); at < run.end; at += MTP_PAGE)
        mtp_map_set_flat_class(slabs->map, at, MTP_NO_CLASS);
    return pages;
}

/* Calls discard_run() for each run of set bits in `held`, and returns all the discarded pages. */
static uint64_t discard_runs(struct mtp_slabs *slabs, const struct mtp_slab *slab,
                             const uint64_t *held, mtp_discarder *discard)
{
    uint64_t pages = 0;
    for (size_t first = 0, end = 0; end <= slab->blocks; end++) {
        if (end < slab->blocks && held[end / MTP_SLAB_WORD_BITS] >> end % MTP_SLAB_WORD_BITS & 1)
            continue;
        if (first < end)
            pages |= discard_run(slabs, slab, first, end, discard);
        first = end + 1;
    }
    return pages;
}

size_t mtp_slab_purge(struct mtp_slabs *slabs, struct mtp_span *span, bool only_stale,
                      mtp_discarder *discard)
{
    /* The descriptor may be reused for another slab at any moment. That is harmless, because any
     * slab may be purged. */
    struct mtp_block block;
    struct mtp_slab *slab = mtp_span_view(span, &block) ? block.slab : NULL;
    uint32_t status = slab ? load_relaxed(&slab->status) : 0;
    if (status & (MTP_SLAB_DYING | MTP_SLAB_PURGED) || !(status & MTP_SLAB_COUNT_MASK))
        return 0;
    if (only_stale && !(status & MTP_SLAB_SEEN)) {
        compare_swap(&slab->status, &status, status | MTP_SLAB_SEEN);
        return 0;
    }
    uint64_t held[MTP_SLAB_MAX_WORDS] = {0};
    if (!mtp_slab_take_free_blocks(slab, status, held))
        return 0;

    const struct mtp_page_set purged =
        mtp_page_set_of(mtp_span_range(slab->span), discard_runs(slabs, slab, held, discard));
    size_t bytes = 0;
    if (purged.pages) {
        store_relaxed(&slab->was_purged, true); /* before the blocks can be taken again */
        bytes = mtp_store_count_purged(slabs->heap->store, purged, &slab->span->purged_pages);
    }
    mtp_slab_return_free_blocks(slabs, slab, status & MTP_SLAB_COUNT_MASK, held);
    return bytes;
}

static void unpurge(void *store, struct mtp_span *span)
{
    mtp_store_unpurge(store, mtp_span_range(span), &span->purged_pages);
}

void mtp_slabs_unpurge_all(struct mtp_slabs *slabs)
{
    struct mtp_store *store = slabs->heap->store;
    atomic_store(&store->ceiling, SIZE_MAX);
    mtp_descriptors_visit(&slabs->heap->descriptors, MTP_ALL_DESCRIPTORS, unpurge, store);
    mtp_descriptors_visit(&slabs->other_heap->descriptors, MTP_ALL_DESCRIPTORS, unpurge, store);
}
