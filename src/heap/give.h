/* Entering an arena. Frees and finished epochs never wait for one: they leave word, and whoever
 * locks the arena next brings it up to date. */
#ifndef MTP_HEAP_GIVE_H
#define MTP_HEAP_GIVE_H

#include "heap/holes.h"

/* Empties the inbox, and passes on the spans whose epochs are done. */
void mtp_arena_catch_up(struct mtp_arena *arena);

static inline struct mtp_arena *mtp_arena_up_to_date(struct mtp_arena *arena)
{
    mtp_race_point();
    if (unlikely(!mtp_inbox_is_empty(&arena->inbox) ||
                 arena->epochs_seen != load_relaxed(&arena->heap->epochs_finished)))
        mtp_arena_catch_up(arena);
    return arena;
}

/* Each of these is undone by mtp_arena_unlock(). */

static inline bool mtp_arena_try_enter(struct mtp_arena *arena)
{
    return mtp_arena_try_lock(arena) && mtp_arena_up_to_date(arena);
}

static inline bool mtp_arena_enter(struct mtp_arena *arena, mtp_deadline deadline)
{
    return mtp_arena_lock(arena, deadline) && mtp_arena_up_to_date(arena);
}

/* The home arena, or another. */
static inline struct mtp_arena *mtp_arena_enter_any(struct mtp_heap *heap)
{
    struct mtp_arena *arena = mtp_arena_home(heap);
    return mtp_arena_up_to_date(
        likely(mtp_arena_try_lock(arena)) ? arena : mtp_arena_lock_after_collision(heap));
}

/* That of a taken span, or NULL. */
struct mtp_arena *mtp_arena_enter_of(struct mtp_heap *heap, struct mtp_span *span,
                                     mtp_deadline deadline);

#endif
