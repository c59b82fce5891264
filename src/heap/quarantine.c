/* Keeping the free memory in a drain's window from being reused: see "Quarantine" in heap.h. */
#include "heap/arenas.h"
#include "heap/pending.h"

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
            mtp_extent_change_owner(arena, hold.space, extent, &heap->quarantined);
    } while (!mtp_end_hold(arena, hold));
    return is_there;
}

void mtp_heap_set_window(struct mtp_heap *heap, struct mtp_range window)
{
    store_relaxed(&heap->window_start, window.start);
    add_relaxed(&heap->window_number, 1);
    atomic_exchange(&heap->window_size, mtp_range_size(window)); /* pairs with the update below */
}

/* This is a read-modify-write because a load could be reordered before the caller's push to a
 * stack. If it precedes the exchange that closes the window, the closing thread sees that push. */
bool mtp_heap_window_has_closed(struct mtp_heap *heap)
{
    return !atomic_fetch_add(&heap->window_size, 0);
}

void mtp_heap_end_quarantine(struct mtp_heap *heap)
{
    mtp_heap_finish_epoch(heap, &heap->quarantined, mtp_owner_close_epoch(&heap->quarantined));
}
