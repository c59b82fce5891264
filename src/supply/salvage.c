#include "supply/salvage.h"

#include "chunk/in_flight.h"
#include "chunk/purged.h"
#include "slab/lists.h"

/* The child cannot tell how far a commit or decommit had got. That is harmless for host pages,
 * which appear when they are touched, but it rules out salvage for any other virtual memory. */
bool mtp_needs_salvage(mtpool *pool)
{
    struct mtp_grace *threads_in_flight = &pool->store.threads_in_flight;
    return (load_relaxed(&threads_in_flight->inside[0]) ||
            load_relaxed(&threads_in_flight->inside[1])) &&
           !pool->has_device && (pool->is_host_memory || !pool->is_virtual) &&
           !mtp_is_in_flight(&pool->store);
}

struct walk {
    mtpool *pool;
    struct mtp_heap *heap;
    struct mtp_link *abandoned;
};

/* A slab's pages are entered in the map, and removed from it, in order from first to last. */
static bool is_last_page_in_map(mtpool *pool, const struct mtp_span *span)
{
    uintptr_t last = mtp_span_end(span) - 1;
    struct mtp_leaf *leaf = mtp_map_leaf(&pool->store.map, last);
    return leaf && load_relaxed(&leaf->spans[mtp_page_index(last)]) == span;
}

/* A taken span that is neither a block nor a slab belonged to a thread that no longer exists. A
 * span that is only partly in the map is left alone. */
static void examine_entry(void *context, const struct mtp_heap_entry *entry)
{
    struct walk *walk = context;
    struct mtp_span *span = entry->span;
    entry->chunk->heap = walk->heap;
    if (!span)
        return;
    struct mtp_block block;
    bool is_published = mtp_span_view(span, &block);
    bool is_in_map = is_last_page_in_map(walk->pool, span);
    if (!is_published && !is_in_map) {
        store_relaxed(&span->purged_pages, 0);
        mtp_list_push(&walk->abandoned, &span->link);
    } else if (is_published && is_in_map && block.slab) {
        mtp_slab_list_again(&walk->pool->domain.slabs, block.slab);
    }
    add_relaxed(&walk->pool->store.purged,
                mtp_page_set_bytes(
                    mtp_page_set_of(mtp_span_range(span), load_relaxed(&span->purged_pages))));
}

void mtp_salvage(mtpool *pool)
{
    struct mtp_table_cursor cursor = mtp_table_begin(&pool->store.table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));)
        chunk->heap = NULL;
    store_relaxed(&pool->store.purged, 0);
    mtp_slabs_clear_lists(&pool->domain.slabs);
    MTP_FOR_EACH_HEAP (heap, &pool->domain) {
        struct walk walk = {.pool = pool, .heap = heap};
        mtp_heap_forget_delayed_frees(heap);
        mtp_heap_visit(heap, examine_entry, &walk);
        for (struct mtp_link *link; (link = mtp_list_pop(&walk.abandoned));)
            mtp_heap_restore(heap, container_of(link, struct mtp_span, link));
        store_relaxed(&heap->bytes_in_flight, 0);
    }
    mtp_store_recount(&pool->store);
}
