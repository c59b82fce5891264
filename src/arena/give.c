/* Giving spans back to an arena. */
#include "arena/holes.h"
#include "arena/operations.h"

/* Its holder may have used `link`, which overlays `children`, and an index needs those NULL. */
MTP_ALWAYS_INLINE void take_back(struct mtp_arena *arena, struct mtp_span *span)
{
    MTP_TRAP_UNLESS(mtp_span_kind(span) == MTP_SPAN_TAKEN && !load_relaxed(&span->count));
    span->children[0] = span->children[1] = NULL;
    MTP_COUNT(arena, taken_bytes, 0, span->size);
}

/* What mtp_span_free() does for a hole, in fewer steps. */
MTP_ALWAYS_INLINE void free_for_anyone(struct mtp_arena *arena, struct mtp_span *span)
{
    size_t merges = 0;
    if (mtp_span_kind(span->next) == MTP_SPAN_HOLE) {
        mtp_hole_unfile(arena, span->next);
        mtp_span_absorb_next(arena, span);
        merges++;
    }
    if (mtp_span_kind(span->prev) == MTP_SPAN_HOLE) {
        span = span->prev;
        mtp_hole_unfile(arena, span);
        mtp_span_absorb_next(arena, span);
        merges++;
    } else {
        mtp_span_become(arena, span, MTP_SPAN_HOLE);
    }
    MTP_COUNT(arena, hole_count, 1, merges);
    mtp_hole_file(arena, span);
}

MTP_ALWAYS_INLINE bool is_claim_of(const struct mtp_span *span, const struct mtp_claimant *claimant)
{
    return mtp_span_kind(span) == MTP_SPAN_CLAIMED && span->claimant == claimant;
}

MTP_ALWAYS_INLINE void start_claim(struct mtp_arena *arena, struct mtp_span *span,
                                   struct mtp_claimant *claimant, uint32_t epoch)
{
    struct mtp_log *log = arena->log;
    struct mtp_span_list *list = &mtp_claims_of(arena, claimant)->by_epoch;
    union mtp_span_status status = mtp_status_in(arena, MTP_SPAN_CLAIMED);
    status.is_listed = true;
    status.epoch = epoch;
    PUT(log, span->status.word, status.word);
    PUT(log, span->claimant, claimant);
    PUT(log, span->older, list->newest);
    PUT(log, span->newer, NULL);
    PUT(log, *(list->newest ? &list->newest->newer : &list->oldest), span);
    PUT(log, list->newest, span);
}

/* What mtp_span_free() does for a claim, in fewer steps. A neighbour in the open epoch grows over
 * the span, and so keeps its place in the list. False, having changed nothing, beside one of an
 * earlier epoch. */
MTP_ALWAYS_INLINE bool free_for_claimant(struct mtp_arena *arena, struct mtp_span *span,
                                         struct mtp_claimant *claimant)
{
    struct mtp_log *log = arena->log;
    struct mtp_index *index = mtp_claims_index(arena, claimant);
    uint32_t epoch = mtp_claims_join_open_epoch(arena, claimant);
    struct mtp_span *lower = is_claim_of(span->prev, claimant) ? span->prev : NULL;
    struct mtp_span *upper = is_claim_of(span->next, claimant) ? span->next : NULL;
    if (unlikely(!index || (lower && lower->status.epoch != epoch) ||
                 (upper && upper->status.epoch != epoch)))
        return false;

    MTP_COUNT(arena, claimed_bytes, span->size, 0);
    if (upper) {
        mtp_index_remove(log, index, upper);
        PUT(log, upper->base, span->base);
        PUT(log, upper->size, upper->size + span->size);
        mtp_span_link(log, span->prev, upper);
        mtp_arena_retire(arena, span);
        span = upper;
    }
    if (lower) {
        mtp_index_remove(log, index, lower);
        if (upper)
            mtp_span_unlist(arena, upper);
        mtp_span_absorb_next(arena, lower);
        span = lower;
    } else if (!upper) {
        start_claim(arena, span, claimant, epoch);
    }
    mtp_arena_insert(arena, index, span, mtp_claim_offer(span));
    return true;
}

MTP_REVOCABLE enum mtp_result mtp_arena_give(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_giving *giving = arguments;
    struct mtp_span *span = giving->span;
    if (unlikely(!mtp_arena_has(arena, span)))
        return MTP_ELSEWHERE;
    take_back(arena, span);
    MTP_STORE_WORD(arena->bytes_ever_freed, arena->bytes_ever_freed + span->size);
    bool is_simple = !span->status.is_direct;
    if (is_simple && !giving->claimant)
        free_for_anyone(arena, span);
    else if (unlikely(!is_simple || !free_for_claimant(arena, span, giving->claimant)))
        mtp_span_free(arena, span, giving->claimant);
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_give_part(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_giving *giving = arguments;
    struct mtp_log *log = arena->log;
    struct mtp_span *span = giving->span;
    if (!mtp_arena_has(arena, span))
        return MTP_ELSEWHERE;

    struct mtp_span *part = span;
    if (mtp_range_size(giving->part) < span->size) {
        mtp_arena_push_spare(arena, giving->spare);
        part = mtp_span_make(arena, MTP_SPAN_TAKEN, span->chunk, giving->part);
        bool is_front = part->base == span->base;
        struct mtp_span *lower = is_front ? span->prev : span;
        mtp_span_link(log, part, lower->next);
        mtp_span_link(log, lower, part);
        PUT(log, span->size, span->size - part->size);
        if (is_front)
            PUT(log, span->base, mtp_span_end(part));
    }
    take_back(arena, part);
    if (giving->is_vacant) {
        mtp_span_become(arena, part, MTP_SPAN_VACANT);
        mtp_span_merge_in(arena, part);
    } else {
        mtp_span_free(arena, part, giving->claimant);
    }
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_extend(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_extending *extending = arguments;
    if (!mtp_arena_has(arena, extending->span))
        return MTP_ELSEWHERE;
    if (extending->span->next != extending->extra)
        return MTP_NOT_FOUND; /* a cut has come between them */
    mtp_span_absorb_next(arena, extending->span);
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_collect(struct mtp_arena *arena, void *arguments)
{
    struct mtp_collecting *collecting = arguments;
    const struct mtp_span_list *claims = &mtp_claims_of(arena, collecting->claimant)->by_epoch;
    collecting->spans = collecting->bytes = 0;
    for (struct mtp_span *span;
         (span = claims->oldest) && mtp_epoch_is_done(collecting->claimant, span->status.epoch);) {
        /* An heir is named before the epoch is finished, so it is read after. */
        struct mtp_claimant *heir = atomic_load(&collecting->claimant->heir);
        if (!mtp_log_has_room(arena->log) || (collecting->spans && heir != collecting->heir))
            return MTP_UNFINISHED;
        collecting->heir = heir;
        collecting->spans++;
        collecting->bytes += span->size;
        mtp_span_unfile(arena, span);
        mtp_span_free(arena, span, collecting->heir);
    }
    return MTP_DONE;
}
