#include "supply/alias.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/in_flight.h"
#include "supply/state.h"

/* Consecutive aliases at the start of a span that has been taken out of the heap. */
struct run {
    struct mtp_link link;
    struct mtp_span *span;
    struct mtp_range mapped;
};

static struct mtp_aliases *aliases_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->aliases;
}

static bool may_have_more_aliases(mtpool *pool)
{
    return load_relaxed(&aliases_of(pool)->pieces) < MTP_MOST_ALIASES;
}

/* ---- Moving ---- */

/* A graph needs its blocks at the addresses that it captured, so a graph's memory never moves. */
static bool may_move_for(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    return pool->is_virtual && pool->store.backend.alias_piece && !pool->store.is_private &&
           !request->is_captured && !request->is_direct && !request->size_class &&
           pool->alignment <= pool->store.backend.granularity && may_have_more_aliases(pool);
}

/* Moves pieces from the start of the run's span to the start of `target`, and advances `target`
 * past them. Returns false if it moved none. */
static bool move_pieces(mtpool *pool, struct run *run, struct mtp_chunk *chunk,
                        struct mtp_range *target)
{
    const struct mtp_span *idle = run->span;
    while (run->mapped.end < mtp_span_end(idle) && may_have_more_aliases(pool)) {
        struct mtp_range piece = mtp_chunk_piece_at(idle->chunk, run->mapped.end);
        if (mtp_range_size(piece) > mtp_range_size(*target) ||
            !mtp_store_move_piece(&pool->store, idle->chunk, piece, chunk, target->start))
            break;
        add_relaxed(&aliases_of(pool)->pieces, 1);
        add_relaxed(&aliases_of(pool)->bytes, mtp_range_size(piece));
        target->start += mtp_range_size(piece);
        run->mapped.end = piece.end;
    }
    return mtp_range_size(run->mapped) > 0;
}

/* Moves what it can of the span `idle`, and returns the remainder to the heap. */
static void move_from(mtpool *pool, struct mtp_span *idle, struct mtp_span *to_commit,
                      struct mtp_range *target)
{
    struct run *run = mtp_range_size(*target) ? mtp_meta_alloc(&pool->meta, sizeof *run) : NULL;
    if (run)
        *run = (struct run){.span = idle, .mapped = {idle->base, idle->base}};
    if (!run || !move_pieces(pool, run, to_commit->chunk, target)) {
        mtp_heap_return_idle(idle, mtp_span_range(idle));
        if (run)
            mtp_meta_free(&pool->meta, run, sizeof *run);
        return;
    }
    /* If committing the rest of the block fails, these pieces must go back to the same stream. */
    if (idle->owner)
        to_commit->owner = idle->owner;
    mtp_heap_return_idle(idle, (struct mtp_range){run->mapped.end, mtp_span_end(idle)});
    store_relaxed(&idle->lacks_memory, true);
    mtp_mpsc_stack_push(&aliases_of(pool)->runs, &run->link);
}

void mtp_move_idle_pieces(const struct mtp_request *request, struct mtp_commit *commit)
{
    MTP_ASSERT(mtp_is_in_flight(&request->pool->store));
    if (!may_move_for(request))
        return;
    mtpool *pool = request->pool;
    size_t granule = pool->store.backend.granularity;
    /* The granules at the block's two ends are shared with memory that any stream may take
     * afterwards, so they must be new memory. */
    const struct mtp_range inner = {align_up(commit->block.start, granule),
                                    align_down(commit->block.end, granule)};
    struct mtp_range target;
    size_t piece_size = max_size(mtp_store_piece_size(&pool->store), granule);
    if (!mtp_chunk_find_run(commit->span->chunk, MTP_DECOMMITTED, inner, &target) ||
        mtp_range_size(target) < piece_size)
        return;
    struct mtp_link *idle = mtp_heap_take_idle(request->heap, request->shape.owner,
                                               MTP_FEWEST_PIECES_TO_MOVE * piece_size);
    for (struct mtp_link *link; (link = mtp_list_pop(&idle));)
        move_from(pool, container_of(link, struct mtp_span, link), commit->span, &target);
    mtp_changes_note_move(&pool->store.changes);
}

/* ---- Unmapping ---- */

struct mtp_link *mtp_aliases_take(mtpool *pool)
{
    return mtp_mpsc_stack_take_all(&aliases_of(pool)->runs);
}

void mtp_aliases_put_back(mtpool *pool, struct mtp_link **runs)
{
    for (struct mtp_link *link; (link = mtp_list_pop(runs));)
        mtp_mpsc_stack_push(&aliases_of(pool)->runs, link);
}

mtpool_status mtp_aliases_unmap(mtpool *pool, struct mtp_link **runs)
{
    while (*runs) {
        struct run *run = container_of(*runs, struct run, link);
        while (mtp_range_size(run->mapped)) {
            struct mtp_range piece = mtp_chunk_piece_at(run->span->chunk, run->mapped.start);
            mtpool_status status = mtp_store_unmap_alias(&pool->store, run->span->chunk, piece);
            if (status != MTPOOL_OK)
                return status;
            sub_relaxed(&aliases_of(pool)->pieces, 1);
            sub_relaxed(&aliases_of(pool)->bytes, mtp_range_size(piece));
            run->mapped.start = piece.end;
        }
        mtp_list_pop(runs);
        mtp_heap_restore_idle(run->span);
        mtp_meta_free(&pool->meta, run, sizeof *run);
    }
    return MTPOOL_OK;
}
