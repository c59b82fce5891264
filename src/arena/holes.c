#include "arena/holes.h"

/* It logs every field, since the spare may have been in use when the operation began. */
MTP_REVOCABLE struct mtp_span *mtp_span_make(struct mtp_arena *arena, enum mtp_span_kind kind,
                                             struct mtp_chunk *chunk, struct mtp_range range)
{
    struct mtp_log *log = arena->log;
    struct mtp_span *span = mtp_arena_pop_spare(arena);
    PUT(log, span->children[0], NULL);
    PUT(log, span->children[1], NULL);
    PUT(log, span->key, 0);
    PUT(log, span->base, range.start);
    PUT(log, span->size, mtp_range_size(range));
    PUT(log, span->chunk, chunk);
    mtp_span_become(arena, span, kind);
    return span;
}

/* ---- Lists ---- */

MTP_ALWAYS_INLINE struct mtp_span_list *list_for(struct mtp_arena *arena,
                                                 const struct mtp_span *span)
{
    if (mtp_span_is_claimed(span))
        return &mtp_claims_of(arena, span->claimant)->by_epoch;
    return mtp_span_kind(span) == MTP_SPAN_HOLE ? &arena->returnable : &arena->spent;
}

MTP_REVOCABLE void mtp_span_list(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_span *older)
{
    struct mtp_log *log = arena->log;
    struct mtp_span_list *list = list_for(arena, span);
    struct mtp_span *newer = older ? older->newer : NULL;
    older = older ? older : list->newest;
    /* A claim from another arena may be out of turn. Unless it is the oldest, it waits as long as
     * the newest, which spares a walk. */
    if (older && mtp_span_is_claimed(span) &&
        mtp_epoch_precedes(span->status.epoch, older->status.epoch)) {
        if (mtp_epoch_precedes(list->oldest->status.epoch, span->status.epoch)) {
            MTP_PUT_STATUS(arena, span, epoch, older->status.epoch);
        } else {
            older = NULL;
            newer = list->oldest;
        }
    }
    MTP_PUT_STATUS(arena, span, is_listed, true);
    PUT(log, span->older, older);
    PUT(log, span->newer, newer);
    PUT(log, *(older ? &older->newer : &list->oldest), span);
    PUT(log, *(newer ? &newer->older : &list->newest), span);
}

MTP_REVOCABLE void mtp_span_unlist(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_span_list *list = list_for(arena, span);
    union mtp_span_status status = span->status;
    status.is_listed = false;
    status.epoch = mtp_span_is_claimed(span) ? status.epoch : 0;
    PUT(arena->log, span->status.word, status.word);
    PUT(arena->log, *(span->older ? &span->older->newer : &list->oldest), span->newer);
    PUT(arena->log, *(span->newer ? &span->newer->older : &list->newest), span->older);
}

/* ---- Filing ---- */

/* `sign` is 1, or SIZE_MAX for -1. */
MTP_ALWAYS_INLINE void count(struct mtp_arena *arena, const struct mtp_span *span, size_t sign)
{
    unsigned kind = mtp_span_kind(span);
    size_t *counter = kind == MTP_SPAN_HOLE     ? &arena->hole_count
                      : kind == MTP_SPAN_TAKEN  ? &arena->taken_bytes
                      : kind == MTP_SPAN_VACANT ? &arena->vacant_bytes
                                                : &arena->claimed_bytes;
    PUT(arena->log, *counter, *counter + sign * (kind == MTP_SPAN_HOLE ? 1 : span->size));
}

MTP_ALWAYS_INLINE struct mtp_index *index_for(struct mtp_arena *arena, const struct mtp_span *span)
{
    unsigned kind = mtp_span_kind(span);
    return kind == MTP_SPAN_HOLE      ? &arena->holes
           : kind == MTP_SPAN_VACANT  ? &arena->vacant
           : kind == MTP_SPAN_CLAIMED ? mtp_claims_index(arena, span->claimant)
                                      : NULL;
}

/* The span may be listed already: a claim that is cut in two stays so, to keep its place. */
MTP_REVOCABLE void mtp_span_file(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_span *older)
{
    unsigned kind = mtp_span_kind(span);
    struct mtp_index *index = index_for(arena, span);
    count(arena, span, 1);
    if (index)
        mtp_arena_insert(arena, index, span,
                         kind == MTP_SPAN_CLAIMED ? mtp_claim_offer(span) : span->size);
    bool belongs_in_list = kind == MTP_SPAN_HOLE     ? mtp_hole_is_returnable(arena, span)
                           : kind == MTP_SPAN_VACANT ? mtp_span_is_whole_chunk(span)
                                                     : kind != MTP_SPAN_TAKEN;
    if (belongs_in_list && !span->status.is_listed)
        mtp_span_list(arena, span, older);
}

MTP_ALWAYS_INLINE void unfile_but_for_list(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_index *index = index_for(arena, span);
    count(arena, span, SIZE_MAX);
    if (index)
        mtp_index_remove(arena->log, index, span);
}

MTP_REVOCABLE void mtp_span_unfile(struct mtp_arena *arena, struct mtp_span *span)
{
    unfile_but_for_list(arena, span);
    if (span->status.is_listed)
        mtp_span_unlist(arena, span);
}

MTP_REVOCABLE struct mtp_span *mtp_span_split(struct mtp_arena *arena, struct mtp_span *span,
                                              uintptr_t address)
{
    MTP_TRAP_UNLESS(span->base < address && address < mtp_span_end(span));
    struct mtp_log *log = arena->log;
    bool is_claimed = mtp_span_is_claimed(span);
    unfile_but_for_list(arena, span);
    if (span->status.is_listed && !is_claimed)
        mtp_span_unlist(arena, span);
    struct mtp_span *upper = mtp_span_make(arena, mtp_span_kind(span), span->chunk,
                                           (struct mtp_range){address, mtp_span_end(span)});
    MTP_PUT_STATUS(arena, upper, epoch, span->status.epoch);
    PUT(log, upper->claimant, span->claimant);
    PUT(log, span->size, address - span->base);
    mtp_span_link(log, upper, span->next);
    mtp_span_link(log, span, upper);
    mtp_span_file(arena, span, NULL);
    mtp_span_file(arena, upper, is_claimed ? span : NULL);
    return upper;
}

/* ---- Merging ---- */

/* A merged claim waits for the later epoch, which is worth it only to a claimant that reuses it. */
MTP_ALWAYS_INLINE bool are_alike(const struct mtp_span *span, const struct mtp_span *neighbour)
{
    return mtp_span_kind(neighbour) == mtp_span_kind(span) &&
           (!mtp_span_is_claimed(span) ||
            (neighbour->claimant == span->claimant &&
             (span->claimant->reuses || neighbour->status.epoch == span->status.epoch)));
}

MTP_ALWAYS_INLINE void absorb_next_alike(struct mtp_arena *arena, struct mtp_span *span)
{
    uint32_t epoch = span->next->status.epoch;
    if (mtp_epoch_precedes(span->status.epoch, epoch))
        MTP_PUT_STATUS(arena, span, epoch, epoch);
    mtp_span_absorb_next(arena, span);
}

MTP_REVOCABLE void mtp_span_merge_in(struct mtp_arena *arena, struct mtp_span *span)
{
    if (mtp_span_kind(span) != MTP_SPAN_TAKEN) {
        if (are_alike(span, span->next)) {
            mtp_span_unfile(arena, span->next);
            absorb_next_alike(arena, span);
        }
        if (are_alike(span, span->prev)) {
            span = span->prev;
            mtp_span_unfile(arena, span);
            absorb_next_alike(arena, span);
        }
    }
    mtp_span_file(arena, span, NULL);
}

MTP_REVOCABLE void mtp_span_free(struct mtp_arena *arena, struct mtp_span *span,
                                 struct mtp_claimant *claimant)
{
    union mtp_span_status status = span->status;
    status.kind = status.is_direct ? MTP_SPAN_SPENT : MTP_SPAN_HOLE;
    status.epoch = 0;
    if (claimant) {
        status.kind = !status.is_direct && mtp_claims_index(arena, claimant) ? MTP_SPAN_CLAIMED
                                                                             : MTP_SPAN_PARKED;
        status.epoch = mtp_claims_join_open_epoch(arena, claimant);
        PUT(arena->log, span->claimant, claimant);
    }
    PUT(arena->log, span->status.word, status.word);
    mtp_span_merge_in(arena, span);
}

/* ---- Carving ---- */

MTP_REVOCABLE struct mtp_span *mtp_span_carve(struct mtp_arena *arena, struct mtp_span *first,
                                              struct mtp_range range, struct mtp_claimant *claimant)
{
    struct mtp_span *span =
        first->base < range.start ? mtp_span_split(arena, first, range.start) : first;
    bool was_claimed = false;
    for (struct mtp_span *last = span;; last = span->next) {
        if (mtp_span_end(last) > range.end)
            mtp_span_split(arena, last, range.end);
        was_claimed |= mtp_span_is_claimed(last);
        mtp_span_unfile(arena, last);
        if (last != span)
            mtp_span_absorb_next(arena, span);
        if (mtp_span_end(span) == range.end)
            break;
    }
    mtp_span_become(arena, span, MTP_SPAN_TAKEN);
    PUT(arena->log, span->claimant, was_claimed ? claimant : NULL);
    mtp_span_file(arena, span, NULL);
    return span;
}
