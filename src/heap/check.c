/* The heap's invariants, written as a test of each. */
#include "heap/give.h"

#define REQUIRE(condition, invariant)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return invariant;                                                                      \
    } while (0)

/* What the walk by addresses finds, for the indexes and lists to be compared with. */
struct tally {
    size_t spans[MTP_SPAN_VACANT + 1];
    size_t taken_bytes;
    size_t listed;
};

static const char *check_free_span(const struct mtp_heap *heap, const struct mtp_span *span)
{
    const struct mtp_chunk *chunk = mtp_span_chunk(span);
    size_t vacant = mtp_chunk_bytes_in(chunk, MTP_VACANT, mtp_span_range(span));
    bool is_whole_chunk = span->size == mtp_range_size(chunk->usable);
    REQUIRE(!load_relaxed(&span->count), "a free span is unpublished");
    REQUIRE(!span->claimant == !mtp_span_is_claimed(span), "only a claimed span has a claimant");
    if (span->kind == MTP_SPAN_VACANT) {
        REQUIRE(vacant == span->size, "a vacant span has no memory behind it");
        REQUIRE((span->base | span->size) % heap->granule == 0, "a vacant span is whole granules");
        REQUIRE(span->is_listed == is_whole_chunk, "an empty range is listed");
    } else {
        REQUIRE(!vacant, "other free spans have memory behind all of them");
    }
    if (span->kind == MTP_SPAN_HOLE || span->kind == MTP_SPAN_VACANT)
        REQUIRE(!span->next || span->next->kind != span->kind, "free neighbours are merged");
    if (span->kind == MTP_SPAN_HOLE && (heap->granule || is_whole_chunk))
        REQUIRE(span->is_listed == mtp_hole_is_listed(heap, span), "a returnable hole is listed");
    if (span->kind == MTP_SPAN_SPENT)
        REQUIRE(is_whole_chunk && span->is_listed, "a spent span is a whole chunk, and listed");
    return NULL;
}

static const char *check_segment(const struct mtp_arena *arena, const struct mtp_segment *segment,
                                 struct tally *tally)
{
    uintptr_t address = segment->range.start;
    const struct mtp_span *prev = NULL;
    REQUIRE(*segment->listed_at == segment, "a segment knows its place in the list");
    for (const struct mtp_span *span = segment->first; span; prev = span, span = span->next) {
        REQUIRE(span->base == address && span->size, "spans tile their segment");
        REQUIRE(span->prev == prev, "neighbours point at each other");
        REQUIRE((span->base | span->size) % arena->heap->alignment == 0, "spans are aligned");
        REQUIRE(mtp_span_chunk(span) == segment->chunk, "a span knows its chunk");
        REQUIRE(load_relaxed(&span->arena) == arena->number, "a span knows its arena");
        address += span->size;
        tally->spans[span->kind]++;
        tally->listed += span->is_listed;
        tally->taken_bytes += span->kind == MTP_SPAN_TAKEN ? span->size : 0;
        const char *broken =
            span->kind == MTP_SPAN_TAKEN ? NULL : check_free_span(arena->heap, span);
        REQUIRE(!broken, broken);
    }
    REQUIRE(address == segment->range.end, "spans tile their segment");
    return NULL;
}

/* Takes the index's spans off the tally. */
static const char *check_index(const struct mtp_index *index, enum mtp_span_kind kind,
                               const struct mtp_claims *claims, struct tally *tally)
{
    size_t count = 0;
    size_t bytes = 0;
    for (const struct mtp_span *prev = NULL, *span = mtp_index_best_fit(index, 0); span;
         prev = span, span = mtp_index_next(index, span)) {
        REQUIRE(span->kind == kind && tally->spans[kind]--, "an index holds spans of its kind");
        REQUIRE(!prev || mtp_index_comes_after(span, prev), "an index is in order");
        REQUIRE(span->bin == mtp_index_bin(mtp_index_key(span)), "a span is in the bin of its key");
        REQUIRE(claims || mtp_index_key(span) == span->size, "a hole's key is its size");
        REQUIRE(kind != MTP_SPAN_CLAIMED ||
                    (span->claimant == claims->claimant &&
                     !mtp_epoch_precedes(span->epoch, claims->oldest_epoch)),
                "claims are their claimant's, and no older than it thinks");
        count++;
        bytes += span->size;
    }
    REQUIRE(count == index->count && bytes == index->bytes, "an index counts its spans");
    return NULL;
}

static size_t length_of(_Atomic(struct mtp_span *) *list)
{
    size_t length = 0;
    for (struct mtp_span *span; (span = load_relaxed(list)); list = &span->next_listed)
        length += span->is_listed && load_relaxed(&span->listed_at) == list;
    return length;
}

static const char *check_arena(struct mtp_arena *arena)
{
    struct tally tally = {0};
    const char *broken = NULL;
    for (struct mtp_segment *segment = arena->segments; segment && !broken; segment = segment->next)
        broken = check_segment(arena, segment, &tally);
    if (!broken)
        broken = check_index(&arena->holes, MTP_SPAN_HOLE, NULL, &tally);
    if (!broken)
        broken = check_index(&arena->vacant, MTP_SPAN_VACANT, NULL, &tally);
    for (struct mtp_link *link = arena->claims; link && !broken; link = link->next) {
        struct mtp_claims *claims = container_of(link, struct mtp_claims, link);
        broken = check_index(&claims->index, claims->claimant ? MTP_SPAN_CLAIMED : MTP_SPAN_PARKED,
                             claims, &tally);
    }
    REQUIRE(!broken, broken);
    REQUIRE(!(tally.spans[MTP_SPAN_HOLE] | tally.spans[MTP_SPAN_VACANT] |
              tally.spans[MTP_SPAN_CLAIMED] | tally.spans[MTP_SPAN_PARKED]),
            "every free span is filed");
    REQUIRE(tally.listed == length_of(&arena->returnable) + length_of(&arena->spent),
            "the lists hold the listed spans");
    REQUIRE(tally.taken_bytes == load_relaxed(&arena->taken_bytes), "taken bytes are counted");
    return NULL;
}

const char *mtp_heap_check(struct mtp_heap *heap)
{
    const char *broken = NULL;
    size_t number = 0;
    for (struct mtp_arena *arena; !broken && (arena = mtp_arena_next(heap, &number));) {
        if (mtp_arena_enter(arena, MTP_NEVER)) {
            broken = check_arena(arena);
            mtp_arena_unlock(arena);
        }
    }
    return broken;
}
