#include "stream/epoch.h"

#include "base/error.h"
#include "base/os.h"
#include "base/tuning.h"
#include "chunk/transit.h"
#include "stream/stranded.h"
#include "stream/ticket.h"

struct mtp_epoch {
    struct mtp_epoch *next;
    uint32_t number;  /* among the lane's claims */
    bool has_frees;   /* and not only waiters */
    bool fenced;      /* by `fence` or `all_streams` */
    uint64_t closing; /* among the whole pool's epochs */
    void *fence;
    struct mtp_ticket *all_streams; /* stands in for a fence on the whole device */
    struct mtp_link *magazines;
    struct mtp_link *waiters;
    struct mtp_lane *bypassed; /* the lane, if the epoch is not in its queue */
};

static bool is_synchronized(struct mtp_lanes *lanes, const struct mtp_epoch *epoch)
{
    return epoch->closing <= atomic_load(&lanes->synchronized);
}

/* ---- Finishing; the lane is held, or the epoch is not in its queue ---- */

static void pass_on(struct mtp_lane *lane, struct mtp_epoch *epoch)
{
    struct mtp_lanes *lanes = lane->lanes;
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->magazines));) {
        sub_relaxed(&lane->epoch_bytes, mtp_magazine_bytes(lanes->slabs, mtp_magazine_of(link)));
        mtp_trade_give_magazine(lanes->slabs, mtp_magazine_of(link));
    }
    mtp_waiters_wake(lanes, epoch->waiters);
    if (epoch->has_frees)
        mtp_domain_finish_epoch(lanes->domain, &lane->claims, epoch->number);
    mtp_traffic_note_move(&lanes->store->traffic);
}

static void finish_oldest(struct mtp_lane *lane)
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
        MTP_BACKEND_CALL(store, fence_destroy, epoch->fence);
    mtp_meta_free(store->meta, epoch, sizeof *epoch);
}

static mtpool_status query(struct mtp_store *store, const struct mtp_epoch *epoch)
{
    if (epoch->all_streams)
        return mtp_all_streams_wait_is_over(epoch->all_streams) ? MTPOOL_OK : MTPOOL_NOT_READY;
    mtpool_status status = MTP_BACKEND_CALL(store, fence_query, epoch->fence);
    return status == MTPOOL_OK || status == MTPOOL_NOT_READY
               ? status
               : mtp_store_check("fence_query", status);
}

static void note_awaited(struct mtp_poll_result *poll, const struct mtp_epoch *epoch)
{
    if (!poll->awaits_fence || epoch->closing < poll->oldest_awaited)
        poll->oldest_awaited = epoch->closing;
    poll->awaits_fence = true;
}

static bool needs_synchronize(const struct mtp_lane *lane, const struct mtp_epoch *epoch)
{
    return epoch->has_frees && mtp_lane_keeps_blocks(lane);
}

static void collect(struct mtp_lane *lane, struct mtp_poll_result *poll)
{
    for (struct mtp_epoch *proof; (proof = lane->oldest); poll->finished = true) {
        if (!is_synchronized(lane->lanes, proof)) {
            while (proof && !proof->fenced)
                proof = proof->next;
            if (!proof || needs_synchronize(lane, lane->oldest)) {
                poll->awaits_device = true;
                return;
            }
            mtpool_status status = query(lane->lanes->store, proof);
            if (status == MTPOOL_NOT_READY && !proof->all_streams)
                note_awaited(poll, lane->oldest);
            else if (status != MTPOOL_OK && status != MTPOOL_NOT_READY)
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

static void collect_waiters(struct mtp_lane *lane, struct mtp_epoch *epoch)
{
    struct mtp_link *waiters = mtp_inbox_take_all(&lane->waiters);
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));)
        mtp_list_push(&epoch->waiters, link);
}

/* This much needs no lock, so bypass() can do it too. */
static void collect_frees(struct mtp_lane *lane, struct mtp_epoch *epoch)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t bytes =
            mtp_depot_take_all(&lane->depot, lane->lanes->slabs, size_class, &epoch->magazines);
        if (bytes)
            add_relaxed(&lane->epoch_bytes, bytes);
    }
    collect_waiters(lane, epoch);
    epoch->has_frees = true;
    epoch->number = mtp_claimant_close_epoch(&lane->claims);
    mtp_race_point();
}

/* The flag is cleared first, so whatever this misses finds it clear and sets it again. */
static void take_frees(struct mtp_lane *lane, struct mtp_epoch *epoch)
{
    atomic_store(&lane->claims.unfenced, false); /* pairs with mtp_claimant_mark_unfenced() */
    if (mtp_lane_can_fence(lane))
        mtp_claimant_clear_backlog(&lane->claims);
    mtp_race_point();
    collect_frees(lane, epoch);
}

/* An epoch without a fence takes in later frees, unless a synchronize is about to finish it. */
static struct mtp_epoch *epoch_to_close(struct mtp_lane *lane)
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

static mtpool_status close_epoch(struct mtp_lane *lane)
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

/* For a lane that keeps its blocks: closes an epoch of waiters alone. */
static mtpool_status close_for_waiters(struct mtp_lane *lane)
{
    if (mtp_inbox_is_empty(&lane->waiters) || load_relaxed(&lane->capture) ||
        load_relaxed(&lane->life) != MTP_LANE_ATTACHED)
        return MTPOOL_OK;
    struct mtp_epoch *epoch = epoch_to_close(lane);
    if (!epoch)
        return MTPOOL_OUT_OF_MEMORY;
    collect_waiters(lane, epoch);
    epoch->closing = atomic_fetch_add(&lane->lanes->closings, 1) + 1;
    return MTPOOL_OK;
}

/* A stream cannot be detached, and so destroyed, while its lane is held. */
static bool is_capturing(struct mtp_lane *lane)
{
    if (lane->is_unnamed || !mtp_lock_until(&lane->lock, mtp_deadline_in(MTP_LONGEST_PREEMPTION)))
        return false;
    bool answer =
        load_relaxed(&lane->life) == MTP_LANE_ATTACHED && load_relaxed(&lane->native) &&
        MTP_BACKEND_CALL(lane->lanes->store, stream_is_capturing, load_relaxed(&lane->native));
    mtp_unlock(&lane->lock);
    return answer;
}

bool mtp_lanes_see_capture(struct mtp_lanes *lanes)
{
    if (!lanes->store->backend.stream_is_capturing)
        return false;
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));)
        if (is_capturing(lane))
            return true;
    return MTP_BACKEND_CALL(lanes->store, stream_is_capturing, NULL);
}

static mtpool_status fence_device(struct mtp_lanes *lanes, struct mtp_epoch *epoch)
{
    struct mtp_store *store = lanes->store;
    if (!store->backend.fence_record_device) {
        epoch->all_streams = mtp_all_streams_wait_create(lanes);
        return epoch->all_streams ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    struct mtp_gate *gate = mtp_store_capture_gate(store);
    if (!mtp_gate_try_enter(gate))
        return MTPOOL_NOT_READY;
    mtpool_status status = mtp_lanes_see_capture(lanes)
                               ? MTPOOL_NOT_READY
                               : MTP_STORE_CALL(store, fence_record_device, &epoch->fence);
    mtp_gate_leave(gate);
    return status;
}

static bool newest_lacks_fence(struct mtp_lane *lane)
{
    const struct mtp_epoch *epoch = lane->newest;
    return epoch && !epoch->fenced && !needs_synchronize(lane, epoch) &&
           !is_synchronized(lane->lanes, epoch) && load_relaxed(&lane->life) == MTP_LANE_ATTACHED &&
           !load_relaxed(&lane->capture);
}

static mtpool_status fence_newest(struct mtp_lane *lane, bool by_name)
{
    struct mtp_epoch *epoch = lane->newest;
    mtpool_status status = by_name ? MTP_STORE_CALL(lane->lanes->store, fence_record,
                                                    load_relaxed(&lane->native), &epoch->fence)
                                   : fence_device(lane->lanes, epoch);
    epoch->fenced = status == MTPOOL_OK;
    return status;
}

static mtpool_status close_and_fence(struct mtp_lane *lane)
{
    mtpool_status status =
        mtp_lane_keeps_blocks(lane) ? close_for_waiters(lane) : close_epoch(lane);
    return status == MTPOOL_OK && mtp_lane_can_fence(lane) && newest_lacks_fence(lane)
               ? fence_newest(lane, !lane->is_unnamed)
               : status;
}

/* ---- Advancing ---- */

void mtp_lane_advance(struct mtp_lane *lane, enum mtp_advance advance, mtp_deadline deadline,
                      struct mtp_poll_result *poll)
{
    if (!mtp_lock_until(&lane->lock, deadline)) {
        poll->awaits_device = true;
        return;
    }
    if (advance == MTP_CLOSE_AND_COLLECT) {
        mtpool_status status = close_and_fence(lane);
        if (status != MTPOOL_OK && status != MTPOOL_NOT_READY)
            poll->error = status;
    }
    collect(lane, poll);
    if (load_relaxed(&lane->capture) && atomic_load(&lane->claims.unfenced))
        poll->awaits_capture = true;
    else if (mtp_lane_keeps_blocks(lane) && atomic_load(&lane->claims.unfenced))
        poll->awaits_device = true;
    mtp_unlock(&lane->lock);
}

void mtp_lane_fence_waiters(struct mtp_lane *lane)
{
    if (!lane->lanes->streams_keep_blocks || !mtp_try_lock(&lane->lock))
        return;
    if (!load_relaxed(&lane->is_weak) &&
        !(mtp_lane_is_callers_own(lane) && lane->lanes->store->backend.fence_record))
        close_and_fence(lane);
    else if (close_for_waiters(lane) == MTPOOL_OK && newest_lacks_fence(lane) &&
             fence_newest(lane, true) == MTPOOL_OK)
        mtp_claimant_clear_backlog(&lane->claims);
    collect(lane, &(struct mtp_poll_result){0});
    mtp_unlock(&lane->lock);
}

static struct mtp_poll_result advance_all(struct mtp_lanes *lanes, const struct mtp_lane *left_open,
                                          enum mtp_advance advance, mtp_deadline deadline)
{
    /* A wait for all streams leaves waiters in the streams, so the deferred lane closes before them
     * and is judged after them. */
    struct mtp_poll_result poll = {0};
    if (advance == MTP_CLOSE_AND_COLLECT)
        mtp_lane_advance(&lanes->deferred, advance, deadline, &poll);
    poll = (struct mtp_poll_result){.finished = poll.finished, .error = poll.error};
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));)
        mtp_lane_advance(
            lane, lane == left_open && mtp_inbox_is_empty(&lane->waiters) ? MTP_COLLECT : advance,
            deadline, &poll);
    mtp_lane_advance(&lanes->deferred, MTP_COLLECT, deadline, &poll);
    /* A block of an ended graph waits for its streams, and only then joins the deferred lane. */
    poll.awaits_device |= atomic_load(&lanes->deferred.claims.unfenced);
    return poll;
}

struct mtp_poll_result mtp_lanes_advance(struct mtp_lanes *lanes, enum mtp_advance advance,
                                         mtp_deadline deadline)
{
    return advance_all(lanes, NULL, advance, deadline);
}

struct mtp_poll_result mtp_lanes_advance_for(struct mtp_lane *own)
{
    return advance_all(own->lanes, own, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE);
}

bool mtp_lanes_may_have_more_for(struct mtp_lane *own)
{
    struct mtp_lanes *lanes = own->lanes;
    if (load_relaxed(&lanes->ticket_bytes))
        return true;
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));)
        if ((lane != own && load_relaxed(&lane->claims.unfenced)) ||
            load_relaxed(&lane->claims.open_epoch) !=
                load_relaxed(&lane->claims.first_undone_epoch))
            return true;
    return false;
}

bool mtp_lanes_backlog_is_due(struct mtp_lane *own)
{
    struct mtp_lanes *lanes = own->lanes;
    /* A lane has the use of its own backlog, apart from the blocks with tickets. */
    const struct mtp_lane *exempt = load_relaxed(&lanes->ticket_bytes) ? NULL : own;
    size_t blocks = 0;
    size_t bytes = 0;
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (lane != exempt && !mtp_lane_can_fence(lane)) {
            blocks += load_relaxed(&lane->claims.backlog_blocks);
            bytes += load_relaxed(&lane->claims.backlog_bytes);
        }
    }
    return blocks >= MTP_BACKLOG_BLOCKS || bytes >= MTP_BACKLOG_BYTES;
}

void mtp_lane_fence_if_due(struct mtp_lane *lane, unsigned size_class)
{
    if (mtp_lane_keeps_blocks(lane))
        return;
    size_t reserved = load_relaxed(&lane->lanes->store->reserved);
    bool is_due =
        mtp_class_is_small(size_class)
            ? mtp_depot_is_crowded(&lane->depot, lane->lanes->slabs, size_class)
            : load_relaxed(&lane->claims.backlog_bytes) > reserved / MTP_BACKLOG_DIVISOR &&
                  load_relaxed(&lane->claims.backlog_blocks) >= MTP_FEWEST_BLOCKS_A_FENCE;
    if (is_due && mtp_lane_can_fence(lane))
        mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE, &(struct mtp_poll_result){0});
}

bool mtp_lane_recall_from_drain(struct mtp_lane *lane, mtp_deadline deadline)
{
    if (!mtp_lock_until(&lane->lock, deadline))
        return false;
    bool found = false;
    for (struct mtp_epoch *epoch = lane->oldest; epoch; epoch = epoch->next)
        found |= mtp_waiters_recall(lane, &epoch->waiters);
    mtp_unlock(&lane->lock);
    return found;
}

mtpool_status mtp_lane_detach(struct mtp_lane *lane)
{
    mtp_lock_until(&lane->lock, MTP_NEVER);
    /* Even with nothing freed, live blocks may name this stream. */
    mtp_claimant_mark_unfenced(&lane->claims);
    mtpool_status status = close_and_fence(lane);
    if (status == MTPOOL_OK && mtp_lane_keeps_blocks(lane))
        status = close_epoch(lane);
    /* The program will destroy a broken stream whatever we answer, and an unnamed one is not needed
     * for its fence. A synchronize does as well. */
    if ((status == MTPOOL_DRIVER_ERROR || (status == MTPOOL_NOT_READY && lane->is_unnamed)) &&
        lane->lanes->store->backend.synchronize)
        status = MTPOOL_OK;
    if (status == MTPOOL_OK) {
        atomic_store(&lane->serial, 0);
        atomic_store(&lane->life, MTP_LANE_DETACHED);
    }
    mtp_unlock(&lane->lock);
    return status;
}

/* ---- Waiting for the device ---- */

mtpool_status mtp_refuse_during_capture(void)
{
    return mtp_note_cause(MTPOOL_NOT_READY,
                          "a graph capture is open, and waiting for the device would ruin it");
}

/* A synchronize needs no fence, so it can serve a lane whose holder is stalled. It takes what has
 * been freed there as an epoch of its own, and leaves the lane unfenced for the holder. */
static void bypass(struct mtp_lane *lane, struct mtp_epoch **bypasses)
{
    struct mtp_epoch *epoch = mtp_meta_alloc(lane->lanes->store->meta, sizeof *epoch);
    if (epoch) {
        *epoch = (struct mtp_epoch){.next = *bypasses, .bypassed = lane};
        collect_frees(lane, epoch);
        *bypasses = epoch;
    }
}

static void put_back(struct mtp_lane *lane, struct mtp_epoch *epoch)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->magazines));) {
        sub_relaxed(&lane->epoch_bytes,
                    mtp_magazine_bytes(lane->lanes->slabs, mtp_magazine_of(link)));
        mtp_depot_push(&lane->depot, lane->lanes->slabs, mtp_magazine_of(link));
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->waiters));)
        mtp_inbox_push(&lane->waiters, link);
    ck_pr_fence_atomic_load(); /* as in note_shelved() */
    mtp_claimant_mark_unfenced(&lane->claims);
}

static void end_bypasses(struct mtp_lanes *lanes, struct mtp_epoch *bypasses, bool are_done)
{
    for (struct mtp_epoch *epoch; (epoch = bypasses);) {
        bypasses = epoch->next;
        (are_done ? pass_on : put_back)(epoch->bypassed, epoch);
        mtp_meta_free(lanes->store->meta, epoch, sizeof *epoch);
    }
}

static mtpool_status synchronize(struct mtp_lanes *lanes, mtp_deadline deadline)
{
    struct mtp_gate *gate = mtp_store_capture_gate(lanes->store);
    if (!mtp_gate_try_enter(gate))
        return mtp_refuse_during_capture();
    if (mtp_lanes_see_capture(lanes)) {
        mtp_gate_leave(gate);
        return mtp_refuse_during_capture();
    }
    struct mtp_epoch *bypasses = NULL;
    struct mtp_transit transit; /* bypasses hide their blocks from searches */
    mtp_transit_begin(lanes->store, &transit);
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (mtp_lock_until(&lane->lock, deadline)) {
            mtp_claimant_clear_backlog(&lane->claims);
            close_epoch(lane); /* without metadata, its blocks wait for the next time */
            mtp_unlock(&lane->lock);
        } else if (deadline != MTP_AT_ONCE) {
            bypass(lane, &bypasses);
        }
    }
    uint64_t covered = atomic_load(&lanes->closings);
    mtpool_status status = mtp_store_synchronize(lanes->store);
    if (status == MTPOOL_OK)
        atomic_raise(&lanes->synchronized, covered);
    end_bypasses(lanes, bypasses, status == MTPOOL_OK);
    mtp_transit_end(&transit);
    mtp_gate_leave(gate);

    if (status == MTPOOL_OK)
        mtp_lanes_advance(lanes, MTP_COLLECT, deadline);
    return status;
}

static bool has_epoch_up_to(struct mtp_lanes *lanes, uint64_t closing)
{
    bool found = false;
    for (struct mtp_lane *lane = NULL; !found && (lane = mtp_lane_next(lanes, lane));) {
        mtp_lock_until(&lane->lock, MTP_NEVER);
        found = lane->oldest && lane->oldest->closing <= closing;
        mtp_unlock(&lane->lock);
    }
    return found;
}

static mtpool_status wait_for_every_stream(struct mtp_lanes *lanes)
{
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (atomic_load(&lane->capture))
            return mtp_refuse_during_capture();
        mtp_claimant_mark_unfenced(&lane->claims);
    }
    struct mtp_poll_result poll = mtp_lanes_advance(lanes, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    uint64_t covered = atomic_load(&lanes->closings);
    if (!poll.error)
        poll = mtp_lanes_advance(lanes, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    for (unsigned round = 0; !poll.error && has_epoch_up_to(lanes, covered);) {
        if (!poll.awaits_fence)
            return mtp_note_cause(MTPOOL_NOT_READY, "a stream cannot be fenced yet");
        mtp_os_back_off(&round);
        poll = mtp_lanes_advance(lanes, MTP_COLLECT, MTP_NEVER);
    }
    return poll.error;
}

mtpool_status mtp_lanes_wait_for_device(struct mtp_lanes *lanes, mtp_deadline deadline)
{
    bool recovering = deadline != MTP_AT_ONCE && mtp_stranded_begin_recovery(lanes);
    atomic_fetch_add(&lanes->synchronizers, 1);
    mtpool_status status = lanes->store->backend.synchronize ? synchronize(lanes, deadline)
                                                             : wait_for_every_stream(lanes);
    atomic_fetch_sub(&lanes->synchronizers, 1);
    if (recovering)
        mtp_stranded_end_recovery(lanes, status == MTPOOL_OK);
    return status;
}

void mtp_lanes_destroy_fences(struct mtp_lanes *lanes)
{
    for (struct mtp_lane *lane = NULL; (lane = mtp_lane_next(lanes, lane));) {
        if (lane->has_parting_fence)
            MTP_BACKEND_CALL(lanes->store, fence_destroy, lane->parting_fence);
        for (struct mtp_epoch *epoch = lane->oldest; epoch; epoch = epoch->next)
            if (epoch->fenced && !epoch->all_streams)
                MTP_BACKEND_CALL(lanes->store, fence_destroy, epoch->fence);
    }
}
