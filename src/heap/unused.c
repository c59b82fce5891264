/* Taking unused chunks and pages out of the heap, for the pool to give back. */
#include "heap/arenas.h"
#include "heap/returnable.h"

static bool give_back_part(struct mtp_heap *heap, struct mtp_span *span, struct mtp_range part,
                           struct mtp_unused *unused)
{
    size_t size = mtp_range_size(part);
    if (!size)
        return true;
    struct mtp_owner *owner = span->owner ? unused->owner : NULL;
    if (!(span = mtp_heap_part_from(heap, span, part)))
        return false;
    mtp_heap_put(heap, span, owner);
    sub_relaxed(&heap->bytes_in_flight, size);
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
    struct mtp_owner *owner =
        unused->owner || choice != MTP_UNUSED_ANY ? unused->owner : &heap->quarantined;
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    if (choice >= MTP_UNUSED_STALE)
        mtp_descriptors_sweep(&heap->descriptors);
    MTP_FOR_EACH_ARENA (arena, heap) {
        mtp_arena_take_returnable(heap, arena, choice, owner, unused);
        /* Another thread's search may have lost its place, and must know to start again. */
        if (choice >= MTP_UNUSED_STALE && mtp_arena_shrink(arena))
            mtp_changes_note_move(&heap->store->changes);
    }

    /* Only now, or the search would find those ends again. */
    struct mtp_link *spans = unused->spans;
    unused->spans = NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&spans));)
        if (keep_whole_pieces(heap, container_of(link, struct mtp_span, link), unused))
            mtp_list_push(&unused->spans, link);
}

void mtp_heap_remove(struct mtp_heap *heap, struct mtp_span *span)
{
    sub_relaxed(&heap->backed_bytes, span->size);
    mtp_heap_forget_span(heap, span);
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->chunks);
    if (!link)
        return NULL;
    struct mtp_span *span = container_of(link, struct mtp_span, link);
    struct mtp_chunk *chunk = span->chunk;
    mtp_heap_remove(heap, span);
    sub_relaxed(&heap->bytes_in_flight, mtp_range_size(chunk->usable));
    return chunk;
}

/* The leading addresses whose granules are all decommitted, or all committed. */
static struct mtp_range first_run(const struct mtp_span *span, bool *is_decommitted)
{
    struct mtp_range all = mtp_span_range(span);
    struct mtp_range decommitted;
    if (!mtp_chunk_find_run(span->chunk, MTP_DECOMMITTED, all, &decommitted))
        decommitted.start = all.end;
    *is_decommitted = decommitted.start == all.start;
    return *is_decommitted ? decommitted : (struct mtp_range){all.start, decommitted.start};
}

/* Without a descriptor to cut a run off, all of the rest passes for decommitted, which costs
 * nothing but the accuracy of the statistics. */
void mtp_heap_restore(struct mtp_heap *heap, struct mtp_span *span)
{
    for (struct mtp_span *run = NULL; run != span;) {
        bool is_decommitted;
        run = mtp_heap_part_from(heap, span, first_run(span, &is_decommitted));
        if (is_decommitted || !run)
            mtp_heap_give_decommitted(heap, run = run ? run : span);
        else
            mtp_heap_put(heap, run, NULL);
    }
}

void mtp_heap_restore_idle(struct mtp_span *span)
{
    struct mtp_heap *heap = mtp_heap_of(span);
    size_t size = span->size;
    mtp_heap_restore(heap, span);
    sub_relaxed(&heap->bytes_in_flight, size);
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

struct mtp_link *mtp_heap_take_idle(struct mtp_heap *heap, struct mtp_owner *owner, size_t shortest)
{
    /* Without an owner this takes what a drain quarantines too, which helps the drain. */
    struct mtp_unused unused = {.owner = owner, .shortest = shortest, .wanted = SIZE_MAX};
    mtp_heap_take_unused(heap, MTP_UNUSED_ANY, &unused);
    restore(&unused.chunks);
    for (struct mtp_link *link = unused.spans; link && !owner; link = link->next)
        container_of(link, struct mtp_span, link)->owner = NULL;
    return unused.spans;
}

void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part)
{
    give_back_part(mtp_heap_of(span), span, part, &(struct mtp_unused){.owner = span->owner});
}

bool mtp_heap_quarantine(struct mtp_heap *heap, const struct mtp_heap_entry *hole)
{
    struct mtp_arena *arena = mtp_arena_at(heap, hole->arena);
    struct mtp_hold hold;
    bool is_there;
    do {
        hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
        struct mtp_extent *extent = mtp_space_find(hold.space, MTP_HIGH, hole->range.end);
        if (!extent)
            extent = mtp_space_find(hold.space, MTP_LOW, hole->range.start);
        is_there =
            mtp_extent_is(extent, MTP_HOLE) && extent->data.status.chunk_use == MTP_CHUNK_SHARED;
        if (is_there)
            mtp_pass_extent_to(arena, hold.space, extent, &heap->quarantined);
    } while (!mtp_end_hold(arena, hold));
    return is_there;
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

void mtp_heap_end_quarantine(struct mtp_heap *heap)
{
    mtp_heap_finish_epoch(heap, &heap->quarantined, mtp_owner_close_epoch(&heap->quarantined));
}
