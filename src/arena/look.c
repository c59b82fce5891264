/* Operations that change nothing. */
#include "arena/search.h"

enum {
    STEPS_AN_OPERATION = 128
};

MTP_REVOCABLE enum mtp_result mtp_arena_count(struct mtp_arena *arena, void *arguments)
{
    struct mtp_heap_figures *figures = arguments;
    figures->taken = arena->taken_bytes;
    figures->claimed = arena->claimed_bytes;
    figures->free =
        arena->total_bytes - arena->taken_bytes - arena->claimed_bytes - arena->vacant_bytes;
    figures->holes = arena->hole_count;
    figures->smallest_hole = arena->hole_count ? mtp_index_from(&arena->holes, 0, 0)->size : 0;
    figures->largest_hole = arena->hole_count ? mtp_index_largest(&arena->holes)->size : 0;
    return MTP_DONE;
}

/* The heap changes between steps. If the anchor is gone, the walk catches up from the start of the
 * segment, which takes steps that copy nothing. */
MTP_REVOCABLE enum mtp_result mtp_arena_walk(struct mtp_arena *arena, void *arguments)
{
    struct mtp_walking *walking = arguments;
    uintptr_t address = walking->from.address;
    struct mtp_span *segment = mtp_segment_from(arena, address);
    struct mtp_span *span = walking->from.anchor;
    walking->count = 0;
    if (!segment)
        return MTP_DONE;
    if (!span || !mtp_arena_has(arena, span) || span->base < segment->base || span->base > address)
        span = segment->next;

    for (unsigned steps = 0;
         span != segment && steps < STEPS_AN_OPERATION && walking->count < MTP_COPIES_A_STEP;
         steps++, span = span->next) {
        walking->next.anchor = span;
        if (mtp_span_end(span) <= address)
            continue;
        struct mtp_span_copy *copy = &walking->copies[walking->count++];
        copy->span = span;
        copy->range = (struct mtp_range){max_size(span->base, address), mtp_span_end(span)};
        copy->chunk =
            (struct mtp_range){segment->chunk->base, segment->chunk->base + segment->chunk->size};
        copy->has_memory = mtp_chunk_is_committed_at(span->chunk, span->base);
        copy->claimant = mtp_span_is_claimed(span) ? span->claimant : NULL;
        copy->kind = mtp_span_kind(span);
        copy->chunk_use = segment->chunk->use;
        copy->chunk_birth = segment->chunk->birth;
        address = copy->range.end;
    }
    walking->next.address = address;
    return MTP_UNFINISHED;
}

MTP_REVOCABLE enum mtp_result mtp_arena_measure_neighbours(struct mtp_arena *arena, void *arguments)
{
    struct mtp_measuring_neighbours *measuring = arguments;
    const struct mtp_shape shape = {.claimant = measuring->claimant};
    if (!mtp_arena_has(arena, measuring->span))
        return MTP_ELSEWHERE;
    measuring->before = measuring->after = 0;
    for (struct mtp_span *span = measuring->span->prev; mtp_span_serves(span, &shape);
         span = span->prev)
        measuring->before += span->size;
    for (struct mtp_span *span = measuring->span->next; mtp_span_serves(span, &shape);
         span = span->next)
        measuring->after += span->size;
    return MTP_DONE;
}
