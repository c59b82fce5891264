/* Taking spans whose pages may be vacant, and changing the size of taken ones. */
#include "heap/holes.h"
#include "heap/search.h"
#include "heap/segment.h"

static const struct mtp_lease_terms exactly = {.ahead_alignment = 1};

/* A site, widened to the whole of the vacant granules at its ends and to those asked for ahead. */
static struct mtp_range widen(const struct mtp_arena *arena, const struct mtp_site *site,
                              const struct mtp_lease_terms *terms)
{
    struct mtp_chunk *chunk = mtp_span_chunk(site->first);
    struct mtp_range range = site->range;
    struct mtp_range vacant;
    if (!mtp_chunk_is_virtual(chunk))
        return range;

    size_t granule = mtp_arena_granule(arena, chunk);
    if (mtp_chunk_bytes_in(chunk, MTP_VACANT, (struct mtp_range){range.start, range.start + 1}))
        range.start = align_down(range.start, granule);

    uintptr_t wanted = align_up(range.end + terms->ahead, terms->ahead_alignment);
    wanted = align_down(min_size(wanted, site->limit), granule);
    struct mtp_range beyond = {range.end - 1, max_size(wanted, align_up(range.end, granule))};
    if (mtp_chunk_find_run(chunk, MTP_VACANT, beyond, &vacant) && vacant.start == beyond.start)
        range.end = vacant.end;
    return range;
}

static void lease_site(struct mtp_arena *arena, const struct mtp_site *site,
                       const struct mtp_shape *shape, const struct mtp_lease_terms *terms,
                       struct mtp_lease *lease)
{
    *lease = (struct mtp_lease){.range = widen(arena, site, terms)};
    struct mtp_span *span = mtp_span_carve(arena, site->first, lease->range, shape->claimant);
    if (span->base < site->range.start) {
        lease->margins[0] = span;
        span = mtp_span_split(arena, span, site->range.start);
    }
    if (mtp_span_end(span) > site->range.end)
        lease->margins[1] = mtp_span_split(arena, span, site->range.end);
    lease->span = span;
}

static bool lease_best(struct mtp_arena *arena, const struct mtp_shape *shape,
                       const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    struct mtp_site site;
    bool found = mtp_arena_stock(arena) && mtp_search_best(arena, shape, &site);
    if (found)
        lease_site(arena, &site, shape, terms, lease);
    mtp_arena_unlock(arena);
    return found;
}

bool mtp_heap_lease(struct mtp_heap *heap, const struct mtp_shape *shape,
                    const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    if (!terms->anywhere)
        return lease_best(mtp_arena_lock_any(heap), shape, terms, lease);
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        if (mtp_arena_lock(arena, true) && lease_best(arena, shape, terms, lease))
            return true;
    return false;
}

static bool lease_from(struct mtp_arena *arena, struct mtp_span *from,
                       const struct mtp_shape *shape, uintptr_t address,
                       const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    struct mtp_site site;
    bool found = from && mtp_arena_stock(arena) && mtp_search_at(from, shape, address, &site);
    if (found)
        lease_site(arena, &site, shape, terms, lease);
    mtp_arena_unlock(arena);
    return found;
}

static struct mtp_span *first_span_around(struct mtp_arena *arena, uintptr_t address)
{
    for (struct mtp_link *link = arena->segments; link; link = link->next) {
        struct mtp_segment *segment = mtp_segment_of(link);
        if (segment->range.start <= address && address < segment->range.end)
            return segment->first;
    }
    return NULL;
}

bool mtp_heap_lease_at(struct mtp_heap *heap, const struct mtp_shape *shape, uintptr_t address,
                       struct mtp_span *neighbour, struct mtp_lease *lease)
{
    if (neighbour) {
        struct mtp_arena *arena = mtp_arena_lock_of(heap, neighbour, false);
        return arena && lease_from(arena, neighbour, shape, address, &exactly, lease);
    }
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        if (mtp_arena_lock(arena, false) &&
            lease_from(arena, first_span_around(arena, address), shape, address, &exactly, lease))
            return true;
    return false;
}

void mtp_heap_end_lease(struct mtp_heap *heap, struct mtp_lease *lease, bool committed)
{
    struct mtp_span *span = lease->span;
    if (committed) {
        mtp_chunk_warm(mtp_span_chunk(span), mtp_span_range(span));
        /* The margins were vacant, so no work can touch them. */
        for (size_t side = 0; side < countof(lease->margins); side++)
            if (lease->margins[side])
                mtp_heap_give(heap, lease->margins[side], NULL);
        return;
    }
    /* One by one, they would leave edges inside vacant granules. */
    if (lease->margins[0])
        span->flags |= MTP_SPAN_WITH_PREV;
    if (lease->margins[1])
        span->flags |= MTP_SPAN_WITH_NEXT;
    mtp_heap_give(heap, span, span->claimant);
}

bool mtp_heap_add(struct mtp_heap *heap, struct mtp_segment *segment, struct mtp_chunk *chunk,
                  const struct mtp_shape *shape, const struct mtp_lease_terms *terms,
                  struct mtp_lease *lease)
{
    struct mtp_span *span = segment->first;
    segment->chunk = chunk;
    segment->range = chunk->usable;
    span->base = chunk->usable.start;
    span->size = mtp_range_size(chunk->usable);
    span->prev = span->next = NULL;
    span->claimant = NULL;
    span->flags = chunk->use == MTP_CHUNK_DIRECT ? MTP_SPAN_DIRECT : 0;
    store_release(&span->chunk, chunk);

    struct mtp_arena *arena = mtp_arena_lock_any(heap);
    mtp_arena_adopt(arena, segment);
    if (span->flags) {
        *lease = (struct mtp_lease){.span = mtp_span_carve(arena, span, chunk->usable, NULL),
                                    .range = chunk->usable};
    } else if (shape) {
        return lease_from(arena, span, shape, align_up(span->base, shape->alignment), terms, lease);
    }
    mtp_arena_unlock(arena);
    return true;
}

bool mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra)
{
    struct mtp_arena *arena = mtp_arena_lock_of(heap, span, false);
    if (!arena)
        return false;
    bool adjacent = span->next == extra;
    if (adjacent)
        mtp_span_absorb_next(arena, span);
    mtp_arena_unlock(arena);
    return adjacent;
}

bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_claimant *claimant)
{
    struct mtp_arena *arena = span->flags ? NULL : mtp_arena_lock_of(heap, span, false);
    if (!arena)
        return false;
    struct mtp_span *tail =
        mtp_arena_stock(arena) ? mtp_span_split(arena, span, span->base + size) : NULL;
    mtp_arena_unlock(arena);
    if (tail)
        mtp_heap_give(heap, tail, claimant);
    return tail != NULL;
}
