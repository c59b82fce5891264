/* Moving addresses between arenas, so that memory follows the threads that need it.
 *
 * A *loan* is one span that a thread takes from an arena other than its home. After many loans, a
 * *handover* moves a whole range to the borrower: each extent in it is taken from one arena and
 * given to the other, and each taken span in it is redirected. Holes cannot merge across the
 * resulting *cut* between two arenas, until mtp_heap_gather() brings them together again. */
#include "chunk/in_flight.h"
#include "heap/arenas.h"

struct move {
    struct mtp_heap *heap;
    struct mtp_arena *from;
    struct mtp_arena *to;
    struct mtp_range range;
    const struct mtp_shape *shape;
    size_t extents; /* the number moved so far */
};

/* The pending extents of other owners stay where they are. Such an owner could be destroyed, and
 * its record reused, while this thread had the extent in hand. */
static bool may_move(const struct move *move, const struct mtp_heap_entry *extent)
{
    const struct mtp_owner *owner = extent->owner;
    return !owner || owner == &move->heap->quarantined || owner == move->shape->owner;
}

/* Moves the part of an extent that lies in the move's range. A small extent, or a direct chunk,
 * moves whole. */
static void move_extent(void *context, const struct mtp_heap_entry *extent)
{
    struct move *move = context;
    struct mtp_heap *heap = move->heap;
    struct mtp_range range = {max_size(extent->range.start, move->range.start),
                              min_size(extent->range.end, move->range.end)};
    if (!mtp_range_size(range) || !may_move(move, extent))
        return;
    if (mtp_range_size(extent->range) <= mtp_range_size(move->range) / 2 ||
        extent->chunk_use == MTP_CHUNK_DIRECT)
        range = extent->range;

    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(heap->store, &in_flight);
    size_t bytes = extent->has_memory ? mtp_range_size(range) : 0;
    add_relaxed(&heap->bytes_in_flight, bytes);
    struct mtp_span *span = mtp_heap_take_seen(heap, move->from, &extent->data, range);
    if (span) {
        /* The chunk that was seen may have been replaced by a larger direct chunk. That must not be
         * divided between arenas, so a part of one goes back where it came from. */
        if (!mtp_span_is_direct(span) || span->size == mtp_range_size(span->chunk->usable))
            store_relaxed(&span->arena, (uint8_t)(move->to->number + 1));
        if (extent->has_memory)
            mtp_heap_put(heap, span, extent->owner);
        else
            mtp_heap_put_decommitted(heap, span);
        mtp_changes_note_move(&heap->store->changes);
        move->extents++;
    }
    sub_relaxed(&heap->bytes_in_flight, bytes);
    mtp_in_flight_end(&in_flight);
}

/* Redirects a taken span in the move's range. If its descriptor has just been reused, another span
 * goes to the wrong arena, which is harmless. */
static void move_span(void *context, struct mtp_span *span)
{
    const struct move *move = context;
    uint8_t from = (uint8_t)(move->from->number + 1);
    if (load_relaxed(&span->arena) == from &&
        MTP_OBSERVE(span->base) - move->range.start < mtp_range_size(move->range))
        compare_swap(&span->arena, &from, (uint8_t)(move->to->number + 1));
}

/* This visits every descriptor, so the next handover must wait for a proportionate number of loans.
 * Otherwise a pool at its limit would spend most of its time here. */
static void move_spans(struct move *move)
{
    size_t visited =
        mtp_descriptors_visit(&move->heap->descriptors, MTP_ALL_DESCRIPTORS, move_span, move);
    atomic_raise(&move->heap->loans_owed, move->extents + visited / MTP_SPANS_VISITED_PER_LOAN);
}

/* ---- Handing over ---- */

/* Returns the range around a borrowed span to hand over. A small chunk goes whole, which avoids a
 * cut. */
static struct mtp_range range_to_hand_over(struct mtp_heap *heap, const struct mtp_span *span)
{
    size_t reach = max_size(mtp_heap_taken_bytes(heap) / MTP_HANDOVER_DIVISOR / 2, span->size);
    size_t unit = max_size(heap->settings.granule, max_size(heap->settings.alignment, MTP_PAGE));
    struct mtp_range all = span->chunk->usable;
    if (mtp_range_size(all) <= 4 * reach)
        return all;
    return (struct mtp_range){
        max_size(all.start, align_down(subtract_or_zero(span->base, reach), unit)),
        min_size(all.end, align_up(mtp_span_end(span) + reach, unit))};
}

/* Only one thread hands over at a time. Concurrent handovers would undo each other's work, and
 * cause ever more loans and stalls. */
void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span, const struct mtp_shape *shape, bool has_waited)
{
    size_t loans = add_relaxed(&borrower->loans, 1);
    bool is_due = loans >= max_size(MTP_LOANS_PER_HANDOVER, load_relaxed(&heap->loans_owed)) ||
                  (has_waited && !mtp_arena_is_a_home(heap, lender));
    if (!is_due || !mtp_try_lock(&heap->handing_over))
        return;
    store_relaxed(&heap->loans_owed, 0);
    store_relaxed(&lender->has_lent, true);
    atomic_store(&heap->has_cuts, true);
    struct move move = {heap, lender, borrower, range_to_hand_over(heap, span), shape, 0};
    mtp_arena_visit(lender, move_extent, &move);
    move_spans(&move);
    store_relaxed(&borrower->loans, 0);
    mtp_unlock(&heap->handing_over);
}

bool mtp_heap_home_should_grow(struct mtp_heap *heap)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    if (!load_relaxed(&home->has_lent) || load_relaxed(&home->loans) < MTP_LOANS_PER_HANDOVER - 1)
        return false;
    store_relaxed(&home->has_lent, false);
    store_relaxed(&home->loans, 0);
    return true;
}

/* ---- Gathering ---- */

/* Returns the arena with the most free bytes on the node of `first`. No search can find an extent
 * while it is moving, so gathering into that arena hides the least memory. */
static struct mtp_arena *freest_on_node(struct mtp_heap *heap, struct mtp_arena *first)
{
    struct mtp_arena *freest = first;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arenas_may_lend(first, arena, MTP_THOROUGH) &&
            mtp_arena_free_bytes(arena) > mtp_arena_free_bytes(freest))
            freest = arena;
    return freest;
}

/* `has_cuts` is never cleared, because the pending extents and spans that this leaves behind will
 * cause new cuts later. */
void mtp_heap_gather(struct mtp_heap *heap, const struct mtp_shape *shape)
{
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    if (!atomic_load(&heap->has_cuts))
        return;
    struct mtp_arena *targets[MTP_MAX_ARENAS] = {0};
    MTP_FOR_EACH_ARENA (arena, heap) {
        struct mtp_arena **target =
            &targets[lowest_bit(mtp_groups_within(&heap->settings, arena->number, MTP_THOROUGH))];
        if (!*target)
            *target = freest_on_node(heap, arena);
        if (arena == *target)
            continue;
        struct move move = {
            heap, arena, *target, {0, UINTPTR_MAX}, shape ? shape : &(struct mtp_shape){0}, 0};
        mtp_arena_visit(arena, move_extent, &move);
        if (move.extents)
            move_spans(&move);
    }
}
