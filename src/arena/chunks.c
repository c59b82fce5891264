/* Chunks come into an arena, and unused memory leaves it. */
#include "arena/holes.h"
#include "arena/operations.h"

enum {
    WORD_BITS = 64
};

MTP_REVOCABLE enum mtp_result mtp_arena_add(struct mtp_arena *arena, void *arguments)
{
    struct mtp_adding *adding = arguments;
    struct mtp_chunk *chunk = adding->chunk;
    mtp_arena_push_spare(arena, adding->spares[0]);
    mtp_arena_push_spare(arena, adding->spares[1]);
    struct mtp_span *segment = mtp_span_make(arena, MTP_SPAN_SEGMENT, chunk, chunk->usable);
    struct mtp_span *span = mtp_span_make(arena, MTP_SPAN_TAKEN, chunk, chunk->usable);
    MTP_PUT_STATUS(arena, span, is_direct, chunk->use == MTP_CHUNK_DIRECT);
    span->claimant = NULL;
    mtp_span_link(arena->log, segment, span);
    mtp_span_link(arena->log, span, segment);
    mtp_span_file(arena, span, NULL);
    mtp_treap_insert(arena->log, &arena->segments, segment);
    MTP_COUNT(arena, total_bytes, span->size, 0);
    adding->span = span;
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_remove(struct mtp_arena *arena, void *arguments)
{
    struct mtp_span *span = arguments;
    if (!mtp_arena_has(arena, span))
        return MTP_ELSEWHERE;
    struct mtp_span *segment = span->next;
    MTP_TRAP_UNLESS(segment == span->prev && mtp_span_is_whole_chunk(span));
    mtp_span_unfile(arena, span);
    mtp_treap_remove(arena->log, &arena->segments, segment);
    MTP_COUNT(arena, total_bytes, 0, span->size);
    mtp_arena_retire(arena, segment);
    mtp_arena_retire(arena, span);
    return MTP_DONE;
}

/* ---- Stale pages. A granule's bit in `warm` says that it was handed out since decay last saw it
 * free. The bits only steer decay, so they are not logged, and an update may be lost. ---- */

/* The first address in the range whose granule is warm, or is not; its end if there is none. */
MTP_REVOCABLE_STATIC uintptr_t seek(const struct mtp_chunk *chunk, struct mtp_range range,
                                    bool warm)
{
    size_t end = (range.end - chunk->base) >> chunk->granule_bits;
    for (size_t granule = (range.start - chunk->base) >> chunk->granule_bits; granule < end;
         granule = align_down(granule, WORD_BITS) + WORD_BITS) {
        uint64_t bits = load_relaxed(&chunk->warm[granule / WORD_BITS]);
        if ((bits = (warm ? bits : ~bits) >> granule % WORD_BITS))
            return min_size(range.end,
                            chunk->base + ((granule + lowest_bit(bits)) << chunk->granule_bits));
    }
    return range.end;
}

MTP_REVOCABLE_STATIC void cool(const struct mtp_chunk *chunk, struct mtp_range range)
{
    size_t end = (range.end - chunk->base) >> chunk->granule_bits;
    for (size_t granule = (range.start - chunk->base) >> chunk->granule_bits, count; granule < end;
         granule += count) {
        _Atomic uint64_t *word = &chunk->warm[granule / WORD_BITS];
        count = min_size(end - granule, WORD_BITS - granule % WORD_BITS);
        store_relaxed(word, load_relaxed(word) &
                                ~(UINT64_MAX >> (WORD_BITS - count) << granule % WORD_BITS));
    }
}

/* ---- Unused memory ---- */

MTP_REVOCABLE_STATIC void take_chunk(struct mtp_arena *arena, struct mtp_span *span,
                                     struct mtp_finding_unused *finding)
{
    finding->span = span;
    finding->is_chunk = true;
    finding->is_vacant = mtp_span_kind(span) == MTP_SPAN_VACANT;
    mtp_span_unfile(arena, span);
    MTP_PUT_STATUS(arena, span, kind, MTP_SPAN_TAKEN);
    mtp_span_file(arena, span, NULL);
}

/* Best fit fills holes from below, so the top of a run is the least missed. */
MTP_REVOCABLE_STATIC void take_top_of_run(struct mtp_arena *arena, struct mtp_span *span,
                                          struct mtp_range run, struct mtp_finding_unused *finding)
{
    if (mtp_range_size(run) > finding->wanted)
        run.start = align_down(run.end - finding->wanted, arena->settings.granule);
    finding->span = mtp_span_carve(arena, span, run, finding->withheld);
}

MTP_ALWAYS_INLINE struct mtp_range whole_granules(const struct mtp_arena *arena,
                                                  const struct mtp_span *span)
{
    size_t granule = arena->settings.granule;
    return (struct mtp_range){align_up(span->base, granule),
                              align_down(mtp_span_end(span), granule)};
}

/* Takes a hole's first run of pages that are due. Decay cools the pages that it passes over. */
MTP_REVOCABLE_STATIC void take_pages(struct mtp_arena *arena, struct mtp_span *hole,
                                     struct mtp_finding_unused *finding)
{
    size_t granule = arena->settings.granule;
    struct mtp_range all = whole_granules(arena, hole);
    struct mtp_range run = all;
    if (finding->choice == MTP_UNUSED_STALE) {
        uintptr_t stale = seek(hole->chunk, all, false);
        run.start = align_down(stale, granule);
        run.end = align_up(seek(hole->chunk, (struct mtp_range){stale, all.end}, true), granule);
    }
    struct mtp_range passed = {all.start, run.start};
    if (run.start < run.end && hole->size >= finding->shortest) {
        take_top_of_run(arena, hole, run, finding);
        finding->next.rest = run.end < all.end ? finding->span->next : NULL;
    }
    if (hole != finding->span && hole->status.is_listed) {
        mtp_span_unlist(arena, hole);
        mtp_span_list(arena, hole, NULL);
        MTP_PUT_STATUS(arena, hole, epoch, finding->search);
    }
    cool(hole->chunk, passed);
}

MTP_REVOCABLE_STATIC void look_at_hole(struct mtp_arena *arena, struct mtp_span *hole,
                                       struct mtp_finding_unused *finding)
{
    if (arena->settings.granule) {
        take_pages(arena, hole, finding);
    } else if (finding->choice == MTP_UNUSED_ANY || hole->status.epoch) {
        take_chunk(arena, hole, finding);
    } else {
        mtp_span_unlist(arena, hole);
        mtp_span_list(arena, hole, NULL);
        MTP_PUT_STATUS(arena, hole, epoch, finding->search);
    }
}

/* A listed hole that has been looked at goes to the end of the list, marked with this search. */
MTP_REVOCABLE_STATIC struct mtp_span *next_hole(struct mtp_arena *arena,
                                                struct mtp_finding_unused *finding)
{
    struct mtp_unused_cursor *cursor = &finding->next;
    struct mtp_span *hole = cursor->rest;
    cursor->rest = NULL;
    if (hole && mtp_arena_has(arena, hole) && mtp_span_kind(hole) == MTP_SPAN_HOLE &&
        (hole->status.is_listed || hole->size >= arena->settings.listed_below))
        return hole;

    hole = arena->returnable.oldest;
    if (!cursor->key && hole && hole->status.epoch != finding->search &&
        cursor->listed_seen++ < cursor->most_listed)
        return hole;
    hole = mtp_index_from(&arena->holes, max_size(cursor->key, arena->settings.listed_below),
                          cursor->base);
    if (hole) {
        cursor->key = hole->key;
        cursor->base = hole->base + 1;
    }
    return hole;
}

/* It is taken as it is. Were it made a hole first, a request might get there before us. */
MTP_REVOCABLE_STATIC void look_at_withheld(struct mtp_arena *arena, struct mtp_span *span,
                                           struct mtp_finding_unused *finding)
{
    if (span->chunk->use != MTP_CHUNK_SHARED)
        return;
    if (arena->settings.granule) {
        struct mtp_range run = whole_granules(arena, span);
        if (run.start < run.end && span->size >= finding->shortest)
            take_top_of_run(arena, span, run, finding);
    } else if (mtp_span_is_whole_chunk(span)) {
        finding->span = mtp_span_carve(arena, span, mtp_span_range(span), NULL);
        finding->is_chunk = true;
    }
}

/* It starts again if the span that was next is gone, or has merged and so lost its place. */
MTP_REVOCABLE_STATIC struct mtp_span *next_withheld(struct mtp_arena *arena,
                                                    struct mtp_finding_unused *finding)
{
    struct mtp_unused_cursor *cursor = &finding->next;
    if (!finding->withheld || cursor->is_past_withheld)
        return NULL;
    struct mtp_span *span = cursor->next_withheld;
    if (!span || !mtp_arena_has(arena, span) || !mtp_span_is_claimed(span) ||
        span->claimant != finding->withheld || span->size != cursor->next_withheld_size)
        span = mtp_claims_of(arena, finding->withheld)->by_epoch.oldest;
    cursor->next_withheld = span ? span->newer : NULL;
    cursor->is_past_withheld = !cursor->next_withheld;
    cursor->next_withheld_size = cursor->next_withheld ? cursor->next_withheld->size : 0;
    return span;
}

MTP_REVOCABLE enum mtp_result mtp_arena_find_unused(struct mtp_arena *arena, void *arguments)
{
    struct mtp_finding_unused *finding = arguments;
    finding->next = finding->from;
    if (!finding->next.most_listed)
        finding->next.most_listed = arena->hole_count;
    finding->span = NULL;
    finding->is_chunk = finding->is_vacant = false;
    for (struct mtp_span *span = arena->spent.oldest; span; span = span->newer) {
        if (mtp_span_kind(span) == MTP_SPAN_VACANT || finding->choice >= MTP_UNUSED_SPENT) {
            take_chunk(arena, span, finding);
            return MTP_UNFINISHED;
        }
    }
    if (finding->choice <= MTP_UNUSED_SPENT || !finding->wanted)
        return MTP_DONE;
    if (arena->settings.granule && !mtp_arena_has_spares(arena, 2))
        return MTP_NEEDS_SPARES;
    struct mtp_span *span;
    if ((span = next_withheld(arena, finding)))
        look_at_withheld(arena, span, finding);
    else if ((span = next_hole(arena, finding)))
        look_at_hole(arena, span, finding);
    else
        return MTP_DONE;
    return MTP_UNFINISHED;
}

MTP_REVOCABLE enum mtp_result mtp_arena_withhold(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_withholding *withholding = arguments;
    struct mtp_span *span = withholding->span;
    if (!mtp_arena_has(arena, span) || mtp_span_kind(span) != MTP_SPAN_HOLE ||
        span->base >= withholding->range.end || mtp_span_end(span) <= withholding->range.start ||
        span->chunk->use != MTP_CHUNK_SHARED)
        return MTP_NOT_FOUND;
    mtp_span_unfile(arena, span);
    mtp_span_free(arena, span, withholding->claimant);
    return MTP_DONE;
}
