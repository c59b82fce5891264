#include "supply/collect.h"

#include "base/os.h"
#include "base/process.h"
#include "chunk/in_flight.h"
#include "slab/lists.h"
#include "supply/state.h"

struct mtp_watch mtp_watch_changes(mtpool *pool, mtp_deadline deadline)
{
    mtp_changes_watch(&pool->store.changes);
    return (struct mtp_watch){
        .pool = pool, .deadline = deadline, .generation = mtp_process_generation()};
}

void mtp_unwatch_changes(struct mtp_watch *watch)
{
    /* If a back end has forked during the watch, the child has already reset its count. */
    if (watch->generation == mtp_process_generation())
        mtp_changes_unwatch(&watch->pool->store.changes);
}

static void flush(mtpool *pool, enum mtp_flush_choice which)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&pool->store, &in_flight);
    if (mtp_exchange_flush(&pool->domain.slabs, which))
        mtp_changes_note_move(&pool->store.changes);
    mtp_in_flight_end(&in_flight);
}

void mtp_flush_depots(mtpool *pool)
{
    flush(pool, MTP_ALL_MAGAZINES);
}

void mtp_sweep_slabs(mtpool *pool, size_t most)
{
    struct mtp_in_flight in_flight; /* live slabs are off their lists during the sweep */
    mtp_in_flight_begin(&pool->store, &in_flight);
    mtp_slabs_sweep(&pool->domain.slabs, most);
    mtp_changes_note_move(&pool->store.changes);
    mtp_in_flight_end(&in_flight);
}

void mtp_end_quarantine(mtpool *pool)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&pool->store, &in_flight);
    mtp_domain_end_quarantine(&pool->domain);
    mtp_changes_note_move(&pool->store.changes);
    mtp_in_flight_end(&in_flight);
}

void mtp_undo_drain(struct mtp_watch *watch, struct mtp_queue *queue)
{
    mtpool *pool = watch->pool;
    /* Blocks that a drain put behind a fence may still be waiting after the drain has ended. */
    if (load_relaxed(&pool->queues.blocks_awaiting_drain) && !mtp_queue_is_plain(queue)) {
        struct mtp_in_flight in_flight;
        mtp_in_flight_begin(&pool->store, &in_flight);
        if (mtp_queue_recall_from_drain(queue, watch->deadline))
            mtp_changes_note_move(&pool->store.changes);
        mtp_in_flight_end(&in_flight);
    }
    if (atomic_load(&pool->store.is_changing_limit))
        mtp_end_quarantine(pool);
}

void mtp_collect(struct mtp_watch *watch, enum mtp_advance advance)
{
    if (watch->pool->has_device)
        watch->poll = mtp_queues_advance(&watch->pool->queues, advance, watch->deadline);
    if (advance == MTP_CLOSE_AND_COLLECT || watch->poll.finished)
        mtp_flush_depots(watch->pool);
}

void mtp_collect_all(struct mtp_watch *watch)
{
    mtpool *pool = watch->pool;
    struct mtp_sweep *sweep = &mtp_supply_of(pool)->sweep;
    bool has_lock = mtp_lock_or_share(&sweep->lock, watch->deadline);
    /* Another thread's sweep is not enough if that thread is stalled, or had to skip a cache. */
    if (has_lock || mtp_deadline_has_passed(watch->deadline) ||
        !atomic_load(&sweep->was_complete)) {
        bool is_complete =
            !mtp_caches_reclaim(&pool->caches, NULL, MTP_ALL_CACHES, watch->deadline).incomplete;
        watch->caches_are_empty |= is_complete;
        if (has_lock) {
            atomic_store(&sweep->was_complete, is_complete);
            mtp_unlock(&sweep->lock);
        }
    }
    mtp_collect(watch, MTP_CLOSE_AND_COLLECT);
}

bool mtp_awaits_device(const struct mtp_watch *watch)
{
    return mtp_poll_result_is_pending(&watch->poll) || watch->poll.error ||
           load_relaxed(&watch->pool->queues.stranded_bytes);
}

mtpool_status mtp_wait_for_device(struct mtp_watch *watch)
{
    struct mtp_queues *queues = &watch->pool->queues;
    mtpool_status status = MTPOOL_OK;
    /* Two kinds of block need a second round, because they move to another queue once their streams
     * have finished: a block of an ended graph, and a block that returns to a stream that keeps its
     * blocks. */
    bool has_returning_blocks =
        queues->streams_keep_blocks && load_relaxed(&queues->bytes_awaiting_uses);
    for (int round = 0; round < 2 && status == MTPOOL_OK; round++) {
        uint64_t began = mtp_waiting_time();
        watch->frees = atomic_load(&queues->store->changes.frees);
        status = mtp_queues_wait_for_device(queues, watch->deadline);
        watch->is_synchronized = status == MTPOOL_OK && watch->caches_are_empty;
        watch->deadline = mtp_deadline_put_off(watch->deadline, began);
        if (!has_returning_blocks && !atomic_load(&queues->deferred.owner.unfenced))
            break;
    }
    return status;
}

mtpool_status mtp_collect_and_wait(struct mtp_watch *watch, bool waits_for_device)
{
    mtp_collect_all(watch);
    if (!waits_for_device || !mtp_awaits_device(watch))
        return MTPOOL_OK;
    mtpool_status status = mtp_wait_for_device(watch);
    mtp_flush_depots(watch->pool);
    return status;
}

bool mtp_is_synchronized(const struct mtp_watch *watch)
{
    return watch && watch->is_synchronized &&
           watch->frees == atomic_load(&watch->pool->store.changes.frees);
}

bool mtp_collect_without_waiting(mtpool *pool, enum mtp_victims victims)
{
    bool has_more = mtp_caches_reclaim(&pool->caches, NULL, victims, MTP_AT_ONCE).has_more;
    if (pool->has_device) {
        struct mtp_poll_result poll =
            mtp_queues_advance(&pool->queues, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE);
        has_more |= poll.finished || mtp_poll_result_is_pending(&poll) || poll.error;
    }
    flush(pool, victims == MTP_IDLE_CACHES ? MTP_IDLE_MAGAZINES : MTP_ALL_MAGAZINES);
    return has_more || mtp_queue_small_bytes(&pool->queues.plain);
}

void mtp_collect_spare(struct mtp_queue *queue)
{
    mtpool *pool = mtp_pool_of(queue);
    if (mtp_caches_reclaim(&pool->caches, NULL, MTP_SPARE_BLOCKS, MTP_AT_ONCE).bytes &&
        pool->has_device)
        mtp_queues_advance_for(queue);
    flush(pool,
          load_relaxed(&pool->domain.slabs.is_shared) ? MTP_IDLE_MAGAZINES : MTP_ALL_MAGAZINES);
}
