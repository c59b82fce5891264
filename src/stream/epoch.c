#include "stream/epoch.h"

#include "base/error.h"
#include "base/os.h"
#include "stream/stranded.h"
#include "stream/ticket.h"

struct mtp_epoch {
    struct mtp_epoch *next;
    uint32_t number;  /* among the lane's claims */
    bool fenced;      /* by `fence` or `all_streams` */
    uint64_t closing; /* among the whole pool's epochs */
    void *fence;
    struct mtp_ticket *all_streams; /* stands in for a fence on the whole device */
    struct mtp_link *magazines;
    struct mtp_link *waiters;
};

static bool is_synchronized(struct mtp_lanes *lanes, const struct mtp_epoch *epoch)
{
    return epoch->closing <= atomic_load(&lanes->synchronized);
}

/* ---- Finishing; the lane is held ---- */

static void pass_on(mtpool_stream *lane, struct mtp_epoch *epoch)
{
    struct mtp_lanes *lanes = lane->lanes;
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->magazines));) {
        struct mtp_magazine *magazine = mtp_magazine_of(link);
        sub_relaxed(&lane->epoch_bytes, mtp_magazine_bytes(magazine));
        if (magazine->count == 1 || mtp_depot_is_crowded(&lanes->plain.depot, magazine->size_class))
            mtp_magazine_dissolve(lanes->slabs, magazine);
        else
            mtp_depot_push(&lanes->plain.depot, magazine);
    }
    mtp_waiters_wake(lanes, epoch->waiters);
    mtp_heap_finish_epoch(lanes->heap, &lane->claims, epoch->number);
}

static void finish_oldest(mtpool_stream *lane)
{
    struct mtp_store *store = lane->lanes->store;
    struct mtp_epoch *epoch = lane->oldest;
    lane->oldest = epoch->next;
    if (!lane->oldest)
        lane->newest = NULL;
    pass_on(lane, epoch);
    if (epoch->all_streams)
        mtp_ticket_drop(lane->lanes, epoch->all_streams);
    else if (epoch->fenced)
        store->backend.fence_destroy(store->context, epoch->fence);
    mtp_meta_free(store->meta, epoch, sizeof *epoch);
}

static mtpool_status query(struct mtp_store *store, const struct mtp_epoch *epoch)
{
    if (epoch->all_streams)
        return mtp_all_streams_wait_is_over(epoch->all_streams) ? MTPOOL_OK : MTPOOL_NOT_READY;
    mtpool_status status = store->backend.fence_query(store->context, epoch->fence);
    return status == MTPOOL_OK || status == MTPOOL_NOT_READY
               ? status
               : mtp_store_check("fence_query", status);
}

static void collect(mtpool_stream *lane, struct mtp_poll_result *poll)
{
    for (struct mtp_epoch *proof; (proof = lane->oldest); poll->finished = true) {
        if (!is_synchronized(lane->lanes, proof)) {
            while (proof && !proof->fenced)
                proof = proof->next;
            if (!proof) {
                poll->awaits_device = true;
                return;
            }
            mtpool_status status = query(lane->lanes->store, proof);
            if (status == MTPOOL_NOT_READY)
                poll->awaits_fence |= !proof->all_streams;
            else if (status != MTPOOL_OK)
                poll->error = status;
            if (status != MTPOOL_OK) {
                poll->awaits_device |= !lane->newest->fenced || proof->all_streams;
                return;
            }
        }
        finish_oldest(lane);
    }
    if (load_relaxed(&lane->life) == MTP_LANE_DETACHED)
        mtp_lane_retire(lane);
}

/* ---- Closing; the lane is held ---- */

/* The flag is cleared first, so whatever this misses finds it clear and sets it again. */
static void take_frees(mtpool_stream *lane, struct mtp_epoch *epoch)
{
    atomic_store(&lane->claims.unfenced, false); /* pairs with mtp_claimant_mark_unfenced() */
    mtp_race_point();
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t bytes = mtp_depot_take_all(&lane->depot, size_class, &epoch->magazines);
        if (bytes)
            add_relaxed(&lane->epoch_bytes, bytes);
    }
    struct mtp_link *waiters = mtp_inbox_take_all(&lane->waiters);
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));)
        mtp_list_push(&epoch->waiters, link);
    epoch->number = mtp_claimant_close_epoch(&lane->claims);
    mtp_race_point();
}

/* An epoch without a fence takes in later frees, unless a synchronize is about to finish it. */
static struct mtp_epoch *epoch_to_close(mtpool_stream *lane)
{
    struct mtp_lanes *lanes = lane->lanes;
    struct mtp_epoch *epoch = lane->newest;
    if (epoch && !epoch->fenced && !atomic_load(&lanes->synchronizers) &&
        !is_synchronized(lanes, epoch))
        return epoch;
    epoch = mtp_meta_alloc(lanes->store->meta, sizeof *epoch);
    if (epoch) {
        *(lane->newest ? &lane->newest->next : &lane->oldest) = epoch;
        lane->newest = epoch;
    }
    return epoch;
}

static mtpool_status close_epoch(mtpool_stream *lane)
{
    if (!atomic_load(&lane->claims.unfenced) || load_relaxed(&lane->capture))
        return MTPOOL_OK;
    if (load_relaxed(&lane->life) != MTP_LANE_ATTACHED) {
        struct mtp_epoch done = {0};
        take_frees(lane, lane->newest ? lane->newest : &done);
        if (!lane->newest)
            pass_on(lane, &done);
        return MTPOOL_OK;
    }
    struct mtp_epoch *epoch = epoch_to_close(lane);
    if (!epoch)
        return MTPOOL_OUT_OF_MEMORY;
    take_frees(lane, epoch);
    epoch->closing = atomic_fetch_add(&lane->lanes->closings, 1) + 1;
    return MTPOOL_OK;
}

static mtpool_status fence_device(struct mtp_lanes *lanes, struct mtp_epoch *epoch)
{
    struct mtp_store *store = lanes->store;
    if (!store->backend.fence_record_device) {
        epoch->all_streams = mtp_all_streams_wait_create(lanes);
        return epoch->all_streams ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    if (!mtp_gate_try_enter(&mtp_capture_gate))
        return MTPOOL_NOT_READY;
    mtpool_status status = MTP_STORE_CALL(store, fence_record_device, &epoch->fence);
    mtp_gate_leave(&mtp_capture_gate);
    return status;
}

static mtpool_status fence_newest(mtpool_stream *lane)
{
    struct mtp_lanes *lanes = lane->lanes;
    struct mtp_epoch *epoch = lane->newest;
    if (!epoch || epoch->fenced || !mtp_lane_can_fence(lane) || is_synchronized(lanes, epoch) ||
        load_relaxed(&lane->life) != MTP_LANE_ATTACHED || load_relaxed(&lane->capture))
        return MTPOOL_OK;
    mtpool_status status = lane == &lanes->deferred ? fence_device(lanes, epoch)
                                                    : MTP_STORE_CALL(lanes->store, fence_record,
                                                                     lane->native, &epoch->fence);
    epoch->fenced = status == MTPOOL_OK;
    return status;
}

static mtpool_status close_and_fence(mtpool_stream *lane)
{
    mtpool_status status = close_epoch(lane);
    return status == MTPOOL_OK ? fence_newest(lane) : status;
}

/* ---- Advancing ---- */

void mtp_lane_advance(mtpool_stream *lane, enum mtp_advance advance, bool wait,
                      struct mtp_poll_result *poll)
{
    if (!mtp_lane_lock(lane, wait))
        return;
    if (advance == MTP_CLOSE_AND_COLLECT) {
        mtpool_status status = close_and_fence(lane);
        if (status != MTPOOL_OK && status != MTPOOL_NOT_READY)
            poll->error = status;
    }
    collect(lane, poll);
    if (load_relaxed(&lane->capture) && atomic_load(&lane->claims.unfenced))
        poll->awaits_capture = true;
    mtp_lane_unlock(lane);
}

static struct mtp_poll_result advance_all(struct mtp_lanes *lanes, const mtpool_stream *left_open,
                                          enum mtp_advance advance, bool wait)
{
    /* A wait for all streams leaves waiters in the streams, so the deferred lane closes before them
     * and is judged after them. */
    struct mtp_poll_result poll = {0};
    if (advance == MTP_CLOSE_AND_COLLECT)
        mtp_lane_advance(&lanes->deferred, advance, wait, &poll);
    poll = (struct mtp_poll_result){.finished = poll.finished, .error = poll.error};
    for (mtpool_stream *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));)
        mtp_lane_advance(lane, lane == left_open ? MTP_COLLECT : advance, wait, &poll);
    mtp_lane_advance(&lanes->deferred, MTP_COLLECT, wait, &poll);
    return poll;
}

struct mtp_poll_result mtp_lanes_advance(struct mtp_lanes *lanes, enum mtp_advance advance,
                                         bool wait)
{
    return advance_all(lanes, NULL, advance, wait);
}

struct mtp_poll_result mtp_lanes_advance_for(mtpool_stream *own)
{
    bool gains_nothing = mtp_inbox_is_empty(&own->waiters);
    return advance_all(own->lanes, gains_nothing ? own : NULL, MTP_CLOSE_AND_COLLECT, false);
}

mtpool_status mtp_lane_detach(mtpool_stream *lane)
{
    mtp_lane_lock(lane, true);
    /* Even with nothing freed, live blocks may name this stream. */
    mtp_claimant_mark_unfenced(&lane->claims);
    mtpool_status status = close_and_fence(lane);
    /* The program will destroy a broken stream whatever we answer. A synchronize does as well. */
    if (status == MTPOOL_DRIVER_ERROR && lane->lanes->store->backend.synchronize)
        status = MTPOOL_OK;
    if (status == MTPOOL_OK) {
        atomic_store(&lane->serial, 0);
        atomic_store(&lane->life, MTP_LANE_DETACHED);
    }
    mtp_lane_unlock(lane);
    return status;
}

/* ---- Waiting for the device ---- */

mtpool_status mtp_refuse_during_capture(void)
{
    return mtp_note_cause(MTPOOL_NOT_READY,
                          "a graph capture is open, and waiting for the device would ruin it");
}

static mtpool_status synchronize(struct mtp_lanes *lanes, bool wait)
{
    if (!mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_refuse_during_capture();
    atomic_fetch_add(&lanes->synchronizers, 1);
    for (mtpool_stream *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (mtp_lane_lock(lane, wait)) {
            close_epoch(lane); /* without metadata, its blocks wait for the next time */
            mtp_lane_unlock(lane);
        }
    }
    uint64_t covered = atomic_load(&lanes->closings);
    mtpool_status status = mtp_store_synchronize(lanes->store);
    if (status == MTPOOL_OK)
        atomic_raise(&lanes->synchronized, covered);
    atomic_fetch_sub(&lanes->synchronizers, 1);
    mtp_gate_leave(&mtp_capture_gate);

    if (status == MTPOOL_OK)
        mtp_lanes_advance(lanes, MTP_COLLECT, wait);
    return status;
}

static bool has_epoch_up_to(struct mtp_lanes *lanes, uint64_t closing)
{
    bool found = false;
    for (mtpool_stream *lane = NULL; !found && (lane = mtp_lane_next(lanes, lane));) {
        mtp_lane_lock(lane, true);
        found = lane->oldest && lane->oldest->closing <= closing;
        mtp_lane_unlock(lane);
    }
    return found;
}

static mtpool_status wait_for_every_stream(struct mtp_lanes *lanes)
{
    for (mtpool_stream *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (atomic_load(&lane->capture))
            return mtp_refuse_during_capture();
        mtp_claimant_mark_unfenced(&lane->claims);
    }
    struct mtp_poll_result poll = mtp_lanes_advance(lanes, MTP_CLOSE_AND_COLLECT, true);
    uint64_t covered = atomic_load(&lanes->closings);
    if (!poll.error)
        poll = mtp_lanes_advance(lanes, MTP_CLOSE_AND_COLLECT, true);
    for (unsigned round = 0; !poll.error && has_epoch_up_to(lanes, covered);) {
        if (!poll.awaits_fence)
            return mtp_note_cause(MTPOOL_NOT_READY, "a stream cannot be fenced yet");
        mtp_os_back_off(&round);
        poll = mtp_lanes_advance(lanes, MTP_COLLECT, true);
    }
    return poll.error;
}

mtpool_status mtp_lanes_wait_for_device(struct mtp_lanes *lanes, bool wait_for_threads)
{
    bool recovering = wait_for_threads && mtp_stranded_begin_recovery(lanes);
    mtpool_status status = lanes->store->backend.synchronize ? synchronize(lanes, wait_for_threads)
                                                             : wait_for_every_stream(lanes);
    if (recovering)
        mtp_stranded_end_recovery(lanes, status == MTPOOL_OK);
    return status;
}

void mtp_lanes_destroy_fences(struct mtp_lanes *lanes)
{
    for (mtpool_stream *lane = NULL; (lane = mtp_lane_next(lanes, lane));)
        for (struct mtp_epoch *epoch = lane->oldest; epoch; epoch = epoch->next)
            if (epoch->fenced && !epoch->all_streams)
                lanes->store->backend.fence_destroy(lanes->store->context, epoch->fence);
}
