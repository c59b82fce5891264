/* Finding the pages of a slab that have only free blocks, and discarding them. */
#include "slab/purge.h"

#include "slab/descriptor.h"

/* Purges the pages that lie wholly within the free blocks from `first` up to `end`. Returns the
 * bytes that no longer count as reserved. */
static size_t purge_run(struct mtp_slabs *slabs, struct mtp_slab *slab, size_t first, size_t end,
                        mtp_discarder *discard)
{
    size_t block_size = mtp_class_size(slab->size_class);
    const struct mtp_range whole = mtp_span_range(slab->span);
    size_t page = max_size(mtp_os_page_size(), mtp_page_set_of(whole, 0).page);
    const struct mtp_range run = {
        align_up(slab->base + first * block_size, page),
        align_down(end == slab->blocks ? whole.end : slab->base + end * block_size, page)};
    size_t bytes = mtp_store_purge(slabs->heap->store, slab->span->chunk, whole,
                                   &slab->span->purged_pages, run, discard);
    if (!bytes)
        return 0;
    store_relaxed(&slab->was_purged, true); /* before the blocks can be taken again */
    /* Discarding erases the marks by which the drop-in free() detects a double free, so frees in
     * these pages must take its slow path. See preload/bad_free.h. */
    for (uintptr_t at = align_down(run.start, MTP_PAGE); at < run.end; at += MTP_PAGE)
        mtp_map_set_flat_class(slabs->map, at, MTP_NO_CLASS);
    return bytes;
}

/* Calls purge_run() for each run of set bits in `held`, and adds up the results. */
static size_t purge_runs(struct mtp_slabs *slabs, struct mtp_slab *slab, const uint64_t *held,
                         mtp_discarder *discard)
{
    size_t bytes = 0;
    for (size_t first = 0, end = 0; end <= slab->blocks; end++) {
        if (end < slab->blocks && held[end / MTP_SLAB_WORD_BITS] >> end % MTP_SLAB_WORD_BITS & 1)
            continue;
        if (first < end)
            bytes += purge_run(slabs, slab, first, end, discard);
        first = end + 1;
    }
    return bytes;
}

size_t mtp_slab_purge(struct mtp_slabs *slabs, struct mtp_span *span, bool only_stale,
                      mtp_discarder *discard)
{
    /* The descriptor may be reused for another slab at any moment. That is harmless, because any
     * slab may be purged. */
    struct mtp_block block;
    struct mtp_slab *slab = mtp_span_view(span, &block) ? block.slab : NULL;
    uint32_t status = slab ? load_relaxed(&slab->status) : 0;
    if (status & (MTP_SLAB_DYING | MTP_SLAB_PURGING | MTP_SLAB_PURGED) ||
        !(status & MTP_SLAB_COUNT_MASK))
        return 0;
    if (only_stale && !(status & MTP_SLAB_SEEN)) {
        compare_swap(&slab->status, &status, status | MTP_SLAB_SEEN);
        return 0;
    }
    uint64_t held[MTP_SLAB_MAX_WORDS] = {0};
    if (!mtp_slab_take_free_blocks(slab, status, held))
        return 0;
    size_t bytes = purge_runs(slabs, slab, held, discard);
    mtp_slab_return_free_blocks(slabs, slab, status & MTP_SLAB_COUNT_MASK, held);
    return bytes;
}

/* A count of 0 is not enough. A purge may be holding the free blocks, or a thread may have taken
 * them and be about to put them back, because the limit has no room for their pages. */
static bool has_handed_out_everything(struct mtp_slab *slab)
{
    return !(atomic_load(&slab->status) & (MTP_SLAB_COUNT_MASK | MTP_SLAB_PURGING)) &&
           !atomic_load(&slab->span->purged_pages);
}

void mtp_slab_restore_flat_class(struct mtp_map *map, const struct mtp_block *block)
{
    if (!has_handed_out_everything(block->slab))
        return;
    mtp_race_point();
    mtp_map_set_flat_class(map, block->address, block->size_class);
    /* A whole purge may have run since the check, and the class that it removed is now back. So
     * check again. The fence pairs with the swap in mtp_slab_take_free_blocks(). */
    ck_pr_fence_store_load();
    if (!has_handed_out_everything(block->slab))
        mtp_map_set_flat_class(map, block->address, MTP_NO_CLASS);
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
