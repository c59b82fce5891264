/* Taking spans whose pages may be vacant, and adding chunks. */
#include "heap/give.h"
#include "heap/search.h"
#include "heap/segment.h"

/* A site, widened to whole granules wherever an end of it is vacant. */
struct extent {
    struct mtp_range range;
    size_t vacant_bytes;
    size_t vacant_spans;
    uintptr_t vacant_until; /* beyond the range */
};

static struct extent widen(const struct mtp_heap *heap, const struct mtp_site *site)
{
    struct extent extent = {.range = site->range};
    for (struct mtp_span *span = site->first; span && span->base < site->range.end;
         span = span->next) {
        if (span->kind != MTP_SPAN_VACANT)
            continue;
        uintptr_t start = max_size(span->base, align_down(site->range.start, heap->granule));
        uintptr_t end = min_size(mtp_span_end(span), align_up(site->range.end, heap->granule));
        extent.range.start = min_size(extent.range.start, start);
        extent.range.end = max_size(extent.range.end, end);
        extent.vacant_bytes += end - start;
        extent.vacant_spans++;
        extent.vacant_until = mtp_span_end(span);
    }
    return extent;
}

static void reach_ahead(const struct mtp_heap *heap, const struct mtp_site *site,
                        const struct mtp_lease_terms *terms, struct extent *extent)
{
    uintptr_t end = extent->range.end;
    if (extent->vacant_until <= end)
        return;
    uintptr_t wanted = align_up(site->range.end + terms->ahead, terms->ahead_alignment);
    size_t ahead = subtract_or_zero(min_size(wanted, extent->vacant_until), end);
    ahead = min_size(ahead, terms->room - extent->vacant_bytes);
    extent->range.end += align_down(ahead, heap->granule);
}

static void drop_spares(struct mtp_heap *heap, struct mtp_lease *lease)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&lease->spares));)
        mtp_span_destroy(heap, container_of(link, struct mtp_span, link));
}

static bool stock_spares(struct mtp_heap *heap, struct mtp_lease *lease, size_t count)
{
    for (; count; count--) {
        struct mtp_span *spare = mtp_span_create(heap);
        if (!spare) {
            drop_spares(heap, lease);
            return false;
        }
        mtp_list_push(&lease->spares, &spare->link);
    }
    return true;
}

static enum mtp_lease_result lease_site(struct mtp_arena *arena, const struct mtp_site *site,
                                        const struct mtp_shape *shape,
                                        const struct mtp_lease_terms *terms,
                                        struct mtp_lease *lease)
{
    struct mtp_heap *heap = arena->heap;
    struct extent extent = widen(heap, site);
    if (extent.vacant_bytes > terms->room)
        return MTP_NO_ROOM;
    reach_ahead(heap, site, terms, &extent);
    *lease = (struct mtp_lease){.range = extent.range};
    if (!mtp_arena_stock(arena) || !stock_spares(heap, lease, 2 * extent.vacant_spans))
        return MTP_NO_SITE;

    struct mtp_span *span = mtp_span_carve(arena, site->first, lease->range, shape->claimant);
    if (span->base < site->range.start) {
        lease->margins[0] = span;
        span = mtp_span_split(arena, span, site->range.start);
    }
    if (mtp_span_end(span) > site->range.end)
        lease->margins[1] = mtp_span_split(arena, span, site->range.end);
    lease->span = span;
    add_relaxed(&heap->bytes_in_transit, mtp_range_size(lease->range));
    return MTP_LEASED;
}

/* Both unlock the arena. */

static enum mtp_lease_result lease_best(struct mtp_arena *arena, const struct mtp_shape *shape,
                                        const struct mtp_lease_terms *terms,
                                        struct mtp_lease *lease)
{
    struct mtp_site site;
    enum mtp_lease_result result = mtp_search_vacant(arena, shape, &site)
                                       ? lease_site(arena, &site, shape, terms, lease)
                                       : MTP_NO_SITE;
    mtp_arena_unlock(arena);
    return result;
}

static enum mtp_lease_result lease_from(struct mtp_arena *arena, struct mtp_span *from,
                                        const struct mtp_shape *shape, uintptr_t address,
                                        const struct mtp_lease_terms *terms,
                                        struct mtp_lease *lease)
{
    struct mtp_site site;
    enum mtp_lease_result result = mtp_search_at(from, shape, address, &site)
                                       ? lease_site(arena, &site, shape, terms, lease)
                                       : MTP_NO_SITE;
    mtp_arena_unlock(arena);
    return result;
}

enum mtp_lease_result mtp_heap_lease(struct mtp_heap *heap, const struct mtp_shape *shape,
                                     const struct mtp_lease_terms *terms, mtp_deadline deadline,
                                     struct mtp_lease *lease)
{
    if (deadline == MTP_AT_ONCE)
        return lease_best(mtp_arena_enter_any(heap), shape, terms, lease);
    enum mtp_lease_result best = MTP_NO_SITE;
    size_t number = 0;
    for (struct mtp_arena *arena; best != MTP_LEASED && (arena = mtp_arena_next(heap, &number));) {
        enum mtp_lease_result result =
            mtp_arena_enter(arena, deadline) ? lease_best(arena, shape, terms, lease) : MTP_NO_SITE;
        best = result == MTP_NO_SITE ? best : result;
    }
    return best;
}

static struct mtp_span *first_span_around(struct mtp_arena *arena, uintptr_t address)
{
    for (struct mtp_segment *segment = arena->segments; segment; segment = segment->next)
        if (segment->range.start <= address && address < segment->range.end)
            return segment->first;
    return NULL;
}

enum mtp_lease_result mtp_heap_lease_at(struct mtp_heap *heap, const struct mtp_shape *shape,
                                        uintptr_t address, struct mtp_span *neighbour, size_t room,
                                        struct mtp_lease *lease)
{
    const struct mtp_lease_terms terms = {.room = room, .ahead_alignment = 1};
    if (neighbour) {
        struct mtp_arena *arena = mtp_arena_enter_of(heap, neighbour, MTP_AT_ONCE);
        return arena ? lease_from(arena, neighbour, shape, address, &terms, lease) : MTP_NO_SITE;
    }
    enum mtp_lease_result result = MTP_NO_SITE;
    size_t number = 0;
    for (struct mtp_arena *arena; result == MTP_NO_SITE && (arena = mtp_arena_next(heap, &number));)
        if (mtp_arena_enter(arena, MTP_AT_ONCE))
            result =
                lease_from(arena, first_span_around(arena, address), shape, address, &terms, lease);
    return result;
}

/* Some of its pages may have been committed, so the chunk says where to cut. */
static void undo_lease(struct mtp_arena *arena, struct mtp_lease *lease)
{
    struct mtp_claimant *claimant = lease->span->claimant;
    struct mtp_span *span = lease->margins[0] ? lease->margins[0] : lease->span;
    while (mtp_span_end(span) < lease->range.end)
        mtp_span_absorb_next(arena, span);
    for (struct mtp_link *link; (link = mtp_list_pop(&lease->spares));)
        mtp_arena_keep_spare(arena, container_of(link, struct mtp_span, link));
    mtp_arena_count_taken(arena, 0, span->size);

    for (struct mtp_span *rest; span; span = rest) {
        struct mtp_range vacant;
        if (!mtp_chunk_find_run(mtp_span_chunk(span), MTP_VACANT, mtp_span_range(span), &vacant))
            vacant.start = mtp_span_end(span);
        bool is_vacant = vacant.start == span->base;
        uintptr_t end = is_vacant ? vacant.end : vacant.start;
        rest = end < mtp_span_end(span) ? mtp_span_split(arena, span, end) : NULL;
        span->flags = is_vacant ? MTP_SPAN_UNBACKED : 0;
        mtp_span_stamp(span, is_vacant ? NULL : claimant);
        mtp_span_merge_in(arena, span);
    }
}

void mtp_heap_end_lease(struct mtp_heap *heap, struct mtp_lease *lease, bool committed)
{
    struct mtp_span *span = lease->span;
    struct mtp_arena *arena = committed ? NULL : mtp_arena_enter_of(heap, span, MTP_NEVER);
    if (arena) {
        undo_lease(arena, lease);
        mtp_arena_unlock(arena);
    } else if (committed) {
        mtp_chunk_warm(mtp_span_chunk(span), mtp_span_range(span));
        /* The margins were vacant, so no work can touch them. */
        for (size_t side = 0; side < countof(lease->margins); side++)
            if (lease->margins[side])
                mtp_heap_give(heap, lease->margins[side], NULL);
    }
    drop_spares(heap, lease);
    sub_relaxed(&heap->bytes_in_transit, mtp_range_size(lease->range));
}

enum mtp_lease_result mtp_heap_add(struct mtp_heap *heap, struct mtp_segment *segment,
                                   struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                   const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    bool is_vacant = mtp_chunk_is_virtual(chunk) && chunk->use == MTP_CHUNK_SHARED;
    struct mtp_span *span = segment->first;
    chunk->first_segment = segment;
    segment->chunk = chunk;
    segment->range = chunk->usable;
    span->base = chunk->usable.start;
    span->size = mtp_range_size(chunk->usable);
    span->prev = span->next = NULL;
    span->claimant = NULL;
    span->flags =
        chunk->use == MTP_CHUNK_DIRECT ? MTP_SPAN_DIRECT : (is_vacant ? MTP_SPAN_UNBACKED : 0);
    store_release(&span->chunk, chunk);
    /* The reserve comes first, and has large holes with nothing to give back. */
    if (chunk->use == MTP_CHUNK_KEPT)
        heap->listed_below = SIZE_MAX;

    struct mtp_arena *arena = mtp_arena_enter_any(heap);
    mtp_arena_adopt(arena, segment);
    if (chunk->use == MTP_CHUNK_DIRECT) {
        *lease = (struct mtp_lease){.span = mtp_span_carve(arena, span, chunk->usable, NULL),
                                    .range = chunk->usable};
        add_relaxed(&heap->bytes_in_transit, span->size);
    } else if (shape) {
        return lease_from(arena, span, shape, align_up(span->base, shape->alignment), terms, lease);
    }
    mtp_arena_unlock(arena);
    return MTP_LEASED;
}
