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

static bool give_back_part(struct mtp_heap *heap, struct mtp_span *span, struct mtp_range part,
                           struct mtp_unused *unused)
{
    size_t size = mtp_range_size(part);
    struct mtp_span *spare = NULL;
    if (size && size < span->size && !(spare = mtp_heap_create_spare(heap)))
        return false;
    if (size)
        mtp_heap_give_part(heap,
                           (struct mtp_giving){.span = span,
                                               .claimant = span->claimant ? unused->claimant : NULL,
                                               .part = part,
                                               .spare = spare});
    sub_relaxed(&heap->bytes_in_transit, size);
    unused->found -= size;
    return true;
}

/* Gives back the ends whose pieces reach outside the span. False if that leaves nothing. */
static bool keep_whole_pieces(struct mtp_heap *heap, struct mtp_span *span,
                              struct mtp_unused *unused)
{
    struct mtp_range all = mtp_span_range(span);
    struct mtp_range first = mtp_chunk_piece_at(span->chunk, all.start);
    struct mtp_range last = mtp_chunk_piece_at(span->chunk, all.end - 1);
    struct mtp_range whole = {first.start < all.start ? first.end : all.start,
                              last.end > all.end ? last.start : all.end};
    if (mtp_range_size(whole) &&
        give_back_part(heap, span, (struct mtp_range){whole.end, all.end}, unused) &&
        give_back_part(heap, span, (struct mtp_range){all.start, whole.start}, unused))
        return true;
    give_back_part(heap, span, mtp_span_range(span), unused);
    return false;
}

void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          struct mtp_unused *unused)
{
    struct mtp_finding_unused finding = {
        .choice = choice,
        .shortest = unused->shortest,
        .search = 1,
        .withheld = unused->claimant,
    };
    if (!unused->claimant && choice == MTP_UNUSED_ANY)
        finding.withheld = &heap->withheld;
    if (choice >= MTP_UNUSED_STALE) {
        finding.search = add_relaxed(&heap->searches, 2) | 1;
        mtp_descriptors_sweep(&heap->descriptors);
    }
    MTP_FOR_EACH_ARENA (arena, heap)
        take_from(heap, arena, finding, unused);

    /* Only now, or the search would find those ends again. */
    struct mtp_link *spans = unused->spans;
    unused->spans = NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&spans));)
        if (keep_whole_pieces(heap, container_of(link, struct mtp_span, link), unused))
            mtp_list_push(&unused->spans, link);
}

void mtp_heap_remove(struct mtp_heap *heap, struct mtp_span *span)
{
    mtp_arena_run_for(heap, span, mtp_arena_remove, span);
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->chunks);
    if (!link)
        return NULL;
    struct mtp_span *span = container_of(link, struct mtp_span, link);
    struct mtp_chunk *chunk = span->chunk;
    mtp_heap_remove(heap, span);
    sub_relaxed(&heap->bytes_in_transit, mtp_range_size(chunk->usable));
    return chunk;
}

/* The leading addresses whose granules are all vacant, or all committed. */
static struct mtp_range first_run(const struct mtp_span *span, bool *is_vacant)
{
    struct mtp_range all = mtp_span_range(span);
    struct mtp_range vacant;
    if (!mtp_chunk_find_run(span->chunk, MTP_VACANT, all, &vacant))
        vacant.start = all.end;
    *is_vacant = vacant.start == all.start;
    return *is_vacant ? vacant : (struct mtp_range){all.start, vacant.start};
}

/* Without a descriptor to cut a run off, all of the rest passes for vacant, which costs nothing but
 * the accuracy of the figures. */
void mtp_heap_restore(struct mtp_heap *heap, struct mtp_span *span)
{
    for (bool is_last = false; !is_last;) {
        struct mtp_giving giving = {.span = span};
        giving.part = first_run(span, &giving.is_vacant);
        if (mtp_range_size(giving.part) < span->size &&
            !(giving.spare = mtp_heap_create_spare(heap)))
            giving =
                (struct mtp_giving){.span = span, .part = mtp_span_range(span), .is_vacant = true};
        is_last = !giving.spare;
        mtp_heap_give_part(heap, giving);
    }
}

void mtp_heap_restore_idle(struct mtp_span *span)
{
    struct mtp_heap *heap = mtp_heap_of(span);
    size_t size = span->size;
    mtp_heap_restore(heap, span);
    sub_relaxed(&heap->bytes_in_transit, size);
}

static void restore(struct mtp_link **spans)
{
    for (struct mtp_link *link; (link = mtp_list_pop(spans));)
        mtp_heap_restore_idle(container_of(link, struct mtp_span, link));
}

void mtp_heap_restore_unused(struct mtp_unused *unused)
{
    restore(&unused->spans);
    restore(&unused->chunks);
}

struct mtp_link *mtp_heap_take_idle(struct mtp_heap *heap, struct mtp_claimant *claimant,
                                    size_t shortest)
{
    /* Without a claimant this takes what a drain withholds too, which helps the drain. */
    struct mtp_unused unused = {.claimant = claimant, .shortest = shortest, .wanted = SIZE_MAX};
    mtp_heap_take_unused(heap, MTP_UNUSED_ANY, &unused);
    restore(&unused.chunks);
    for (struct mtp_link *link = unused.spans; link && !claimant; link = link->next)
        container_of(link, struct mtp_span, link)->claimant = NULL;
    return unused.spans;
}

void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part)
{
    give_back_part(mtp_heap_of(span), span, part, &(struct mtp_unused){.claimant = span->claimant});
}

bool mtp_heap_withhold(struct mtp_heap *heap, const struct mtp_span_copy *hole)
{
    struct mtp_withholding withholding = {hole->span, hole->range, &heap->withheld};
    unsigned arena = mtp_span_peek(hole->span).arena; /* none, if it is a spare by now */
    return arena && mtp_arena_run(heap, mtp_arena_at(heap, arena - 1), mtp_arena_withhold,
                                  &withholding) == MTP_DONE;
}

void mtp_heap_set_window(struct mtp_heap *heap, struct mtp_range window)
{
    store_relaxed(&heap->window_start, window.start);
    add_relaxed(&heap->window_number, 1);
    atomic_exchange(&heap->window_size, mtp_range_size(window)); /* pairs with the update below */
}

/* An update, since a load could pass the caller's push to a stack. */
bool mtp_heap_window_has_closed(struct mtp_heap *heap)
{
    return !atomic_fetch_add(&heap->window_size, 0);
}

void mtp_heap_stop_withholding(struct mtp_heap *heap)
{
    mtp_heap_finish_epoch(heap, &heap->withheld, mtp_claimant_close_epoch(&heap->withheld));
}
