/* Taking spans whose pages may be vacant, and adding chunks. */
#include "heap/arenas.h"
#include "heap/block.h"

void mtp_heap_drop_spares(struct mtp_heap *heap, struct mtp_link **spares)
{
    for (struct mtp_link *link; (link = mtp_list_pop(spares));)
        mtp_span_destroy(&heap->descriptors, container_of(link, struct mtp_span, link));
}

static bool stock_spares(struct mtp_heap *heap, struct mtp_link **spares, size_t count)
{
    for (struct mtp_span *spare; count; count--) {
        if (!(spare = mtp_heap_create_spare(heap))) {
            mtp_heap_drop_spares(heap, spares);
            return false;
        }
        mtp_list_push(spares, &spare->link);
    }
    return true;
}

static struct mtp_span *pop_spare(struct mtp_link **spares)
{
    MTP_ASSERT(*spares);
    return container_of(mtp_list_pop(spares), struct mtp_span, link);
}

/* Gives back one end of the lease, or all that is left of it. */
static void give_end(struct mtp_heap *heap, struct mtp_lease *lease, struct mtp_range part,
                     bool is_vacant, struct mtp_claimant *claimant)
{
    struct mtp_span *spare =
        mtp_range_size(part) < lease->span->size ? pop_spare(&lease->spares) : NULL;
    mtp_heap_give_part(heap, (struct mtp_giving){lease->span, is_vacant ? NULL : claimant, part,
                                                 spare, is_vacant});
}

/* Some of its pages may have been committed, so the chunk says where to cut. */
static void undo_lease(struct mtp_heap *heap, struct mtp_lease *lease)
{
    struct mtp_chunk *chunk = lease->span->chunk;
    struct mtp_claimant *claimant = lease->span->claimant;
    for (struct mtp_range rest = lease->range, part; mtp_range_size(rest); rest.start = part.end) {
        struct mtp_range vacant;
        if (!mtp_chunk_find_run(chunk, MTP_VACANT, rest, &vacant))
            vacant.start = rest.end;
        bool is_vacant = vacant.start == rest.start;
        part = is_vacant ? vacant : (struct mtp_range){rest.start, vacant.start};
        give_end(heap, lease, part, is_vacant, claimant);
    }
}

void mtp_heap_end_lease(struct mtp_heap *heap, struct mtp_lease *lease, bool committed)
{
    const struct mtp_range margins[] = {{lease->range.start, lease->block.start},
                                        {lease->block.end, lease->range.end}};
    if (committed) {
        mtp_chunk_warm(lease->span->chunk, lease->block);
        /* They are new from the back end, so no work can touch them. */
        for (size_t side = 0; side < countof(margins); side++)
            if (mtp_range_size(margins[side]))
                give_end(heap, lease, margins[side], false, lease->grower);
    } else {
        undo_lease(heap, lease);
    }
    mtp_heap_drop_spares(heap, &lease->spares);
    sub_relaxed(&heap->bytes_in_transit, mtp_range_size(lease->range));
}

/* The spares are enough to cut the lease up again, whatever becomes of the commit. */
static enum mtp_lease_result lease_from(struct mtp_heap *heap, struct mtp_arena *arena,
                                        struct mtp_leasing *leasing, struct mtp_lease *lease)
{
    struct mtp_link *spares = NULL;
    enum mtp_result result = MTP_UNFINISHED;
    for (leasing->spares = 0; result == MTP_UNFINISHED && stock_spares(heap, &spares, 2);) {
        leasing->spares += 2;
        result = mtp_arena_run(heap, arena, mtp_arena_lease, leasing);
    }
    if (result != MTP_DONE) {
        mtp_heap_drop_spares(heap, &spares);
        return result == MTP_OVER_ROOM ? MTP_NO_ROOM : MTP_NO_SITE;
    }
    *lease = (struct mtp_lease){leasing->span, mtp_span_range(leasing->span), leasing->block,
                                spares, leasing->terms.grower};
    add_relaxed(&heap->bytes_in_transit, leasing->span->size);
    return MTP_LEASED;
}

static enum mtp_lease_result lease_anywhere(struct mtp_heap *heap, struct mtp_leasing *leasing,
                                            struct mtp_lease *lease)
{
    enum mtp_lease_result best = MTP_NO_SITE;
    MTP_FOR_EACH_ARENA (arena, heap) {
        enum mtp_lease_result result = lease_from(heap, arena, leasing, lease);
        if (result == MTP_LEASED)
            return result;
        best = result == MTP_NO_SITE ? best : result;
    }
    return best;
}

enum mtp_lease_result mtp_heap_lease(struct mtp_heap *heap, const struct mtp_shape *shape,
                                     const struct mtp_lease_terms *terms, enum mtp_effort effort,
                                     struct mtp_lease *lease)
{
    struct mtp_leasing leasing = {.shape = *shape, .terms = *terms};
    return effort == MTP_AT_HOME ? lease_from(heap, mtp_arena_home(heap), &leasing, lease)
                                 : lease_anywhere(heap, &leasing, lease);
}

enum mtp_lease_result mtp_heap_lease_at(struct mtp_heap *heap, const struct mtp_shape *shape,
                                        uintptr_t address, struct mtp_span *neighbour, size_t room,
                                        struct mtp_lease *lease)
{
    struct mtp_leasing leasing = {.shape = *shape,
                                  .terms = {.room = room, .ahead_alignment = 1},
                                  .address = address,
                                  .anchor = neighbour};
    if (neighbour)
        return lease_from(heap, mtp_arena_of(heap, neighbour), &leasing, lease);
    leasing.anchor = mtp_span_next_in_map(heap->map, address, MTP_REACH_FOR_AN_ANCHOR);
    return lease_anywhere(heap, &leasing, lease);
}

/* ---- Chunks ---- */

bool mtp_heap_prepare_for_chunk(struct mtp_heap *heap, struct mtp_link **spares)
{
    /* For its segment and its span, and for two margins and two remainders. */
    *spares = NULL;
    return stock_spares(heap, spares, 6);
}

/* A chunk comes in as a taken span, so nobody else can have the part that was asked for. */
enum mtp_lease_result mtp_heap_add(struct mtp_heap *heap, struct mtp_link *spares,
                                   struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                   const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    struct mtp_adding adding = {.chunk = chunk};
    chunk->heap = heap;
    chunk->grown_by = terms ? terms->grower : NULL;
    chunk->birth = load_relaxed(&heap->window_number);
    for (size_t i = 0; i < countof(adding.spares); i++)
        adding.spares[i] = pop_spare(&spares);
    mtp_arena_run(heap, mtp_arena_home(heap), mtp_arena_add, &adding);
    struct mtp_range all = chunk->usable;
    *lease = (struct mtp_lease){adding.span, all, all, spares, terms ? terms->grower : NULL};
    add_relaxed(&heap->bytes_in_transit, mtp_range_size(all));

    bool is_vacant = mtp_chunk_is_virtual(chunk) && chunk->use == MTP_CHUNK_SHARED;
    enum mtp_lease_result result = shape ? MTP_LEASED : MTP_NO_SITE;
    if (shape && chunk->use != MTP_CHUNK_DIRECT) {
        uintptr_t start = align_up(all.start, shape->alignment);
        size_t unit = is_vacant ? heap->settings.granule : 1;
        lease->block = (struct mtp_range){start, start + shape->size};
        lease->range =
            (struct mtp_range){align_down(start, unit), align_up(lease->block.end, unit)};
        if (lease->range.end > all.end)
            result = MTP_NO_SITE;
        else if (is_vacant && mtp_range_size(lease->range) > terms->room)
            result = MTP_NO_ROOM;
        else if (is_vacant)
            lease->range.end += mtp_bytes_ahead(terms, lease->block.end,
                                                (struct mtp_range){lease->range.end, all.end},
                                                mtp_range_size(lease->range), unit);
    }
    if (result != MTP_LEASED)
        lease->range = (struct mtp_range){all.end, all.end};

    const struct mtp_range rests[] = {{lease->range.end, all.end}, {all.start, lease->range.start}};
    for (size_t side = 0; side < countof(rests); side++)
        if (mtp_range_size(rests[side]))
            give_end(heap, lease, rests[side], is_vacant, NULL);
    sub_relaxed(&heap->bytes_in_transit, mtp_range_size(all) - mtp_range_size(lease->range));
    if (result != MTP_LEASED)
        mtp_heap_drop_spares(heap, &lease->spares);
    return result;
}
