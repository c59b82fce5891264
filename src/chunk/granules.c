/* Putting memory behind the granules of a virtual chunk, and taking it away again. */
#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "chunk/hooks.h"
#include "chunk/store.h"

/* ---- Committing ---- */

/* One live block keeps a whole piece committed, so a pool with a small limit uses small pieces. */
size_t mtp_store_piece_size(const struct mtp_store *store)
{
    size_t granule = store->backend.granularity;
    size_t share = align_up(load_relaxed(&store->limit) / MTP_PIECES_PER_DEVICE, granule);
    return min_size(store->backend.piece_size, max_size(share, granule));
}

mtpool_status mtp_store_commit(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range range, struct mtp_range *fresh)
{
    *fresh = (struct mtp_range){0, 0};
    if (mtp_store_is_asleep(store))
        return mtp_refuse_while_asleep();
    size_t missing = mtp_chunk_bytes_in(chunk, MTP_DECOMMITTED, range);
    if (missing && !mtp_store_charge(store, missing))
        return MTPOOL_LIMIT_EXCEEDED;

    mtpool_status status = MTPOOL_OK;
    for (struct mtp_range run; mtp_chunk_find_run(chunk, MTP_DECOMMITTED, range, &run);) {
        size_t piece = mtp_store_piece_size(store);
        if (piece < store->backend.piece_size)
            run.end = min_size(run.end, run.start + piece);
        size_t size = mtp_range_size(run);
        status = mtp_map_cover(&store->map, store->meta, run.start, run.end, NULL)
                     ? MTP_STORE_CALL(store, commit, (void *)run.start, size)
                     : MTPOOL_OUT_OF_MEMORY;
        if (status != MTPOOL_OK)
            break;
        /* The bytes are counted before they are marked, so that the child of a fork at this point
         * never counts too few. */
        mtp_store_count_taken(store, size);
        mtp_chunk_set_committed(chunk, run, true);
        if (piece)
            mtp_chunk_join_into_pieces(chunk, run, piece);
        mtp_hooks_announce(store, run.start, size, true);
        MTP_IF_MEMCHECK(mtp_store_has_host_memcheck(store),
                        mtp_memcheck_take_range(run.start, size));
        missing -= size;
        if (size > mtp_range_size(*fresh))
            *fresh = run;
        range.start = run.end;
    }
    mtp_store_refund(store, missing);
    return status;
}

/* ---- Decommitting ---- */

static mtpool_status unmap(struct mtp_store *store, struct mtp_range run)
{
    mtp_hooks_announce(store, run.start, mtp_range_size(run), false);
    mtpool_status status = MTP_STORE_CALL(store, decommit, (void *)run.start, mtp_range_size(run));
    if (status != MTPOOL_OK)
        mtp_hooks_announce(store, run.start, mtp_range_size(run), true);
    return status;
}

static mtpool_status decommit(struct mtp_store *store, struct mtp_chunk *chunk,
                              struct mtp_range range, size_t purged)
{
    MTP_ASSERT(mtp_chunk_is_virtual(chunk) || !mtp_range_size(range));
    for (struct mtp_range run; mtp_chunk_find_run(chunk, MTP_COMMITTED, range, &run);) {
        if (store->backend.piece_size)
            run.end = mtp_chunk_piece_at(chunk, run.start).end;
        MTP_IF_MEMCHECK(mtp_store_has_host_memcheck(store),
                        mtp_memcheck_leave_range(run.start, mtp_range_size(run)));
        mtpool_status status = unmap(store, run);
        if (status != MTPOOL_OK)
            return status;
        mtp_chunk_set_committed(chunk, run, false);
        mtp_store_count_returned(store, mtp_range_size(run) - purged);
        purged = 0;
        range.start = run.end;
    }
    return MTPOOL_OK;
}

mtpool_status mtp_store_decommit_but_for(struct mtp_store *store, struct mtp_chunk *chunk,
                                         struct mtp_range range, size_t purged)
{
    if (!store->backend.copy)
        return decommit(store, chunk, range, purged);
    mtp_gate_enter(&store->chunk_gate);
    /* Sleeping pieces have no memory to decommit, so only their bits and counts change. */
    for (struct mtp_range run; mtp_chunk_find_run(chunk, MTP_ASLEEP, range, &run);) {
        mtp_chunk_set_asleep(chunk, run, false);
        mtp_chunk_set_committed(chunk, run, false);
        sub_relaxed(&store->asleep, mtp_range_size(run));
    }
    mtpool_status status = decommit(store, chunk, range, purged);
    mtp_gate_leave(&store->chunk_gate);
    return status;
}

/* ---- Moving a piece ---- */

bool mtp_store_move_piece(struct mtp_store *store, struct mtp_chunk *from, struct mtp_range piece,
                          struct mtp_chunk *to, uintptr_t address)
{
    size_t size = mtp_range_size(piece);
    const struct mtp_range target = {address, address + size};
    if (mtp_store_is_asleep(store) ||
        !mtp_map_cover(&store->map, store->meta, target.start, target.end, NULL) ||
        MTP_BACKEND_CALL(store, alias_piece, (void *)piece.start, (void *)address, size) !=
            MTPOOL_OK) {
        mtp_forget_cause();
        return false;
    }
    mtp_hooks_announce(store, piece.start, size, false);
    mtp_chunk_set_committed(from, piece, false);
    mtp_chunk_join_into_pieces(from, piece, size);
    mtp_chunk_set_committed(to, target, true);
    mtp_chunk_join_into_pieces(to, target, size);
    mtp_hooks_announce(store, address, size, true);
    return true;
}

mtpool_status mtp_store_unmap_alias(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece)
{
    mtpool_status status =
        MTP_STORE_CALL(store, decommit, (void *)piece.start, mtp_range_size(piece));
    if (status == MTPOOL_OK)
        mtp_chunk_forget_pieces(chunk, piece);
    return status;
}

/* ---- Sleep ---- */

mtpool_status mtp_refuse_while_asleep(void)
{
    return mtp_note_cause(MTPOOL_UNAVAILABLE, "the pool is asleep; wake it first");
}

mtpool_status mtp_store_sleep_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                    struct mtp_range piece)
{
    MTP_ASSERT(mtp_gate_is_closed(&store->chunk_gate));
    mtpool_status status = unmap(store, piece);
    if (status != MTPOOL_OK)
        return status;
    mtp_chunk_set_asleep(chunk, piece, true);
    add_relaxed(&store->asleep, mtp_range_size(piece));
    mtp_store_count_returned(store, mtp_range_size(piece));
    return MTPOOL_OK;
}

mtpool_status mtp_store_wake_piece(struct mtp_store *store, struct mtp_chunk *chunk,
                                   struct mtp_range piece)
{
    MTP_ASSERT(mtp_gate_is_closed(&store->chunk_gate));
    size_t size = mtp_range_size(piece);
    if (!mtp_store_charge(store, size))
        return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "the pool is at its limit");
    mtpool_status status = MTP_STORE_CALL(store, commit, (void *)piece.start, size);
    if (status != MTPOOL_OK) {
        mtp_store_refund(store, size);
        return status;
    }
    mtp_store_count_taken(store, size);
    sub_relaxed(&store->asleep, size);
    mtp_chunk_set_asleep(chunk, piece, false);
    mtp_hooks_announce(store, piece.start, size, true);
    return MTPOOL_OK;
}
