/* Splitting, merging and filing spans: the steps that operations are made of.
 *
 * A free span is *filed* in the index for its kind, and is unfiled before it changes. Between
 * operations, no two neighbours are both holes or both vacant. */
#ifndef MTP_ARENA_HOLES_H
#define MTP_ARENA_HOLES_H

#include "arena/arena.h"

/* ---- Status ---- */

MTP_ALWAYS_INLINE union mtp_span_status mtp_status_in(const struct mtp_arena *arena,
                                                      enum mtp_span_kind kind)
{
    union mtp_span_status status = {.word = 0};
    status.kind = (uint8_t)kind;
    status.arena = (uint8_t)(arena->number + 1);
    return status;
}

/* For a span that is not listed, and is not a direct chunk. */
MTP_ALWAYS_INLINE void mtp_span_become(struct mtp_arena *arena, struct mtp_span *span,
                                       enum mtp_span_kind kind)
{
    MTP_TRAP_UNLESS(!span->status.is_listed && !span->status.is_direct);
    PUT(arena->log, span->status.word, mtp_status_in(arena, kind).word);
}

#define MTP_PUT_STATUS(arena, span, member, value)                                                 \
    do {                                                                                           \
        union mtp_span_status new_status = (span)->status;                                         \
        new_status.member = (value);                                                               \
        PUT((arena)->log, (span)->status.word, new_status.word);                                   \
    } while (0)

#define MTP_COUNT(arena, counter, added, removed)                                                  \
    PUT((arena)->log, (arena)->counter, (arena)->counter + (added) - (removed))

/* ---- Descriptors ---- */

MTP_ALWAYS_INLINE bool mtp_arena_has_spares(const struct mtp_arena *arena, unsigned count)
{
    const struct mtp_span *spare = arena->spares;
    for (; spare && count > 1; count--)
        spare = spare->next_spare;
    return spare != NULL;
}

/* `list` is the arena's spares or its strays. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_arena_pop(struct mtp_arena *arena, struct mtp_span **list)
{
    struct mtp_span *spare = *list;
    PUT(arena->log, *list, spare->next_spare);
    MTP_STORE_WORD(arena->spare_count, arena->spare_count - 1);
    return spare;
}

MTP_ALWAYS_INLINE void mtp_arena_push(struct mtp_arena *arena, struct mtp_span **list,
                                      struct mtp_span *span)
{
    PUT(arena->log, span->status.word, 0);
    PUT(arena->log, span->next_spare, *list);
    PUT(arena->log, *list, span);
    MTP_STORE_WORD(arena->spare_count, arena->spare_count + 1);
}

MTP_ALWAYS_INLINE struct mtp_span *mtp_arena_pop_spare(struct mtp_arena *arena)
{
    return mtp_arena_pop(arena, &arena->spares);
}

MTP_ALWAYS_INLINE void mtp_arena_push_spare(struct mtp_arena *arena, struct mtp_span *span)
{
    mtp_arena_push(arena, &arena->spares, span);
}

/* For a descriptor whose span is gone. The operation cannot count on it as a spare. */
MTP_ALWAYS_INLINE void mtp_arena_retire(struct mtp_arena *arena, struct mtp_span *span)
{
    if (likely(span->origin == arena->number))
        mtp_arena_push_spare(arena, span);
    else
        mtp_arena_push(arena, &arena->strays, span);
}

/* A spare, made into an unfiled span that is in no ring. */
MTP_REVOCABLE struct mtp_span *mtp_span_make(struct mtp_arena *arena, enum mtp_span_kind kind,
                                             struct mtp_chunk *chunk, struct mtp_range range);

/* ---- Rings ---- */

MTP_ALWAYS_INLINE void mtp_span_link(struct mtp_log *log, struct mtp_span *lower,
                                     struct mtp_span *upper)
{
    PUT(log, lower->next, upper);
    PUT(log, upper->prev, lower);
}

/* Makes an unfiled span and its unfiled upper neighbour one. */
MTP_ALWAYS_INLINE void mtp_span_absorb_next(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_span *upper = span->next;
    MTP_TRAP_UNLESS(upper->base == mtp_span_end(span) && !upper->status.is_listed);
    PUT(arena->log, span->size, span->size + upper->size);
    mtp_span_link(arena->log, span, upper->next);
    mtp_arena_retire(arena, upper);
}

/* ---- Lists.
 *
 * A claim is listed with its claimant, by epoch. The other two lists lead to what can go back to
 * the back end. A pool at its limit looks for that at every miss, so it must not have to walk the
 * heap. A hole of two granules or more always has a whole one in it, and the index leads to those.
 * The few others that will do are `returnable`. Spent direct chunks and wholly vacant ranges are
 * `spent`.
 * ---- */

MTP_ALWAYS_INLINE bool mtp_hole_is_returnable(const struct mtp_arena *arena,
                                              const struct mtp_span *hole)
{
    size_t granule = arena->settings.granule;
    if (granule ? hole->size >= arena->settings.listed_below ||
                      align_up(hole->base, granule) + granule > mtp_span_end(hole)
                : hole->prev != hole->next || !mtp_span_is_whole_chunk(hole))
        return false;
    return hole->chunk->use == MTP_CHUNK_SHARED;
}

MTP_ALWAYS_INLINE struct mtp_claims *mtp_claims_of(const struct mtp_arena *arena,
                                                   struct mtp_claimant *claimant)
{
    return &claimant->claims[arena->number_in_pool];
}

/* NULL if it has none, or is NULL. */
MTP_ALWAYS_INLINE struct mtp_index *mtp_claims_index(const struct mtp_arena *arena,
                                                     struct mtp_claimant *claimant)
{
    /* Pairs with the swap in mtp_claims_open_index(). */
    return claimant ? load_acquire(&mtp_claims_of(arena, claimant)->index) : NULL;
}

/* The caller queued its device work before this. If it reads an epoch that is being closed, the
 * closer has yet to record the fence, which therefore covers that work. If it reads the next one,
 * it also sees `unfenced` cleared, and sets it again. Whoever finishes that epoch sees `has_used`,
 * and takes this arena after us. Neither flag does harm if the operation is undone. */
MTP_ALWAYS_INLINE uint32_t mtp_claims_join_open_epoch(const struct mtp_arena *arena,
                                                      struct mtp_claimant *claimant)
{
    if (unlikely(!atomic_load(&claimant->has_used[arena->number_in_pool])))
        atomic_store(&claimant->has_used[arena->number_in_pool], true);
    uint32_t epoch = atomic_load(&claimant->open_epoch);
    mtp_claimant_mark_unfenced(claimant);
    return epoch;
}

/* Both find the list by the span's kind. With a NULL `older` it is the newest. */
MTP_REVOCABLE void mtp_span_list(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_span *older);
MTP_REVOCABLE void mtp_span_unlist(struct mtp_arena *arena, struct mtp_span *span);

/* ---- Filing ---- */

MTP_ALWAYS_INLINE void mtp_arena_insert(struct mtp_arena *arena, struct mtp_index *index,
                                        struct mtp_span *span, size_t key)
{
    if (unlikely(mtp_index_insert(arena->log, index, span, key))) {
        arena->crowded_key = key;
        MTP_STORE_WORD(arena->crowded_index, index);
    }
}

/* These two leave the count of holes, and the span's kind, to the caller. */

MTP_ALWAYS_INLINE void mtp_hole_file(struct mtp_arena *arena, struct mtp_span *hole)
{
    mtp_arena_insert(arena, &arena->holes, hole, hole->size);
    if (unlikely(mtp_hole_is_returnable(arena, hole)))
        mtp_span_list(arena, hole, NULL);
}

MTP_ALWAYS_INLINE void mtp_hole_unfile(struct mtp_arena *arena, struct mtp_span *hole)
{
    mtp_index_remove(arena->log, &arena->holes, hole);
    if (unlikely(hole->status.is_listed))
        mtp_span_unlist(arena, hole);
}

/* A claim does not merge with the hole after it, or a stalled stream would hold that up too. Yet a
 * stream should place blocks as a plain thread would, for which the two are one. So the claim is
 * filed under the size of both: its *offer*.
 *
 *   | block |  claim  |   hole   | block |
 *           '------ offer -------'
 *
 * Others change the hole without telling the claim, so searches check the offer. */
MTP_ALWAYS_INLINE size_t mtp_claim_offer(const struct mtp_span *span)
{
    const struct mtp_span *next = span->next;
    return span->size + (mtp_span_kind(next) == MTP_SPAN_HOLE ? next->size : 0);
}

/* For a span of any kind, taken too: puts it in its index and its list, and counts its bytes. */
MTP_REVOCABLE void mtp_span_file(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_span *older);
MTP_REVOCABLE void mtp_span_unfile(struct mtp_arena *arena, struct mtp_span *span);

/* Cuts a filed span at an address inside it, and returns the upper part. It takes a spare. */
MTP_REVOCABLE struct mtp_span *mtp_span_split(struct mtp_arena *arena, struct mtp_span *span,
                                              uintptr_t address);

/* Files an unfiled span as what it now is, together with the neighbours that are the same. */
MTP_REVOCABLE void mtp_span_merge_in(struct mtp_arena *arena, struct mtp_span *span);

/* Frees an unfiled span: for a claimant's open epoch or, with NULL, for anyone. */
MTP_REVOCABLE void mtp_span_free(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_claimant *claimant);

/* Makes one taken span of `range`, out of the free ones from `first`, which holds its start. It
 * takes two spares. The result has `claimant` if any part of it was claimed, and otherwise none. */
MTP_REVOCABLE struct mtp_span *mtp_span_carve(struct mtp_arena *arena, struct mtp_span *first,
                                              struct mtp_range range,
                                              struct mtp_claimant *claimant);

#endif
