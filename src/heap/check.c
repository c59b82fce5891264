/* The heap's invariants, written as a test of each. */
#include "arena/holes.h"
#include "heap/arenas.h"

#define REQUIRE(condition, invariant)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return invariant;                                                                      \
    } while (0)

/* What the walk by addresses finds, for the counts, indexes and lists to be compared with. */
struct tally {
    size_t spans[MTP_SPAN_SEGMENT];
    size_t bytes[MTP_SPAN_SEGMENT];
    size_t total_bytes;
    size_t listed_unclaimed;
};

static bool is_in_index(const struct mtp_index *index, const struct mtp_span *span)
{
    if (!index || !mtp_index_has_in_list(index, span->key))
        return index && mtp_index_from(index, span->key, span->base) == span;
    const struct mtp_span *previous = span->children[1];
    return (previous ? previous->children[0] : mtp_index_from(index, span->key, 0)) == span;
}

static const char *check_claim(const struct mtp_arena *arena, const struct mtp_span *span)
{
    const struct mtp_span_list *list = &mtp_claims_of(arena, span->claimant)->by_epoch;
    REQUIRE(span->status.is_listed && (span->older ? span->older->newer : list->oldest) == span &&
                (span->newer ? span->newer->older : list->newest) == span,
            "a claim is in its claimant's list");
    REQUIRE(!span->older || !mtp_epoch_precedes(span->status.epoch, span->older->status.epoch),
            "claims are listed by epoch");
    REQUIRE(atomic_load(&span->claimant->has_used[arena->number_in_pool]),
            "a claimant knows its arenas");
    REQUIRE(mtp_span_kind(span) == MTP_SPAN_PARKED ||
                is_in_index(mtp_claims_index(arena, span->claimant), span),
            "a claim is in its claimant's index");
    return NULL;
}

static const char *check_free_span(const struct mtp_arena *arena, const struct mtp_span *span)
{
    unsigned kind = mtp_span_kind(span);
    size_t vacant = mtp_chunk_bytes_in(span->chunk, MTP_VACANT, mtp_span_range(span));
    REQUIRE(!load_relaxed(&span->count), "a free span is unpublished");
    if (kind == MTP_SPAN_VACANT) {
        REQUIRE(vacant == span->size, "a vacant span has no memory behind it");
        REQUIRE((span->base | span->size) % arena->settings.granule == 0,
                "a vacant span is whole granules");
        REQUIRE(span->status.is_listed == mtp_span_is_whole_chunk(span),
                "an empty range is listed");
    } else {
        REQUIRE(!vacant, "other free spans have memory behind all of them");
    }
    if (kind == MTP_SPAN_HOLE || kind == MTP_SPAN_VACANT) {
        REQUIRE(mtp_span_kind(span->next) != kind, "free neighbours are merged");
        REQUIRE(span->key == span->size &&
                    is_in_index(kind == MTP_SPAN_HOLE ? &arena->holes : &arena->vacant, span),
                "a free span is filed under its size");
    }
    if (kind == MTP_SPAN_HOLE)
        REQUIRE(span->status.is_listed == mtp_hole_is_returnable(arena, span),
                "a returnable hole is listed");
    if (kind == MTP_SPAN_SPENT)
        REQUIRE(mtp_span_is_whole_chunk(span) && span->status.is_listed,
                "a spent span is a whole chunk, and listed");
    return mtp_span_is_claimed(span) ? check_claim(arena, span) : NULL;
}

static const char *check_segment(const struct mtp_arena *arena, const struct mtp_span *segment,
                                 struct tally *tally)
{
    uintptr_t address = segment->base;
    REQUIRE(mtp_span_kind(segment) == MTP_SPAN_SEGMENT && segment->size, "a segment is not empty");
    for (const struct mtp_span *span = segment->next; span != segment; span = span->next) {
        unsigned kind = mtp_span_kind(span);
        REQUIRE(span->base == address && span->size, "spans tile their segment");
        REQUIRE(span->prev->next == span && span->next->prev == span,
                "neighbours point at each other");
        REQUIRE((span->base | span->size) % arena->settings.alignment == 0, "spans are aligned");
        REQUIRE(span->chunk == segment->chunk, "a span knows its chunk");
        REQUIRE(mtp_arena_has(arena, span), "a span knows its arena");
        address += span->size;
        tally->spans[kind]++;
        tally->bytes[kind] += span->size;
        tally->listed_unclaimed += span->status.is_listed && !mtp_span_is_claimed(span);
        const char *broken = kind == MTP_SPAN_TAKEN ? NULL : check_free_span(arena, span);
        REQUIRE(!broken, broken);
    }
    REQUIRE(address == mtp_span_end(segment), "spans tile their segment");
    const struct mtp_span *upper = mtp_segment_around(arena, address);
    REQUIRE(!upper || upper->chunk != segment->chunk, "a cut within one arena has healed");
    tally->total_bytes += segment->size;
    return NULL;
}

static size_t spans_in_index(const struct mtp_index *index)
{
    size_t count = 0;
    for (const struct mtp_span *span = mtp_index_from(index, 0, 0); span;
         span = mtp_index_next(index, span))
        count++;
    return count;
}

static size_t spans_in_list(const struct mtp_span_list *list)
{
    size_t count = 0;
    for (const struct mtp_span *span = list->oldest; span; span = span->newer)
        count +=
            span->status.is_listed && (span->newer ? span->newer->older : list->newest) == span;
    return count;
}

static const char *check_arena(const struct mtp_arena *arena)
{
    struct tally tally = {0};
    for (const struct mtp_span *segment = mtp_treap_from(arena->segments, 0, 0); segment;
         segment = mtp_treap_from(arena->segments, 0, segment->base + 1)) {
        const char *broken = check_segment(arena, segment, &tally);
        REQUIRE(!broken, broken);
    }
    REQUIRE(spans_in_index(&arena->holes) == tally.spans[MTP_SPAN_HOLE] &&
                spans_in_index(&arena->vacant) == tally.spans[MTP_SPAN_VACANT],
            "the indexes hold nothing else");
    REQUIRE(tally.listed_unclaimed ==
                spans_in_list(&arena->returnable) + spans_in_list(&arena->spent),
            "the lists hold the listed spans");
    const size_t *bytes = tally.bytes;
    REQUIRE(arena->hole_count == tally.spans[MTP_SPAN_HOLE] &&
                arena->total_bytes == tally.total_bytes &&
                arena->taken_bytes == bytes[MTP_SPAN_TAKEN] &&
                arena->vacant_bytes == bytes[MTP_SPAN_VACANT] &&
                arena->claimed_bytes ==
                    bytes[MTP_SPAN_CLAIMED] + bytes[MTP_SPAN_PARKED] + bytes[MTP_SPAN_SPENT],
            "the counts are right");
    for (const struct mtp_span *spare = arena->spares; spare; spare = spare->next_spare)
        REQUIRE(mtp_span_kind(spare) == MTP_SPAN_SPARE && spare->origin == arena->number,
                "spares are the arena's own, and not in use");
    for (const struct mtp_span *stray = arena->strays; stray; stray = stray->next_spare)
        REQUIRE(mtp_span_kind(stray) == MTP_SPAN_SPARE && stray->origin != arena->number,
                "strays are spares of another arena");
    return NULL;
}

const char *mtp_heap_check(struct mtp_heap *heap)
{
    MTP_FOR_EACH_ARENA (arena, heap) {
        mtp_hold_irrevocably(arena);
        const char *broken = check_arena(arena);
        mtp_end_irrevocable_hold(arena);
        REQUIRE(!broken, broken);
    }
    return NULL;
}
