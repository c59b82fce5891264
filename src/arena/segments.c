/* Moving spans between arenas, which is how memory follows the threads that need it.
 *
 * A chunk is *cut* where one arena's segment ends and another's begins. Holes do not merge across a
 * cut; it heals when both sides are in one arena again. A move shifts a cut by a few spans, taken
 * ones too, so that no memory is ever out of every arena:
 *
 *   before   | block | hole # block | hole | block | hole |
 *   after    | block | hole | block | hole # block | hole |
 *                   `to`                         `from`             */
#include "arena/holes.h"
#include "arena/operations.h"
#include "base/tuning.h"

enum {
    STEPS_AN_OPERATION = 256
};

MTP_REVOCABLE enum mtp_result mtp_arena_choose_stretch(struct mtp_arena *arena, void *arguments)
{
    struct mtp_choosing_stretch *choosing = arguments;
    struct mtp_span *span = choosing->span;
    if (!mtp_arena_has(arena, span))
        return MTP_NOT_FOUND;
    size_t reach = max_size(arena->taken_bytes / MTP_HANDOVER_DIVISOR / 2, span->size);
    struct mtp_span *segment = mtp_segment_around(arena, span->base);
    choosing->first = NULL;
    choosing->range = mtp_span_range(segment);
    if (segment->size <= 4 * reach)
        return MTP_DONE;

    struct mtp_span *first = span;
    for (unsigned steps = 0;
         steps < STEPS_AN_OPERATION && first->prev != segment && span->base - first->base < reach;
         steps++)
        first = first->prev;
    choosing->first = first;
    choosing->range = (struct mtp_range){
        first->base, min_size(mtp_span_end(segment), mtp_span_end(span) + reach)};
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_find_cut(struct mtp_arena *arena, void *arguments)
{
    struct mtp_finding_cut *finding = arguments;
    uintptr_t address = finding->from;
    for (unsigned steps = 0; steps < STEPS_AN_OPERATION / 8; steps++) {
        struct mtp_span *segment = mtp_treap_from(arena->segments, 0, address);
        if (!segment)
            return MTP_NOT_FOUND;
        finding->range = mtp_span_range(segment);
        if (!mtp_span_is_whole_chunk(segment))
            return MTP_DONE;
        address = mtp_span_end(segment);
    }
    finding->range.start = address;
    return MTP_UNFINISHED;
}

/* ---- Moving ---- */

/* Returns the segment that now starts with `span`. */
MTP_REVOCABLE_STATIC struct mtp_span *cut_before(struct mtp_arena *arena, struct mtp_span *segment,
                                                 struct mtp_span *span)
{
    struct mtp_log *log = arena->log;
    struct mtp_span *upper = mtp_span_make(arena, MTP_SPAN_SEGMENT, segment->chunk,
                                           (struct mtp_range){span->base, mtp_span_end(segment)});
    mtp_span_link(log, segment->prev, upper);
    mtp_span_link(log, span->prev, segment);
    mtp_span_link(log, upper, span);
    PUT(log, segment->size, segment->size - upper->size);
    mtp_treap_insert(log, &arena->segments, upper);
    return upper;
}

MTP_REVOCABLE_STATIC struct mtp_span *segment_ending_at(struct mtp_arena *arena,
                                                        const struct mtp_span *span)
{
    struct mtp_span *segment = mtp_segment_up_to(arena, span->base);
    if (segment && segment->chunk == span->chunk && mtp_span_end(segment) == span->base)
        return segment;
    segment = mtp_span_make(arena, MTP_SPAN_SEGMENT, span->chunk,
                            (struct mtp_range){span->base, span->base});
    mtp_span_link(arena->log, segment, segment);
    mtp_treap_insert(arena->log, &arena->segments, segment);
    return segment;
}

MTP_REVOCABLE_STATIC void heal_after(struct mtp_arena *arena, struct mtp_span *segment)
{
    struct mtp_log *log = arena->log;
    struct mtp_span *upper = mtp_treap_from(arena->segments, 0, mtp_span_end(segment));
    if (!upper || upper->chunk != segment->chunk || upper->base != mtp_span_end(segment))
        return;
    struct mtp_span *first = upper->next;
    mtp_span_link(log, segment->prev, first);
    mtp_span_link(log, upper->prev, segment);
    PUT(log, segment->size, segment->size + upper->size);
    mtp_treap_remove(log, &arena->segments, upper);
    mtp_arena_retire(arena, upper);
    mtp_span_unfile(arena, first);
    mtp_span_merge_in(arena, first);
}

/* Whoever finishes a claim's epoch after this look sees `has_used`, and comes to `to` after us. */
MTP_REVOCABLE_STATIC bool may_move(struct mtp_moving *moving, const struct mtp_span *span)
{
    if (!mtp_span_is_claimed(span))
        return true;
    struct mtp_claimant *claimant = span->claimant;
    atomic_store(&claimant->has_used[moving->to->number_in_pool], true);
    if (mtp_epoch_is_done(claimant, span->status.epoch) ||
        (mtp_span_kind(span) == MTP_SPAN_CLAIMED && !mtp_claims_index(moving->to, claimant)))
        moving->obstacle = claimant;
    return !moving->obstacle;
}

/* False if that was the last of `source`, which is then gone. */
MTP_REVOCABLE_STATIC bool move_first_span(struct mtp_moving *moving, struct mtp_span *source,
                                          struct mtp_span *target)
{
    struct mtp_arena *from = moving->from;
    struct mtp_arena *to = moving->to;
    struct mtp_log *log = from->log;
    struct mtp_span *span = source->next;
    bool is_last = span->next == source;
    mtp_span_unfile(from, span);
    if (is_last) {
        mtp_treap_remove(log, &from->segments, source);
        mtp_arena_retire(from, source);
    } else {
        mtp_span_link(log, source, span->next);
        PUT(log, source->base, source->base + span->size);
        PUT(log, source->size, source->size - span->size);
    }
    MTP_COUNT(from, total_bytes, 0, span->size);
    MTP_COUNT(to, total_bytes, span->size, 0);
    PUT(log, target->size, target->size + span->size);
    mtp_span_link(log, target->prev, span);
    mtp_span_link(log, span, target);
    MTP_PUT_STATUS(to, span, arena, (uint8_t)(to->number + 1));
    mtp_span_merge_in(to, span);
    return !is_last;
}

MTP_REVOCABLE enum mtp_result mtp_arena_move(struct mtp_arena *either, void *arguments)
{
    struct mtp_moving *moving = arguments;
    struct mtp_arena *from = moving->from;
    uintptr_t start = moving->range.start;
    moving->reached = start;
    moving->spans = 0;
    moving->obstacle = NULL;
    struct mtp_span *source = mtp_segment_around(from, start);
    struct mtp_span *span = source && source->base == start ? source->next : moving->first;
    if (!source || !span || !mtp_arena_has(from, span) || span->base != start)
        return MTP_NOT_FOUND;
    if (!from->spares || !moving->to->spares)
        return MTP_NEEDS_SPARES;
    if (!may_move(moving, span))
        return MTP_UNFINISHED;

    if (span != source->next)
        source = cut_before(from, source, span);
    struct mtp_span *target = segment_ending_at(moving->to, span);
    bool has_more;
    do {
        has_more = move_first_span(moving, source, target);
        moving->spans++;
        moving->reached = mtp_span_end(target);
    } while (has_more && moving->reached < moving->range.end && mtp_log_has_room(either->log) &&
             may_move(moving, source->next));
    if (!has_more)
        heal_after(moving->to, target);
    return has_more && moving->reached < moving->range.end ? MTP_UNFINISHED : MTP_DONE;
}
