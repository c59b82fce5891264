#include "heap/segment.h"

#include "base/tuning.h"
#include "heap/give.h"

struct mtp_segment *mtp_segment_create(struct mtp_heap *heap)
{
    struct mtp_segment *segment = mtp_meta_alloc(heap->meta, sizeof *segment);
    if (segment && !(segment->first = mtp_span_create(heap))) {
        mtp_meta_free(heap->meta, segment, sizeof *segment);
        return NULL;
    }
    return segment;
}

void mtp_segment_destroy(struct mtp_heap *heap, struct mtp_segment *segment)
{
    mtp_span_destroy(heap, segment->first);
    mtp_meta_free(heap->meta, segment, sizeof *segment);
}

static void list_segment(struct mtp_arena *arena, struct mtp_segment *segment)
{
    segment->next = arena->segments;
    segment->listed_at = &arena->segments;
    if (segment->next)
        segment->next->listed_at = &segment->next;
    arena->segments = segment;
    if (arena->number != 0)
        store_relaxed(&arena->heap->scattered, true);
}

void mtp_arena_adopt(struct mtp_arena *arena, struct mtp_segment *segment)
{
    list_segment(arena, segment);
    store_relaxed(&segment->first->arena, arena->number);
    mtp_span_file(arena, segment->first);
}

void mtp_segment_unlist(struct mtp_segment *segment)
{
    *segment->listed_at = segment->next;
    if (segment->next)
        segment->next->listed_at = segment->listed_at;
}

/* ---- Cutting and healing ---- */

/* Returns the part from `span` on, or NULL for lack of metadata. */
static struct mtp_segment *cut_before(struct mtp_arena *arena, struct mtp_segment *segment,
                                      struct mtp_span *span)
{
    struct mtp_segment *upper = mtp_meta_alloc(arena->heap->meta, sizeof *upper);
    if (!upper)
        return NULL;
    *upper = (struct mtp_segment){
        .first = span, .chunk = segment->chunk, .range = {span->base, segment->range.end}};
    segment->range.end = span->base;
    span->prev->next = NULL;
    span->prev = NULL;
    list_segment(arena, upper);
    return upper;
}

/* These three return how many spans they visited. */
static size_t join(struct mtp_arena *arena, struct mtp_segment *lower, struct mtp_segment *upper)
{
    struct mtp_span *last = lower->first;
    size_t visited = 0;
    for (; last->next; visited++)
        last = last->next;
    last->next = upper->first;
    upper->first->prev = last;
    lower->range.end = upper->range.end;
    if (upper->first->kind != MTP_SPAN_TAKEN) {
        mtp_span_unfile(arena, upper->first);
        mtp_span_merge_in(arena, upper->first);
    }
    mtp_segment_unlist(upper);
    mtp_meta_free(arena->heap->meta, upper, sizeof *upper);
    return visited;
}

static size_t heal_around(struct mtp_arena *arena, struct mtp_segment *segment)
{
    struct mtp_segment *lower = NULL;
    struct mtp_segment *upper = NULL;
    if (mtp_segment_is_whole_chunk(segment))
        return 0;
    for (struct mtp_segment *other = arena->segments; other; other = other->next) {
        if (other->chunk == segment->chunk && other->range.end == segment->range.start)
            lower = other;
        if (other->chunk == segment->chunk && other->range.start == segment->range.end)
            upper = other;
    }
    size_t visited = upper ? join(arena, segment, upper) : 0;
    return visited + (lower ? join(arena, lower, segment) : 0);
}

/* ---- Moving; the caller holds both arenas ---- */

static size_t hand_over(struct mtp_arena *from, struct mtp_arena *to, struct mtp_segment *segment)
{
    mtp_segment_unlist(segment);
    size_t visited = 0;
    for (struct mtp_span *span = segment->first; span; span = span->next, visited++) {
        if (span->kind == MTP_SPAN_TAKEN) {
            mtp_arena_count_taken(from, 0, span->size);
            mtp_arena_count_taken(to, span->size, 0);
        } else {
            mtp_span_unfile(from, span);
            mtp_span_file(to, span);
        }
        store_release(&span->arena, to->number); /* pairs with the load in mtp_arena_of() */
    }
    list_segment(to, segment);
    visited += heal_around(to, segment);
    /* Either may have seen epochs finish that the other has not. */
    if ((int32_t)(from->epochs_seen - to->epochs_seen) < 0)
        to->epochs_seen = from->epochs_seen;
    atomic_fetch_add(&to->heap->moves, 1);
    return visited;
}

static struct mtp_segment *segment_holding(struct mtp_arena *arena, const struct mtp_span *span)
{
    for (struct mtp_segment *segment = arena->segments;; segment = segment->next) {
        if (segment->range.start <= span->base && span->base < segment->range.end)
            return segment;
    }
}

/* Cuts are made just before free spans, so the parts of a lease stay together. */
static struct mtp_segment *cut_out_around(struct mtp_arena *arena, struct mtp_span *span)
{
    size_t reach =
        max_size(load_relaxed(&arena->taken_bytes) / MTP_HANDOVER_DIVISOR / 2, span->size);
    struct mtp_segment *segment = segment_holding(arena, span);
    if (mtp_range_size(segment->range) <= 4 * reach)
        return segment;

    struct mtp_span *after = span->next;
    while (after && (after->base - mtp_span_end(span) < reach || after->kind == MTP_SPAN_TAKEN))
        after = after->next;
    struct mtp_span *first = span;
    while (first->prev && (span->base - first->base < reach || first->kind == MTP_SPAN_TAKEN))
        first = first->prev;

    if (after && !cut_before(arena, segment, after))
        return NULL;
    struct mtp_segment *middle = first->prev ? cut_before(arena, segment, first) : segment;
    if (!middle)
        heal_around(arena, segment);
    return middle;
}

void mtp_arena_note_loan(struct mtp_arena *lender, struct mtp_arena *borrower,
                         struct mtp_span *span)
{
    /* A pool at its limit gathers again at once what is handed over, and both walk the spans. So
     * the loans must first have paid for the last gathering. */
    size_t loans = max_size(MTP_LOANS_A_HANDOVER, load_relaxed(&lender->heap->loans_owed));
    if (add_relaxed(&borrower->loans, 1) < loans || !mtp_arena_try_enter(borrower))
        return;
    store_relaxed(&lender->heap->loans_owed, 0);
    struct mtp_segment *segment = cut_out_around(lender, span);
    if (segment) {
        hand_over(lender, borrower, segment);
        store_relaxed(&lender->has_lent, true);
        store_relaxed(&borrower->loans, 0);
    }
    mtp_arena_unlock(borrower);
}

bool mtp_heap_home_is_short(struct mtp_heap *heap)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    if (!load_relaxed(&home->has_lent) || load_relaxed(&home->loans) < MTP_LOANS_A_HANDOVER - 1)
        return false;
    store_relaxed(&home->has_lent, false);
    store_relaxed(&home->loans, 0);
    return true;
}

/* Arenas are taken in the order of their numbers, so that two gatherers cannot deadlock. */
static bool enter_both(struct mtp_arena *a, struct mtp_arena *b, mtp_deadline deadline)
{
    struct mtp_arena *first = a->number < b->number ? a : b;
    if (!mtp_arena_enter(first, deadline))
        return false;
    if (mtp_arena_enter(first == a ? b : a, deadline))
        return true;
    mtp_arena_unlock(first);
    return false;
}

static struct mtp_arena *fullest_arena(struct mtp_heap *heap)
{
    struct mtp_arena *fullest = NULL;
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        if (load_relaxed(&arena->state) != MTP_ARENA_ABANDONED &&
            (!fullest || load_relaxed(&arena->taken_bytes) > load_relaxed(&fullest->taken_bytes)))
            fullest = arena;
    return fullest;
}

void mtp_heap_gather(struct mtp_heap *heap, mtp_deadline deadline)
{
    struct mtp_arena *fullest = load_relaxed(&heap->scattered) ? fullest_arena(heap) : NULL;
    size_t number = 0;
    size_t visited = 0;
    for (struct mtp_arena *arena; fullest && (arena = mtp_arena_next(heap, &number));) {
        if (arena == fullest || !enter_both(fullest, arena, deadline))
            continue;
        while (arena->segments)
            visited += hand_over(arena, fullest, arena->segments);
        mtp_arena_unlock(arena);
        mtp_arena_unlock(fullest);
    }
    atomic_raise(&heap->loans_owed, visited / MTP_SPANS_VISITED_A_LOAN);
}
