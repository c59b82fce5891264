#include "sleep/transfer.h"

#include "base/assert.h"

enum {
    /* How many pieces have their copies queued ahead of the piece that is being unmapped. That is
     * enough to keep the device busy while this thread sleeps between polls, and too few to fill
     * the driver's queue. */
    PIECES_AHEAD = 64
};

static struct mtp_run *runs_of(const struct mtp_plan *plan, const struct mtp_piece *piece)
{
    MTP_ASSERT(piece->first_run + piece->run_count <= plan->runs.count);
    return (struct mtp_run *)plan->runs.items + piece->first_run;
}

static bool is_mapped(const struct mtp_piece *piece)
{
    return piece->chunk && !mtp_chunk_bytes_in(piece->chunk, MTP_ASLEEP, piece->range);
}

/* ---- Off the device ---- */

static mtpool_status begin_saving(struct mtp_store *store, const struct mtp_plan *plan,
                                  struct mtp_piece *piece)
{
    if (!piece->chunk || piece->is_saved)
        return MTPOOL_OK;
    mtpool_status status = MTPOOL_OK;
    for (size_t i = 0; i < piece->run_count && status == MTPOOL_OK; i++) {
        const struct mtp_run *run = &runs_of(plan, piece)[i];
        status = MTP_STORE_CALL(store, copy, run->copy, (void *)run->range.start,
                                mtp_range_size(run->range),
                                i + 1 == piece->run_count ? &piece->fence : NULL);
    }
    piece->is_being_saved = status == MTPOOL_OK && piece->run_count > 0;
    return status;
}

static void drop_fence(struct mtp_store *store, struct mtp_piece *piece)
{
    if (piece->is_being_saved)
        MTP_BACKEND_CALL(store, fence_destroy, piece->fence);
    piece->is_being_saved = false;
}

static mtpool_status finish_saving(struct mtp_store *store, struct mtp_piece *piece)
{
    if (!piece->is_being_saved)
        return MTPOOL_OK;
    mtpool_status status;
    for (unsigned round = 0;
         (status = MTP_STORE_CALL(store, fence_query, piece->fence)) == MTPOOL_NOT_READY;)
        mtp_os_back_off(&round);
    piece->is_saved = status == MTPOOL_OK;
    return status;
}

mtpool_status mtp_transfer_out(struct mtp_store *store, struct mtp_plan *plan)
{
    MTP_ASSERT(mtp_gate_is_closed(&store->chunk_gate));
    struct mtp_piece *pieces = plan->pieces.items;
    size_t count = plan->pieces.count;
    struct mtp_first_failure failure = {0};
    for (size_t next = 0, begun = 0; next < count; next++) {
        while (!failure.status && begun < min_size(next + PIECES_AHEAD, count))
            mtp_keep_first_failure(&failure, begin_saving(store, plan, &pieces[begun++]));
        struct mtp_piece *piece = &pieces[next];
        if (!failure.status)
            mtp_keep_first_failure(&failure, finish_saving(store, piece));
        drop_fence(store, piece);
        if (!failure.status && is_mapped(piece))
            mtp_keep_first_failure(&failure,
                                   mtp_store_sleep_piece(store, piece->chunk, piece->range));
    }
    return mtp_recall_failure(&failure);
}

/* ---- Back to the device ---- */

static mtpool_status begin_restoring(struct mtp_store *store, const struct mtp_plan *plan,
                                     const struct mtp_piece *piece)
{
    mtpool_status status =
        is_mapped(piece) ? MTPOOL_OK : mtp_store_wake_piece(store, piece->chunk, piece->range);
    for (size_t i = 0; piece->is_saved && i < piece->run_count && status == MTPOOL_OK; i++) {
        const struct mtp_run *run = &runs_of(plan, piece)[i];
        status = MTP_STORE_CALL(store, copy, (void *)run->range.start, run->copy,
                                mtp_range_size(run->range), NULL);
    }
    return status;
}

mtpool_status mtp_transfer_in(struct mtp_store *store, struct mtp_plan *plan)
{
    MTP_ASSERT(mtp_gate_is_closed(&store->chunk_gate));
    MTP_FOR_EACH_RECORD(struct mtp_piece, piece, &plan->pieces)
    {
        mtpool_status status = piece->chunk ? begin_restoring(store, plan, piece) : MTPOOL_OK;
        if (status != MTPOOL_OK)
            return status;
    }
    return mtp_store_synchronize(store);
}
