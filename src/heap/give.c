#include "heap/give.h"

static inline void take_back(struct mtp_arena *arena, struct mtp_span *span)
{
    MTP_ASSERT(span->kind == MTP_SPAN_TAKEN && !load_relaxed(&span->count));
    mtp_arena_count_taken(arena, 0, span->size);
    store_relaxed(&arena->bytes_ever_freed, load_relaxed(&arena->bytes_ever_freed) + span->size);
    mtp_span_merge_in(arena, span);
}

/* Were a free to lock another thread's arena, that thread would keep finding it held and move
 * away. So it goes to the inbox even if the arena is open. */
void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    mtp_span_stamp(span, claimant);
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (likely(arena == mtp_arena_home(heap) && mtp_arena_try_enter(arena))) {
        bool still_here = load_relaxed(&span->arena) == arena->number;
        if (likely(still_here))
            take_back(arena, span);
        mtp_arena_unlock(arena);
        if (likely(still_here))
            return;
    }
    mtp_inbox_push(&arena->inbox, &span->link);
}

/* ---- Catching up ---- */

static void pass_on_done(struct mtp_arena *arena, struct mtp_claims *claims)
{
    if (!claims->index.count ||
        (claims->claimant && !mtp_epoch_is_done(claims->claimant, claims->oldest_epoch)))
        return;

    /* Out of the index first, since merging would change it under the walk. */
    struct mtp_link *done = NULL;
    bool any_left = false;
    for (struct mtp_span *span = mtp_index_best_fit(&claims->index, 0), *next; span; span = next) {
        next = mtp_index_next(&claims->index, span);
        if (mtp_epoch_is_done(span->claimant, span->epoch)) {
            mtp_span_unfile(arena, span);
            mtp_list_push(&done, &span->link);
        } else if (!any_left || mtp_epoch_precedes(span->epoch, claims->oldest_epoch)) {
            claims->oldest_epoch = span->epoch;
            any_left = true;
        }
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&done));)
        mtp_span_merge_in(arena, container_of(link, struct mtp_span, link));
}

void mtp_arena_catch_up(struct mtp_arena *arena)
{
    struct mtp_heap *heap = arena->heap;
    uint32_t epochs_finished = load_acquire(&heap->epochs_finished);
    if (arena->epochs_seen != epochs_finished) {
        arena->epochs_seen = epochs_finished;
        for (struct mtp_link *link = arena->claims; link; link = link->next)
            pass_on_done(arena, container_of(link, struct mtp_claims, link));
    }

    struct mtp_link *frees = mtp_inbox_take_all(&arena->inbox);
    for (struct mtp_link *link; (link = mtp_list_pop(&frees));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        struct mtp_arena *owner = mtp_arena_of(heap, span);
        if (likely(owner == arena)) {
            take_back(arena, span);
        } else {
            mtp_inbox_push(&owner->inbox, link);
            atomic_fetch_add(&heap->moves, 1);
        }
    }
}

void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    store_release(&claimant->first_undone_epoch, epoch + 1);
    atomic_fetch_add(&heap->epochs_finished, 1);
}

struct mtp_arena *mtp_arena_enter_of(struct mtp_heap *heap, struct mtp_span *span,
                                     mtp_deadline deadline)
{
    for (;;) {
        struct mtp_arena *arena = mtp_arena_of(heap, span);
        if (!mtp_arena_enter(arena, deadline))
            return NULL;
        if (arena == mtp_arena_of(heap, span))
            return arena;
        mtp_arena_unlock(arena);
    }
}

void mtp_heap_settle(struct mtp_heap *heap, mtp_deadline deadline)
{
    /* A span that moves may pass from an arena yet to be visited to one that has been. */
    uint32_t moves;
    do {
        moves = atomic_load(&heap->moves);
        size_t number = 0;
        for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
            if (mtp_arena_enter(arena, deadline))
                mtp_arena_unlock(arena);
    } while (moves != atomic_load(&heap->moves) && !mtp_deadline_has_passed(deadline));
}
