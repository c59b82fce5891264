/* What the heap's files share: its arenas, and the ways in which spans leave and enter them. */
#ifndef MTP_HEAP_ARENAS_H
#define MTP_HEAP_ARENAS_H

#include "base/tuning.h"
#include "heap/heap.h"

/* ---- arenas.c ---- */

static inline struct mtp_arena *mtp_arena_at(struct mtp_heap *heap, size_t number)
{
    return load_acquire(&heap->arenas[number]); /* pairs with the swap in mtp_arena_open() */
}

/* It may be open already. For lack of metadata it gives arena 0. */
struct mtp_arena *mtp_arena_open(struct mtp_heap *heap, size_t number);

struct mtp_arena *mtp_arena_open_home(struct mtp_heap *heap, unsigned group);

/* The arena that the calling thread tries first. */
static inline struct mtp_arena *mtp_arena_home(struct mtp_heap *heap)
{
    unsigned group = mtp_home_group(&heap->settings);
    struct mtp_arena *home = load_acquire(&heap->homes[group]); /* pairs with the swaps there */
    return likely(home) ? home : mtp_arena_open_home(heap, group);
}

static inline bool mtp_arena_is_a_home(struct mtp_heap *heap, struct mtp_arena *arena)
{
    return load_relaxed(&heap->homes[load_relaxed(&arena->group)]) == arena;
}

/* For when a thread has given up on its home, because the holder has stalled. */
void mtp_arena_leave_stalled_home(struct mtp_heap *heap, struct mtp_arena *home);

static inline struct mtp_arena *mtp_arena_of(struct mtp_heap *heap, const struct mtp_span *span)
{
    return mtp_arena_at(heap, mtp_span_arena_number(span));
}

static inline bool mtp_arenas_may_lend(const struct mtp_arena *a, const struct mtp_arena *b,
                                       enum mtp_effort effort)
{
    return mtp_group_is_in(mtp_groups_within(&a->settings, a->number, effort), b->number);
}

/* NULL starts and ends the walk. */
struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, const struct mtp_arena *arena);

#define MTP_FOR_EACH_ARENA(each, heap)                                                             \
    for (struct mtp_arena * (each) = NULL; ((each) = mtp_arena_next(heap, each));)

static inline bool mtp_arena_may_have_pending(const struct mtp_arena *arena,
                                              struct mtp_owner *owner)
{
    return owner && atomic_load(&owner->has_used[arena->number_in_pool]);
}

/* ---- span.c ---- */

/* NULL for lack of metadata. */
static inline struct mtp_span *mtp_heap_create_spare(struct mtp_heap *heap)
{
    return mtp_span_create(&heap->descriptors, mtp_arena_home(heap)->number);
}

/* Makes a spare descriptor stand for addresses that have been taken. */
MTP_ALWAYS_INLINE void mtp_span_begin(struct mtp_span *span, const struct mtp_arena *arena,
                                      const struct mtp_cut *cut)
{
    MTP_PUBLISH(span->base, cut->range.start);
    MTP_PUBLISH(span->size, cut->range.end - cut->range.start);
    MTP_PUBLISH(span->chunk, cut->chunk);
    span->owner = cut->owner;
    store_relaxed(&span->lacks_memory, cut->decommitted_bytes != 0);
    store_release(&span->arena, (uint8_t)(arena->number + 1));
}

void mtp_heap_forget_span(struct mtp_heap *heap, struct mtp_span *span);

/* Makes one end of a span a span of its own, with the spare descriptor. */
struct mtp_span *mtp_span_split(struct mtp_span *span, struct mtp_range end,
                                struct mtp_span *spare);
/* The same, or the span itself if that is all of it. NULL for lack of metadata. */
struct mtp_span *mtp_heap_split_off(struct mtp_heap *heap, struct mtp_span *span,
                                    struct mtp_range part);

/* ---- site.c ---- */

/* It runs while the arena is held, perhaps more than once. */
typedef bool mtp_site_chooser(struct mtp_space *space, void *context, struct mtp_site *site);

/* Takes whatever is chosen. NULL for nothing, or for lack of metadata. */
struct mtp_span *mtp_heap_take_site(struct mtp_heap *heap, struct mtp_arena *arena,
                                    enum mtp_steal_policy steal_policy, mtp_site_chooser *choose,
                                    void *context);

/* Takes a range from an extent that has been seen, if that still has it and one of its edges. What
 * has moved on in any other way is left alone. */
struct mtp_span *mtp_heap_take_seen(struct mtp_heap *heap, struct mtp_arena *arena,
                                    const struct mtp_extent_data *seen, struct mtp_range range);

/* ---- give.c ---- */

/* As mtp_heap_give(), for memory that the program has not freed. */
void mtp_heap_put(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner);
/* The second is for addresses that do not count among `backed_bytes`. */
void mtp_heap_give_decommitted(struct mtp_heap *heap, struct mtp_span *span);
void mtp_heap_put_decommitted(struct mtp_heap *heap, struct mtp_span *span);

void mtp_heap_settle_slowly(struct mtp_heap *heap, enum mtp_steal_policy steal_policy);

/* Does what frees have had to leave undone in stalled arenas. It comes before any search. */
static inline void mtp_heap_settle(struct mtp_heap *heap, enum mtp_steal_policy steal_policy)
{
    if (unlikely(atomic_load(&heap->overdue_arenas)))
        mtp_heap_settle_slowly(heap, steal_policy);
}

/* ---- lending.c ---- */

void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span, const struct mtp_shape *shape, bool has_waited);

/* ---- visit.c ---- */

void mtp_arena_visit(struct mtp_arena *arena, mtp_visitor *visit, void *context);

#endif
