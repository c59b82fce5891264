/* Taking unused chunks and granules out of the heap, so that the pool can release them.
 *
 * A search never holds an arena for long. One operation lists a few candidate extents, and a
 * separate operation then takes the unused part of each, provided that it is still there. */
#include "heap/arenas.h"

enum {
    EXTENTS_PER_BATCH = 4 /* small, because a batch is on the stack, which may be a fiber's */
};

struct search {
    struct mtp_heap *heap;
    struct mtp_arena *arena;
    enum mtp_unused_choice choice;
    struct mtp_owner *owner;
    struct mtp_unused *unused;
};

/* The position of a listing between operations: a slot number, or a key and address in an index. */
struct cursor {
    size_t slot;
    size_t key;
    uintptr_t start;
};

/* ---- Listing candidates. Each function returns the next extent, or NULL. ---- */

typedef struct mtp_extent *lister(const struct search *search, struct mtp_space *space,
                                  struct cursor *cursor);

/* Lists the extents that are marked in the space's `returnable` bitmap. */
static struct mtp_extent *next_marked(struct mtp_space *space, struct cursor *cursor)
{
    while (cursor->slot < space->slots_used) {
        uint64_t marks = space->returnable[cursor->slot / 64] >> cursor->slot % 64;
        if (marks) {
            cursor->slot += lowest_bit(marks);
            return &space->slots[cursor->slot++];
        }
        cursor->slot = align_down(cursor->slot, 64) + 64;
    }
    return NULL;
}

/* Lists chunks that are entirely decommitted and, if the choice allows, freed direct chunks. */
static struct mtp_extent *next_empty_chunk(const struct search *search, struct mtp_space *space,
                                           struct cursor *cursor)
{
    if (!space->extents[MTP_DECOMMITTED_EXTENT] && !space->extents[MTP_FREED_DIRECT])
        return NULL;
    struct mtp_extent *extent;
    do
        extent = next_marked(space, cursor);
    while (mtp_extent_is(extent, MTP_HOLE) ||
           (mtp_extent_is(extent, MTP_FREED_DIRECT) && search->choice < MTP_UNUSED_DIRECT));
    return extent;
}

/* Lists the pending extents of the search's owner. */
static struct mtp_extent *next_pending(const struct search *search, struct mtp_space *space,
                                       struct cursor *cursor)
{
    while (mtp_space_pending_list(space, search->owner)->list && cursor->slot < space->slots_used) {
        struct mtp_extent *extent = &space->slots[cursor->slot++];
        if (mtp_extent_data_is_pending(&extent->data) && extent->data.owner == search->owner)
            return extent;
    }
    return NULL;
}

/* Lists the marked holes. Without virtual memory those are whole chunks, and decay takes one only
 * the second time that it finds it free. The hole's `epoch` records the first time. */
static struct mtp_extent *next_marked_hole(const struct search *search, struct mtp_space *space,
                                           struct cursor *cursor)
{
    for (struct mtp_extent *extent; (extent = next_marked(space, cursor));) {
        if (!mtp_extent_is(extent, MTP_HOLE))
            continue;
        if (space->settings.granule || search->choice == MTP_UNUSED_ANY ||
            extent->data.status.epoch)
            return extent;
        if (search->unused->marks)
            mtp_space_set_epoch(space, extent, 1);
    }
    return NULL;
}

/* Lists the holes that are large enough to be sure of containing a whole granule. */
static struct mtp_extent *next_large_hole(const struct search *search, struct mtp_space *space,
                                          struct cursor *cursor)
{
    size_t least = max_size(space->settings.large_hole_size, search->unused->shortest);
    struct mtp_extent *hole =
        mtp_index_from(&space->holes, max_size(cursor->key, least), cursor->start);
    if (hole)
        *cursor = (struct cursor){.key = hole->key, .start = mtp_extent_start(hole) + 1};
    return hole;
}

/* ---- Taking ---- */

static size_t bytes_still_wanted(const struct search *search)
{
    return subtract_or_zero(search->unused->wanted, search->unused->found);
}

/* A decommitted span is added to `backed_bytes` here, because removing or restoring it subtracts
 * its size again. */
static void add_to_result(const struct search *search, struct mtp_span *span,
                          struct mtp_link **list)
{
    mtp_list_push(list, &span->link);
    add_relaxed(&search->heap->bytes_in_flight, span->size);
    if (load_relaxed(&span->lacks_memory))
        add_relaxed(&search->heap->backed_bytes, span->size);
    else
        search->unused->found += span->size;
}

/* Takes an extent that was seen to be a whole chunk. It is put back if it no longer is, or if
 * another thread may be reading the chunk's bitmaps. */
static void take_chunk(const struct search *search, const struct mtp_extent_data *data)
{
    struct mtp_heap *heap = search->heap;
    struct mtp_span *span =
        mtp_heap_take_seen(heap, search->arena, data, mtp_extent_data_range(data));
    if (!span)
        return;
    bool is_decommitted = data->status.kind == MTP_DECOMMITTED_EXTENT;
    /* Since the extent was seen, its chunk's descriptor may have been reused for a larger chunk at
     * the same address. */
    bool is_whole = span->size == mtp_range_size(span->chunk->usable);
    if (is_whole && !(is_decommitted && atomic_load(&heap->range_readers)))
        add_to_result(search, span, &search->unused->chunks);
    else if (is_decommitted)
        mtp_heap_put_decommitted(heap, span);
    else
        mtp_heap_put(heap, span, span->owner);
}

/* Takes as much of `run` as is still wanted. Blocks are placed at the bottom of a hole, so the top
 * is the part least likely to be needed again. */
static void take_top_of(const struct search *search, const struct mtp_extent_data *data,
                        struct mtp_range run)
{
    if (mtp_range_size(run) > bytes_still_wanted(search))
        run.start =
            align_down(run.end - bytes_still_wanted(search), search->heap->settings.granule);
    struct mtp_span *span =
        mtp_range_size(run) ? mtp_heap_take_seen(search->heap, search->arena, data, run) : NULL;
    if (span)
        add_to_result(search, span, &search->unused->spans);
}

/* Takes the cold granules in `rest`, and marks the warm ones as cold if the search marks. A granule
 * is warm if it has been handed out since decay last saw it free. Another thread may have taken the
 * addresses by now, which is harmless because these bits only guide decay. */
static void take_stale_pages(const struct search *search, const struct mtp_extent_data *data,
                             struct mtp_range rest)
{
    size_t granule = search->heap->settings.granule;
    while (mtp_range_size(rest) && bytes_still_wanted(search)) {
        struct mtp_range run;
        if (!mtp_chunk_find_run(data->chunk, MTP_COLD, rest, &run))
            run.start = rest.end;
        run = (struct mtp_range){align_down(run.start, granule), align_up(run.end, granule)};
        if (search->unused->marks)
            mtp_chunk_cool(data->chunk, (struct mtp_range){rest.start, run.start});
        take_top_of(search, data, run);
        rest.start = run.end;
    }
}

/* Takes as much of a listed extent as the search's choice allows. */
static void take_unused_part(const struct search *search, const struct mtp_extent_data *data)
{
    size_t granule = search->heap->settings.granule;
    if (data->status.kind == MTP_DECOMMITTED_EXTENT || data->status.kind == MTP_FREED_DIRECT) {
        take_chunk(search, data);
        return;
    }
    if (data->status.chunk_use != MTP_CHUNK_SHARED || !bytes_still_wanted(search))
        return;
    if (!granule) {
        if (mtp_extent_data_is_whole_chunk(data))
            take_chunk(search, data);
        return;
    }
    const struct mtp_range granules = {align_up(data->edge[MTP_LOW], granule),
                                       align_down(data->edge[MTP_HIGH], granule)};
    if (mtp_extent_data_size(data) < search->unused->shortest)
        return;
    if (search->choice == MTP_UNUSED_STALE)
        take_stale_pages(search, data, granules);
    else
        take_top_of(search, data, granules);
}

/* Lists candidates in batches, and takes from each until enough has been found. Empty chunks are
 * always all taken. */
static void take_each(const struct search *search, lister *next)
{
    struct mtp_extent_data extents[EXTENTS_PER_BATCH];
    struct cursor cursor = {0};
    for (size_t count = EXTENTS_PER_BATCH;
         count == EXTENTS_PER_BATCH && (next == next_empty_chunk || bytes_still_wanted(search));) {
        const struct cursor from = cursor;
        struct mtp_hold hold;
        do {
            hold = mtp_hold(search->arena, MTP_ALWAYS_STEAL);
            cursor = from;
            count = 0;
            for (struct mtp_extent *extent;
                 count < EXTENTS_PER_BATCH && (extent = next(search, hold.space, &cursor));)
                extents[count++] = extent->data;
        } while (!mtp_end_hold(search->arena, hold));
        for (size_t i = 0; i < count; i++)
            take_unused_part(search, &extents[i]);
    }
}

/* Adds one arena's unused memory to `unused`. The pending extents of `owner`, which may be NULL,
 * count as unused too. */
static void search_arena(struct mtp_heap *heap, struct mtp_arena *arena,
                         enum mtp_unused_choice choice, struct mtp_owner *owner,
                         struct mtp_unused *unused)
{
    MTP_ASSERT(!owner || choice == MTP_UNUSED_ANY);
    const struct search search = {heap, arena, choice, owner, unused};
    take_each(&search, next_empty_chunk);
    if (choice < MTP_UNUSED_STALE)
        return;
    if (mtp_arena_may_have_pending(arena, owner))
        take_each(&search, next_pending);

    /* Decay reads the bitmaps of a hole's chunk without owning any of its addresses, so the chunk
     * must not be released meanwhile. A virtual chunk is taken for release only as one decommitted
     * extent. For a chunk with a listed hole that happens after this increment, so take_chunk()
     * sees the count. */
    bool reads_ranges = choice == MTP_UNUSED_STALE;
    atomic_fetch_add(&heap->range_readers, reads_ranges);
    take_each(&search, next_marked_hole);
    if (heap->settings.granule && heap->settings.large_hole_size != SIZE_MAX)
        take_each(&search, next_large_hole);
    atomic_fetch_sub(&heap->range_readers, reads_ranges);
}

/* ---- The whole heap ---- */

/* Gives back all or one end of a span in `unused`. Returns false if there is no metadata to split
 * the span. */
static bool give_back_part(struct mtp_heap *heap, struct mtp_span *span, struct mtp_range part,
                           struct mtp_unused *unused)
{
    size_t size = mtp_range_size(part);
    if (!size)
        return true;
    struct mtp_owner *owner = span->owner ? unused->owner : NULL;
    if (!(span = mtp_heap_split_off(heap, span, part)))
        return false;
    mtp_heap_put(heap, span, owner);
    sub_relaxed(&heap->bytes_in_flight, size);
    unused->found -= size;
    return true;
}

/* The back end releases a piece only as a whole, so this gives back any end of the span whose piece
 * extends beyond it. Returns false if it gave back the entire span. */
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
        search_arena(heap, arena, choice, owner, unused);
        /* Shrinking renumbers the slots, so another thread's search may miss an extent. Count it as
         * a change, which makes that thread search again before it fails. */
        if (choice >= MTP_UNUSED_STALE && mtp_arena_shrink(arena))
            mtp_changes_note_move(&heap->store->changes);
    }

    /* Trim the spans only after the search, which would otherwise find their ends again. */
    struct mtp_link *spans = unused->spans;
    unused->spans = NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&spans));)
        if (keep_whole_pieces(heap, container_of(link, struct mtp_span, link), unused))
            mtp_list_push(&unused->spans, link);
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
    /* Without an owner this also takes quarantined extents, which helps the drain. */
    struct mtp_unused unused = {.owner = owner, .shortest = shortest, .wanted = SIZE_MAX};
    mtp_heap_take_unused(heap, MTP_UNUSED_ANY, &unused);
    /* Only empty and freed direct chunks are taken whole, so none of these was pending. */
    MTP_ASSERT(heap->settings.granule);
    restore(&unused.chunks);
    for (struct mtp_link *link = unused.spans; link && !owner; link = link->next)
        container_of(link, struct mtp_span, link)->owner = NULL;
    return unused.spans;
}

void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part)
{
    give_back_part(mtp_heap_of(span), span, part, &(struct mtp_unused){.owner = span->owner});
}
