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

/* Parts one end of the lease from it, or gives all that is left of it. */
static struct mtp_span *part_from(struct mtp_lease *lease, struct mtp_range part)
{
    return mtp_range_size(part) < lease->span->size
               ? mtp_span_split(lease->span, part, pop_spare(&lease->spares))
               : lease->span;
}

static void give_end(struct mtp_heap *heap, struct mtp_lease *lease, struct mtp_range part,
                     bool is_vacant, struct mtp_claimant *claimant)
{
    if (is_vacant)
        mtp_heap_give_vacant(heap, part_from(lease, part));
    else
        mtp_heap_put(heap, part_from(lease, part), claimant);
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
        store_relaxed(&lease->span->lacks_memory, false);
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

/* How much of the vacant addresses `beyond` a lease it takes too. */
static size_t bytes_ahead(const struct mtp_lease_terms *terms, uintptr_t block_end,
                          struct mtp_range beyond, size_t vacant_bytes, size_t granule)
{
    beyond.end = min_size(beyond.end, align_up(block_end + terms->ahead, terms->ahead_alignment));
    return align_down(min_size(mtp_range_size(beyond), terms->room - vacant_bytes), granule);
}

struct leasing {
    struct mtp_heap *heap;
    const struct mtp_shape *shape;
    struct mtp_lease_terms terms;
    uintptr_t address; /* of the block; 0 for wherever fits best */
    uintptr_t next_block;

    struct mtp_range block;
    size_t vacant_bytes;
    bool is_over_room;
    struct mtp_link *spares;
    size_t spare_count;
};

/* Widens a block's site to whole granules wherever an end of it is vacant. */
static bool choose_lease(struct mtp_space *space, void *context, struct mtp_site *site)
{
    struct leasing *leasing = context;
    leasing->is_over_room = false;
    if (leasing->address
            ? !mtp_fit_at(space, leasing->shape, leasing->address, leasing->next_block, site)
            : !mtp_fit_vacant(space, leasing->shape, leasing->terms.grower, site))
        return false;
    const struct mtp_range block = leasing->block = site->range;
    size_t granule = space->settings.granule;
    size_t vacant_bytes = 0;
    size_t vacancies = 0;
    uintptr_t vacant_until = 0;
    for (struct mtp_extent *extent = site->first; extent && mtp_extent_start(extent) < block.end;
         extent = extent->neighbour[MTP_HIGH]) {
        if (!mtp_extent_is(extent, MTP_VACANCY))
            continue;
        uintptr_t start = max_size(mtp_extent_start(extent), align_down(block.start, granule));
        uintptr_t end = min_size(mtp_extent_end(extent), align_up(block.end, granule));
        site->range.start = min_size(site->range.start, start);
        site->range.end = max_size(site->range.end, end);
        vacant_bytes += end - start;
        vacancies++;
        vacant_until = mtp_extent_end(extent);
    }
    if (vacant_bytes > leasing->terms.room) {
        leasing->is_over_room = true;
        return false;
    }
    size_t ahead =
        bytes_ahead(&leasing->terms, block.end, (struct mtp_range){site->range.end, vacant_until},
                    vacant_bytes, granule);
    site->range.end += ahead;
    leasing->vacant_bytes = vacant_bytes + ahead;
    /* These are enough to cut the lease up again, whatever becomes of the commit. */
    for (; leasing->spare_count < 2 * vacancies; leasing->spare_count += 2) {
        if (!stock_spares(leasing->heap, &leasing->spares, 2)) {
            leasing->spare_count = 0;
            return false;
        }
    }
    return true;
}

static bool lease_from(struct mtp_arena *arena, struct leasing *leasing, struct mtp_lease *lease)
{
    struct mtp_span *span =
        mtp_heap_take_site(leasing->heap, arena, MTP_INSIST, choose_lease, leasing);
    if (!span)
        return false;
    /* Of the shape's two claimants, this is the one whose claims nobody else gets. */
    span->claimant = span->claimant ? leasing->shape->claimant : NULL;
    *lease = (struct mtp_lease){span, mtp_span_range(span), leasing->block, leasing->spares,
                                leasing->terms.grower};
    add_relaxed(&leasing->heap->bytes_in_transit, span->size);
    add_relaxed(&leasing->heap->backed_bytes, leasing->vacant_bytes);
    return true;
}

/* `only` is an arena, or NULL for any. */
static enum mtp_lease_result lease_in(struct mtp_arena *only, struct leasing *leasing,
                                      struct mtp_lease *lease)
{
    mtp_heap_settle(leasing->heap, MTP_UNLESS_COSTLY);
    enum mtp_lease_result result = MTP_NO_SITE;
    MTP_FOR_EACH_ARENA (arena, leasing->heap) {
        if (only && arena != only)
            continue;
        if (lease_from(arena, leasing, lease))
            return MTP_LEASED;
        if (leasing->is_over_room)
            result = MTP_NO_ROOM;
    }
    mtp_heap_drop_spares(leasing->heap, &leasing->spares);
    return result;
}

enum mtp_lease_result mtp_heap_lease(struct mtp_heap *heap, const struct mtp_shape *shape,
                                     const struct mtp_lease_terms *terms, enum mtp_effort effort,
                                     struct mtp_lease *lease)
{
    struct leasing leasing = {.heap = heap, .shape = shape, .terms = *terms};
    return lease_in(effort == MTP_AT_HOME ? mtp_arena_home(heap) : NULL, &leasing, lease);
}

enum mtp_lease_result mtp_heap_lease_at(struct mtp_heap *heap, const struct mtp_shape *shape,
                                        uintptr_t address, struct mtp_span *neighbour, size_t room,
                                        struct mtp_lease *lease)
{
    struct leasing leasing = {.heap = heap,
                              .shape = shape,
                              .terms = {.room = room, .ahead_alignment = 1},
                              .address = address,
                              .next_block = address};
    /* Chunks may touch, and a block that lay in two would lose its bytes when either moved. */
    if (neighbour)
        return address < neighbour->chunk->usable.end
                   ? lease_in(mtp_arena_of(heap, neighbour), &leasing, lease)
                   : MTP_NO_SITE;
    struct mtp_span *next =
        mtp_span_next_in_map(&heap->store->map, address, MTP_REACH_FOR_THE_NEXT_BLOCK);
    leasing.next_block = next ? load_relaxed(&next->address) : 0;
    return lease_in(NULL, &leasing, lease);
}

/* ---- Chunks ---- */

bool mtp_heap_prepare_for_chunk(struct mtp_heap *heap, struct mtp_link **spares)
{
    /* For its span, and for two margins and two remainders. */
    *spares = NULL;
    return stock_spares(heap, spares, 5);
}

/* A chunk comes in as a taken span, so nobody else can have the part that was asked for. */
enum mtp_lease_result mtp_heap_add(struct mtp_heap *heap, struct mtp_link *spares,
                                   struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                   const struct mtp_lease_terms *terms, struct mtp_lease *lease)
{
    static const struct mtp_lease_terms no_terms = {.ahead_alignment = 1};
    terms = terms ? terms : &no_terms;
    chunk->heap = heap;
    chunk->grown_by = terms->grower;
    chunk->birth = load_relaxed(&heap->window_number);
    struct mtp_range all = chunk->usable;
    bool is_vacant = mtp_chunk_is_virtual(chunk) && chunk->use == MTP_CHUNK_SHARED;
    struct mtp_span *span = pop_spare(&spares);
    mtp_span_begin(span, mtp_arena_home(heap), &(struct mtp_cut){all, chunk, NULL, is_vacant});
    *lease = (struct mtp_lease){span, all, all, spares, terms->grower};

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
            lease->range.end +=
                bytes_ahead(terms, lease->block.end, (struct mtp_range){lease->range.end, all.end},
                            mtp_range_size(lease->range), unit);
    }
    if (result != MTP_LEASED)
        lease->range = (struct mtp_range){all.end, all.end};

    size_t backed = mtp_range_size(is_vacant ? lease->range : all);
    add_relaxed(&heap->bytes_in_transit, backed);
    add_relaxed(&heap->backed_bytes, backed);
    const struct mtp_range rests[] = {{lease->range.end, all.end}, {all.start, lease->range.start}};
    for (size_t side = 0; side < countof(rests); side++)
        if (mtp_range_size(rests[side]) && is_vacant)
            mtp_heap_put_vacancy(heap, part_from(lease, rests[side]));
        else if (mtp_range_size(rests[side]))
            mtp_heap_put(heap, part_from(lease, rests[side]), NULL);
    sub_relaxed(&heap->bytes_in_transit, backed - mtp_range_size(lease->range));
    if (result != MTP_LEASED)
        mtp_heap_drop_spares(heap, &lease->spares);
    return result;
}
