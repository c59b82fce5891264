/* Taking unused chunks and pages out of the heap, for the pool to give back. */
#include "heap/holes.h"
#include "heap/segment.h"

static void count_found(struct mtp_unused *unused, size_t bytes)
{
    unused->wanted = subtract_or_zero(unused->wanted, bytes);
}

static bool wants_whole(struct mtp_segment *segment, enum mtp_unused_choice choice,
                        const struct mtp_unused *unused)
{
    struct mtp_span *span = segment->first;
    struct mtp_chunk *chunk = segment->chunk;
    if (span->kind == MTP_SPAN_SPENT)
        return true;
    if (choice == MTP_UNUSED_SPENT || span->kind != MTP_SPAN_HOLE || span->next ||
        chunk->use == MTP_CHUNK_KEPT || !mtp_segment_is_whole_chunk(segment) || !unused->wanted)
        return false;

    if (mtp_chunk_is_virtual(chunk)) {
        size_t committed = load_relaxed(&chunk->committed_bytes);
        return choice == MTP_UNUSED_ANY
                   ? committed <= unused->wanted
                   : committed == mtp_chunk_bytes_in(chunk, MTP_STALE, segment->range);
    }
    bool was_stale = span->stale;
    span->stale |= choice == MTP_UNUSED_STALE;
    return choice == MTP_UNUSED_ANY || was_stale;
}

/* Returns the last span that the hole has become. */
static struct mtp_span *take_pages(struct mtp_arena *arena, struct mtp_span *hole,
                                   enum mtp_unused_choice choice, struct mtp_unused *unused)
{
    struct mtp_chunk *chunk = mtp_span_chunk(hole);
    size_t granule = mtp_arena_granule(arena, chunk);
    uintptr_t end = mtp_span_end(hole);
    struct mtp_range inside = {align_up(hole->base, granule), align_down(end, granule)};
    enum mtp_granule_state state = choice == MTP_UNUSED_STALE ? MTP_STALE : MTP_COMMITTED;

    struct mtp_range run;
    for (struct mtp_range rest = inside;
         unused->wanted && mtp_chunk_find_run(chunk, state, rest, &run) && mtp_arena_stock(arena);
         rest.start = run.end) {
        run = (struct mtp_range){align_down(run.start, granule), align_up(run.end, granule)};
        /* Best fit fills holes from below, so the top of a run is the least missed. */
        if (mtp_range_size(run) > unused->wanted)
            run.start = align_down(run.end - unused->wanted, granule);
        struct mtp_span *span = mtp_span_carve(arena, hole, run, NULL);
        mtp_list_push(&unused->spans, &span->link);
        count_found(unused, span->size);
        hole = run.end < end ? span->next : span;
    }
    if (choice == MTP_UNUSED_STALE && mtp_range_size(inside))
        mtp_chunk_cool(chunk, inside);
    return hole;
}

static void take_from(struct mtp_arena *arena, enum mtp_unused_choice choice,
                      struct mtp_unused *unused)
{
    for (struct mtp_link **link = &arena->segments; *link;) {
        struct mtp_segment *segment = mtp_segment_of(*link);
        struct mtp_chunk *chunk = segment->chunk;
        if (wants_whole(segment, choice, unused)) {
            mtp_span_unfile(arena, segment->first);
            count_found(unused, mtp_chunk_bytes_in(chunk, MTP_COMMITTED, segment->range));
            mtp_list_push(&unused->segments, mtp_list_pop(link));
            continue;
        }
        if (choice != MTP_UNUSED_SPENT && mtp_chunk_is_virtual(chunk) &&
            chunk->use == MTP_CHUNK_SHARED)
            for (struct mtp_span *span = segment->first; span; span = span->next)
                if (span->kind == MTP_SPAN_HOLE)
                    span = take_pages(arena, span, choice, unused);
        link = &(*link)->next;
    }
}

void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice, bool wait,
                          struct mtp_unused *unused)
{
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (mtp_arena_lock(arena, wait)) {
            take_from(arena, choice, unused);
            mtp_arena_unlock(arena);
        }
    }
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->segments);
    if (!link)
        return NULL;
    struct mtp_chunk *chunk = mtp_segment_of(link)->chunk;
    mtp_segment_destroy(heap, mtp_segment_of(link));
    return chunk;
}

void mtp_heap_restore_unused(struct mtp_heap *heap, struct mtp_unused *unused)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&unused->spans));)
        mtp_heap_give(heap, container_of(link, struct mtp_span, link), NULL);
    for (struct mtp_link *link; (link = mtp_list_pop(&unused->segments));) {
        struct mtp_arena *arena = mtp_arena_lock_any(heap);
        mtp_arena_adopt(arena, mtp_segment_of(link));
        mtp_arena_unlock(arena);
    }
}
