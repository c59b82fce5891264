#include "heap/segment.h"

#include "heap/holes.h"

enum {
    LOANS_A_HANDOVER = 16,
    /* A handover is about this part of what the lender has in use. */
    HANDOVER_DIVISOR = 8
};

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
    segment->first->flags = 0;
    mtp_stack_push(&heap->spare_spans, &segment->first->link);
    mtp_meta_free(heap->meta, segment, sizeof *segment);
}

static void list_segment(struct mtp_arena *arena, struct mtp_segment *segment)
{
    mtp_list_push(&arena->segments, &segment->link);
    if (arena->number != 0)
        store_relaxed(&arena->heap->scattered, true);
}

void mtp_arena_adopt(struct mtp_arena *arena, struct mtp_segment *segment)
{
    list_segment(arena, segment);
    store_relaxed(&segment->first->arena, arena->number);
    mtp_span_file(arena, segment->first);
}

static void unlist_segment(struct mtp_arena *arena, struct mtp_segment *segment)
{
    struct mtp_link **link = &arena->segments;
    while (*link != &segment->link)
        link = &(*link)->next;
    mtp_list_pop(link);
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

static void join(struct mtp_arena *arena, struct mtp_segment *lower, struct mtp_segment *upper)
{
    struct mtp_span *last = lower->first;
    while (last->next)
        last = last->next;
    last->next = upper->first;
    upper->first->prev = last;
    lower->range.end = upper->range.end;
    if (upper->first->kind != MTP_SPAN_TAKEN) {
        mtp_span_unfile(arena, upper->first);
        mtp_span_merge_in(arena, upper->first);
    }
    unlist_segment(arena, upper);
    mtp_meta_free(arena->heap->meta, upper, sizeof *upper);
}

static void heal_around(struct mtp_arena *arena, struct mtp_segment *segment)
{
    struct mtp_segment *lower = NULL;
    struct mtp_segment *upper = NULL;
    if (mtp_segment_is_whole_chunk(segment))
        return;
    for (struct mtp_link *link = arena->segments; link; link = link->next) {
        struct mtp_segment *other = mtp_segment_of(link);
        if (other->chunk == segment->chunk && other->range.end == segment->range.start)
            lower = other;
        if (other->chunk == segment->chunk && other->range.start == segment->range.end)
            upper = other;
    }
    if (upper)
        join(arena, segment, upper);
    if (lower)
        join(arena, lower, segment);
}

/* ---- Moving; the caller holds both arenas ---- */

static void hand_over(struct mtp_arena *from, struct mtp_arena *to, struct mtp_segment *segment)
{
    unlist_segment(from, segment);
    for (struct mtp_span *span = segment->first; span; span = span->next) {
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
    heal_around(to, segment);
    /* Either may have seen epochs finish that the other has not. */
    if ((int32_t)(from->epochs_seen - to->epochs_seen) < 0)
        to->epochs_seen = from->epochs_seen;
    atomic_fetch_add(&to->heap->moves, 1);
}

static struct mtp_segment *segment_holding(struct mtp_arena *arena, const struct mtp_span *span)
{
    for (struct mtp_link *link = arena->segments;; link = link->next) {
        struct mtp_segment *segment = mtp_segment_of(link);
        if (segment->range.start <= span->base && span->base < segment->range.end)
            return segment;
    }
}

/* Cuts are made just before holes, whose edges are never inside a granule being committed. */
static struct mtp_segment *cut_out_around(struct mtp_arena *arena, struct mtp_span *span)
{
    size_t reach = max_size(load_relaxed(&arena->taken_bytes) / HANDOVER_DIVISOR / 2, span->size);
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
    if (add_relaxed(&borrower->loans, 1) < LOANS_A_HANDOVER || !mtp_arena_try_lock(borrower))
        return;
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
    if (!load_relaxed(&home->has_lent) || load_relaxed(&home->loans) < LOANS_A_HANDOVER - 1)
        return false;
    store_relaxed(&home->has_lent, false);
    store_relaxed(&home->loans, 0);
    return true;
}

/* Arenas are taken in the order of their numbers, so that two gatherers cannot deadlock. */
static bool hold_both(struct mtp_arena *a, struct mtp_arena *b, bool wait)
{
    struct mtp_arena *first = a->number < b->number ? a : b;
    if (!mtp_arena_lock(first, wait))
        return false;
    if (mtp_arena_lock(first == a ? b : a, wait))
        return true;
    mtp_arena_unlock(first);
    return false;
}

void mtp_heap_gather(struct mtp_heap *heap, bool wait)
{
    if (!load_relaxed(&heap->scattered))
        return;
    struct mtp_arena *home = mtp_arena_home(heap);
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (arena == home || !hold_both(home, arena, wait))
            continue;
        while (arena->segments)
            hand_over(arena, home, mtp_segment_of(arena->segments));
        mtp_arena_unlock(arena);
        mtp_arena_unlock(home);
    }
}
