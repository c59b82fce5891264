/* Taking unused chunks and pages out of the heap, for the pool to give back. */
#include "heap/arenas.h"

static void take_from(struct mtp_heap *heap, struct mtp_arena *arena,
                      struct mtp_finding_unused finding, struct mtp_unused *unused)
{
    for (;; finding.from = finding.next) {
        finding.wanted = subtract_or_zero(unused->wanted, unused->found);
        if (mtp_arena_run(heap, arena, mtp_arena_find_unused, &finding) != MTP_UNFINISHED)
            return;
        if (!finding.span)
            continue;
        mtp_list_push(finding.is_chunk ? &unused->chunks : &unused->spans, &finding.span->link);
        unused->found += finding.is_vacant ? 0 : finding.span->size;
        add_relaxed(&heap->bytes_in_transit, finding.span->size);
    }
}

void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          struct mtp_unused *unused)
{
    struct mtp_finding_unused finding = {.choice = choice, .search = 1};
    if (choice >= MTP_UNUSED_STALE) {
        finding.search = add_relaxed(&heap->searches, 2) | 1;
        mtp_descriptors_sweep(&heap->descriptors);
    }
    MTP_FOR_EACH_ARENA (arena, heap)
        take_from(heap, arena, finding, unused);
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->chunks);
    if (!link)
        return NULL;
    struct mtp_span *span = container_of(link, struct mtp_span, link);
    struct mtp_chunk *chunk = span->chunk;
    mtp_arena_run_for(heap, span, mtp_arena_remove, span);
    sub_relaxed(&heap->bytes_in_transit, mtp_range_size(chunk->usable));
    return chunk;
}

static void restore(struct mtp_heap *heap, struct mtp_link **spans)
{
    for (struct mtp_link *link; (link = mtp_list_pop(spans));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        struct mtp_range range = mtp_span_range(span);
        bool is_vacant = mtp_chunk_bytes_in(span->chunk, MTP_VACANT,
                                            (struct mtp_range){range.start, range.start + 1});
        mtp_heap_give_part(
            heap, (struct mtp_giving){.span = span, .part = range, .is_vacant = is_vacant});
        sub_relaxed(&heap->bytes_in_transit, mtp_range_size(range));
    }
}

void mtp_heap_restore_unused(struct mtp_heap *heap, struct mtp_unused *unused)
{
    restore(heap, &unused->spans);
    restore(heap, &unused->chunks);
}
