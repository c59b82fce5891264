/* The heap's internal interface, in one section for each file that defines it. */
#ifndef MTP_HEAP_ARENAS_H
#define MTP_HEAP_ARENAS_H

#include "base/tuning.h"
#include "heap/heap.h"

/* ---- arenas.c ---- */

/* Returns the arena with this number, or NULL if it is not open. */
static inline struct mtp_arena *mtp_arena_at(struct mtp_heap *heap, size_t number)
{
    return load_acquire(&heap->arenas[number]); /* pairs with the swap in mtp_arena_open() */
}

/* Returns the arena with this number, creating it if necessary. For lack of metadata it returns
 * arena 0 instead. */
struct mtp_arena *mtp_arena_open(struct mtp_heap *heap, size_t number);

/* The slow path of mtp_arena_home(), for a group that has no home yet. */
struct mtp_arena *mtp_arena_open_home(struct mtp_heap *heap, unsigned group);

/* Returns the arena that the calling thread tries first. */
static inline struct mtp_arena *mtp_arena_home(struct mtp_heap *heap)
{
    unsigned group = mtp_home_group(&heap->settings);
    /* Pairs with the swaps of `homes` in arenas.c. */
    struct mtp_arena *home = load_acquire(&heap->homes[group]);
    return likely(home) ? home : mtp_arena_open_home(heap, group);
}

static inline bool mtp_arena_is_a_home(struct mtp_heap *heap, struct mtp_arena *arena)
{
    return load_relaxed(&heap->homes[load_relaxed(&arena->group)]) == arena;
}

/* Call this after giving up on a stalled home. It may move the caller's group to another arena. */
void mtp_arena_leave_stalled_home(struct mtp_heap *heap, struct mtp_arena *home);

/* Returns the arena that a taken span should be given back to. */
static inline struct mtp_arena *mtp_arena_of(struct mtp_heap *heap, const struct mtp_span *span)
{
    return mtp_arena_at(heap, mtp_span_arena_number(span));
}

/* Whether the threads of arena `a` may borrow from arena `b` at this effort. */
static inline bool mtp_arenas_may_lend(const struct mtp_arena *a, const struct mtp_arena *b,
                                       enum mtp_effort effort)
{
    return mtp_group_is_in(mtp_groups_within(&a->settings, a->number, effort), b->number);
}

/* Returns the next open arena, or NULL after the last. Pass NULL to get the first. */
struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, const struct mtp_arena *arena);

#define MTP_FOR_EACH_ARENA(each, heap)                                                             \
    for (struct mtp_arena * (each) = NULL; ((each) = mtp_arena_next(heap, each));)

/* Returns false only if `owner` is NULL, or has never had a pending extent in the arena. */
static inline bool mtp_arena_may_have_pending(const struct mtp_arena *arena,
                                              struct mtp_owner *owner)
{
    return owner && atomic_load(&owner->has_used[arena->number_in_pool]);
}

/* ---- span.c ---- */

/* Allocates a descriptor for the caller's home arena. Returns NULL for lack of metadata. */
static inline struct mtp_span *mtp_heap_create_spare(struct mtp_heap *heap)
{
    return mtp_span_create(&heap->descriptors, mtp_arena_home(heap)->number);
}

/* Fills in a spare descriptor for addresses that have been taken from `arena`. The last store makes
 * the span visible to mtp_descriptors_visit(). */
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

/* Frees a span's descriptor without giving its addresses back. */
void mtp_heap_forget_span(struct mtp_heap *heap, struct mtp_span *span);

/* Splits `end`, a proper prefix or suffix, off a span. Returns `spare`, which now describes it. */
struct mtp_span *mtp_span_split(struct mtp_span *span, struct mtp_range end,
                                struct mtp_span *spare);
/* Like mtp_span_split(), but allocates the descriptor, and returns `span` itself if `part` is all
 * of it. Returns NULL for lack of metadata. */
struct mtp_span *mtp_heap_split_off(struct mtp_heap *heap, struct mtp_span *span,
                                    struct mtp_range part);

/* ---- site.c ---- */

/* Chooses a site, or returns false. It runs while the arena is held, and again on each retry. */
typedef bool mtp_site_chooser(struct mtp_space *space, void *context, struct mtp_site *site);

/* Takes the site that `choose` picks. Returns NULL if it picks none, if the hold is given up, or
 * for lack of metadata. */
struct mtp_span *mtp_heap_take_site(struct mtp_heap *heap, struct mtp_arena *arena,
                                    enum mtp_steal_policy steal_policy, mtp_site_chooser *choose,
                                    void *context);

/* Takes `range` from an extent that an earlier operation saw. Returns NULL unless the extent still
 * contains the range, and has the same kind, chunk and owner and one of the same edges. */
struct mtp_span *mtp_heap_take_seen(struct mtp_heap *heap, struct mtp_arena *arena,
                                    const struct mtp_extent_data *seen, struct mtp_range range);

/* ---- give.c ---- */

/* Like mtp_heap_give(), for memory that the program has not freed. It does not count towards the
 * bytes ever freed, and the drain's window does not apply. */
void mtp_heap_put(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner);
/* Gives back a span that is entirely decommitted, and subtracts it from `backed_bytes`. */
void mtp_heap_give_decommitted(struct mtp_heap *heap, struct mtp_span *span);
/* Gives back a decommitted span that was never added to `backed_bytes`. */
void mtp_heap_put_decommitted(struct mtp_heap *heap, struct mtp_span *span);

void mtp_heap_settle_slowly(struct mtp_heap *heap, enum mtp_steal_policy steal_policy);

/* A free does not wait for a stalled arena: it leaves a delayed free, or pending extents whose
 * epoch is done, and marks the arena as overdue. This finishes that work, and must precede any
 * search. */
static inline void mtp_heap_settle(struct mtp_heap *heap, enum mtp_steal_policy steal_policy)
{
    if (unlikely(atomic_load(&heap->overdue_arenas)))
        mtp_heap_settle_slowly(heap, steal_policy);
}

/* ---- lending.c ---- */

/* Records that a thread whose home is `borrower` has taken `span` from `lender`. A range around the
 * span is handed over if the home keeps borrowing, or if the thread had to wait for a lender that
 * is no longer a home. */
void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span, const struct mtp_shape *shape, bool has_waited);

/* ---- visit.c ---- */

/* Like mtp_heap_visit_extents(), for one arena. */
void mtp_arena_visit(struct mtp_arena *arena, mtp_visitor *visit, void *context);

#endif
