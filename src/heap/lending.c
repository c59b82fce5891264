#include "heap/lending.h"

#include "heap/arenas.h"

/* Returns how many spans it moved. It stops early if another thread moves them meanwhile. */
static size_t move(struct mtp_heap *heap, struct mtp_moving moving)
{
    size_t spans = 0;
    for (;;) {
        enum mtp_result result =
            mtp_hold_both_and_run(moving.from, moving.to, mtp_arena_move, &moving);
        spans += moving.spans;
        moving.range.start = moving.reached;
        bool goes_on = result == MTP_UNFINISHED;
        if (result == MTP_NEEDS_SPARES)
            goes_on = mtp_arena_restock(heap, moving.from) && mtp_arena_restock(heap, moving.to);
        if (moving.obstacle) {
            mtp_heap_collect(heap, moving.obstacle);
            goes_on =
                mtp_claims_prepare(heap, moving.obstacle, moving.to) || !moving.obstacle->reuses;
        }
        if (!goes_on)
            return spans;
    }
}

void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span)
{
    /* A pool at its limit gathers again at once what is handed over, and both visit the spans. So
     * the loans must first have paid for the last gathering. */
    if (add_relaxed(&borrower->loans, 1) <
        max_size(MTP_LOANS_A_HANDOVER, load_relaxed(&heap->loans_owed)))
        return;
    store_relaxed(&heap->loans_owed, 0);
    store_relaxed(&borrower->loans, 0);
    store_relaxed(&lender->has_lent, true);
    struct mtp_choosing_stretch stretch = {.span = span};
    if (mtp_hold_and_run(lender, mtp_arena_choose_stretch, &stretch) != MTP_DONE)
        return;
    /* Before and after, since a gatherer may clear it in between. */
    atomic_store(&heap->has_cuts, true);
    move(heap, (struct mtp_moving){
                   .from = lender, .to = borrower, .range = stretch.range, .first = stretch.first});
    atomic_store(&heap->has_cuts, true);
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

static struct mtp_arena *fullest_beside(struct mtp_heap *heap, struct mtp_arena *first)
{
    struct mtp_arena *fullest = first;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arenas_may_trade(first, arena, MTP_THOROUGH) &&
            MTP_PEEK(arena->taken_bytes) > MTP_PEEK(fullest->taken_bytes))
            fullest = arena;
    return fullest;
}

/* Whether it found any. Whole chunks stay where they are. */
static bool gather_from(struct mtp_heap *heap, struct mtp_arena *from, struct mtp_arena *to)
{
    size_t spans = 0;
    bool found = false;
    struct mtp_finding_cut cut = {0};
    for (enum mtp_result result;
         (result = mtp_hold_and_run(from, mtp_arena_find_cut, &cut)) != MTP_NOT_FOUND;
         cut.from = cut.range.end) {
        if (result == MTP_DONE) {
            found = true;
            spans += move(heap, (struct mtp_moving){.from = from, .to = to, .range = cut.range});
        }
    }
    atomic_raise(&heap->loans_owed, spans / MTP_SPANS_VISITED_A_LOAN);
    return found;
}

/* Each node's arenas gather in the fullest of them, which is chosen once. */
static bool gather_all(struct mtp_heap *heap, struct mtp_arena **targets)
{
    bool found = false;
    MTP_FOR_EACH_ARENA (arena, heap) {
        struct mtp_arena **target =
            &targets[lowest_bit(mtp_groups_within(&heap->settings, arena->number, MTP_THOROUGH))];
        if (!*target)
            *target = fullest_beside(heap, arena);
        found |= arena != *target && gather_from(heap, arena, *target);
    }
    return found;
}

/* The flag stays up while anyone may be at work, so that a second gatherer helps rather than skips.
 */
void mtp_heap_gather(struct mtp_heap *heap)
{
    if (!atomic_load(&heap->has_cuts))
        return;
    struct mtp_arena *targets[MTP_MAX_ARENAS] = {0};
    gather_all(heap, targets);
    atomic_store(&heap->has_cuts, false);
    if (gather_all(heap, targets))
        atomic_store(&heap->has_cuts, true);
}
