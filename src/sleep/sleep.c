/* mtpool_sleep() gives a pool's device memory to the driver while its blocks keep their addresses,
 * and mtpool_wake() maps memory there again. plan.c lists what to unmap and what to save, backup.c
 * gets host memory for the contents, and transfer.c does the copying and mapping.
 *
 * A sleep that fails leaves the pool in one of two states:
 *
 * - If no piece has been unmapped and no copy can still be running, the sleep is cancelled. The
 *   pool is awake and its blocks are intact, though it may have released its unused memory.
 * - Otherwise the pool is partly asleep, and refuses allocations. mtpool_wake() restores it.
 *   Another mtpool_sleep() finishes the job, with the mode and backup pool of the first call.
 *
 * A wake that fails leaves the pool asleep and keeps the saved contents, so it can be repeated.
 *
 * The heap does not know that its pool sleeps. Blocks are freed as usual, and only the store knows
 * which pieces lack their memory, so trimming, decay and destroying need no special case. The
 * operations that would interfere are kept out as follows:
 *
 *   allocating            Slow paths refuse while `store.sleep` is set. There are no cache hits,
 *                         since the caches are emptied, and they stay empty because the sleep
 *                         watches the pool's change counter (base/changes.h).
 *   growing               The store refuses too, and the sleep waits for the threads that were
 *                         already in flight.
 *   moving pieces         The same holds as for growing. The sleep's trim then unmaps the old
 *                         addresses of the pieces that were moved (supply/alias.h).
 *   exporting             It is refused, unless the block was exported before and so is mapped.
 *   releasing             It waits at the store's `chunk_gate` while pieces are transferred.
 *   beginning a capture   It waits at the capture gate.
 *   configuring           It waits for the `configuring` lock, as does another sleep or wake.
 *
 * An allocation that races with the start of a sleep may succeed. That is harmless: its block is in
 * committed memory, all of which is mapped again at the wake, and it has no contents to lose
 * yet. */
#include "api/arguments.h"
#include "base/size_text.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "pool/attachment.h"
#include "sleep/backup.h"
#include "sleep/transfer.h"
#include "stream/capturing.h"
#include "supply/neighbours.h"
#include "supply/reclaim.h"

/* The record of one sleep, which lasts until the wake or until the sleep is cancelled. It is
 * attached to the pool so that destroying a sleeping pool frees it too. It counts among the backup
 * pool's `borrowers`, which keeps that pool from being destroyed. */
struct mtp_sleep {
    struct mtp_attachment attachment;
    mtpool *pool;
    mtpool_sleep_mode mode;
    mtpool *backup; /* NULL if the contents are discarded */
    struct mtp_plan plan;
    bool is_under_way; /* the sleep cannot be cancelled now, and only mtpool_wake() ends it */
    bool is_complete;  /* every piece of the plan is unmapped */
};

/* ---- The record of a sleep ---- */

static void destroy(struct mtp_attachment *attachment)
{
    struct mtp_sleep *sleep = container_of(attachment, struct mtp_sleep, attachment);
    if (sleep->backup) {
        /* In the child of a fork, the copies belong to the parent process. */
        if (!sleep->pool->is_lost_to_fork)
            mtp_backup_free(&sleep->plan, sleep->backup);
        atomic_fetch_sub(&sleep->backup->store.borrowers, 1);
    }
    mtp_plan_destroy(&sleep->plan);
    mtp_meta_free(&sleep->pool->meta, sleep, sizeof *sleep);
}

/* begin() and end() take the pool's control lock, which a capture holds while it closes the capture
 * gate. Calling them from inside that gate could deadlock. */
static struct mtp_sleep *begin(mtpool *pool, mtpool_sleep_mode mode, mtpool *backup)
{
    struct mtp_sleep *sleep = mtp_meta_alloc(&pool->meta, sizeof *sleep);
    if (!sleep)
        return NULL;
    *sleep =
        (struct mtp_sleep){.attachment.end = destroy, .pool = pool, .mode = mode, .backup = backup};
    if (backup)
        atomic_fetch_add(&backup->store.borrowers, 1);
    mtp_pool_attach(pool, &sleep->attachment);
    mtp_changes_watch(&pool->store.changes);
    return sleep;
}

static void end(struct mtp_sleep *sleep)
{
    mtpool *pool = sleep->pool;
    atomic_store(&pool->store.sleep, NULL);
    mtp_changes_unwatch(&pool->store.changes);
    mtp_pool_detach(pool, &sleep->attachment);
    destroy(&sleep->attachment);
}

/* ---- Helpers for both sleeping and waking ---- */

/* Runs `action` while no graph capture can begin. Fails if a capture is already open. */
static mtpool_status outside_captures(struct mtp_sleep *sleep,
                                      mtpool_status (*action)(struct mtp_sleep *sleep))
{
    if (!mtp_queues_hold_off_captures(&sleep->pool->queues))
        return mtp_refuse_during_capture();
    mtpool_status status = action(sleep);
    mtp_queues_allow_captures(&sleep->pool->queues);
    return status;
}

/* Releases unused memory, so that the wake need not map it again. A private pool keeps its unused
 * memory, because graphs may replay on its freed blocks. */
static mtpool_status drop_unused(mtpool *pool)
{
    return pool->store.is_private ? MTPOOL_OK : mtp_trim(pool, 0, true, MTP_NEVER);
}

/* ---- Sleeping ---- */

static mtpool_status stop_allocations(struct mtp_sleep *sleep)
{
    mtpool *pool = sleep->pool;
    atomic_store(&pool->store.sleep, sleep);
    if (mtp_caches_reclaim(&pool->caches, NULL, MTP_ALL_CACHES, MTP_NEVER).incomplete)
        return mtp_note_cause(MTPOOL_UNAVAILABLE,
                              "the kernel offers no way to empty other threads' caches");
    mtp_grace_await(&pool->store.threads_in_flight, MTP_NEVER);
    return MTPOOL_OK;
}

/* Makes the plan and allocates the host memory for the copies. A pool that is partly asleep keeps
 * its plan, less the pieces that have been released since. */
static mtpool_status prepare_plan(struct mtp_sleep *sleep)
{
    if (sleep->is_under_way) {
        mtp_plan_refresh(&sleep->plan, sleep->pool);
        return MTPOOL_OK;
    }
    mtpool_status status = mtp_plan_make(&sleep->plan, sleep->pool, sleep->mode);
    return status == MTPOOL_OK && sleep->backup ? mtp_backup_take(&sleep->plan, sleep->backup)
                                                : status;
}

/* Saves and unmaps the pieces. After a failure the sleep can be cancelled only if no piece has been
 * unmapped and no copy is still running. */
static mtpool_status move_out(struct mtp_sleep *sleep)
{
    struct mtp_store *store = &sleep->pool->store;
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, mtp_transfer_out(store, &sleep->plan));
    sleep->is_complete = failure.status == MTPOOL_OK;
    sleep->is_under_way |= sleep->is_complete || load_relaxed(&store->asleep) ||
                           mtp_store_synchronize(store) != MTPOOL_OK;
    return mtp_recall_failure(&failure);
}

static mtpool_status fall_asleep(struct mtp_sleep *sleep)
{
    mtpool *pool = sleep->pool;
    mtpool_status status = stop_allocations(sleep);
    if (status == MTPOOL_OK)
        status = mtp_queues_wait_for_device(&pool->queues, MTP_NEVER);
    if (status == MTPOOL_OK)
        status = drop_unused(pool);
    if (status != MTPOOL_OK)
        return status;
    mtp_gate_close(&pool->store.chunk_gate);
    if ((status = prepare_plan(sleep)) == MTPOOL_OK)
        status = move_out(sleep);
    mtp_gate_open(&pool->store.chunk_gate);
    return status;
}

static mtpool_status put_to_sleep(mtpool *pool, mtpool_sleep_mode mode, mtpool *backup)
{
    struct mtp_sleep *sleep = atomic_load(&pool->store.sleep);
    if (!sleep && !(sleep = begin(pool, mode, backup)))
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    struct mtp_first_failure failure = {0};
    if (!sleep->is_complete)
        mtp_keep_first_failure(&failure, outside_captures(sleep, fall_asleep));
    if (!sleep->is_under_way)
        end(sleep);
    else if (failure.status)
        return mtp_note_cause(failure.status, "it is partly asleep; sleep again, or wake it: %s",
                              failure.cause);
    return mtp_recall_failure(&failure);
}

static mtpool_status check_request(const mtpool *pool, mtpool_sleep_mode mode, const mtpool *backup)
{
    if ((unsigned)mode > MTPOOL_SLEEP_SAVE_ALL)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown mode %d", (int)mode);
    if (!pool->is_virtual || !pool->store.backend.copy)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              pool->store.is_private
                                  ? "a private pool can sleep only with virtual=on in it and its "
                                    "parent, no source, and no reserve in the parent"
                                  : "only a pool with virtual=on can sleep, on a device that has "
                                    "virtual memory and can copy it");
    /* The backup pool must not be able to sleep itself, since it might do so with the copies in
     * it. */
    if (mode != MTPOOL_SLEEP_DISCARD &&
        (!backup || backup->is_lost_to_fork || !mtp_pool_has_cpu_access(backup) ||
         backup->store.backend.copy))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "saving needs a backup pool of host memory, such as \"cuda-pinned\"");
    return MTPOOL_OK;
}

mtpool_status mtpool_sleep(mtpool *pool, mtpool_sleep_mode mode, mtpool *backup)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    MTP_POSTPONE_CANCELLATION();
    if ((status = check_request(pool, mode, backup)) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->configuring);
        status = put_to_sleep(pool, mode, mode == MTPOOL_SLEEP_DISCARD ? NULL : backup);
        pthread_mutex_unlock(&pool->configuring);
    }
    return mtp_set_last_error(pool, __func__, status);
}

/* ---- Waking ---- */

/* Checks first that everything will fit. Otherwise a hopeless wake would take all of the device's
 * free memory, piece by piece, before it failed. */
static mtpool_status check_room(mtpool *pool)
{
    size_t needed = load_relaxed(&pool->store.asleep);
    size_t room = mtp_store_room(&pool->store);
    if (needed > room)
        return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "its limit leaves room for %s",
                              mtp_size_text(room).text);
    size_t total;
    if (mtp_ask_memory_left(pool, &room, &total) && needed > room)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "the device has %s free",
                              mtp_size_text(room).text);
    return MTPOOL_OK;
}

/* Maps and restores the pieces. After a failure it unmaps them again, so that others can use the
 * memory. */
static mtpool_status move_in(struct mtp_sleep *sleep)
{
    struct mtp_store *store = &sleep->pool->store;
    struct mtp_first_failure failure = {0};
    mtp_gate_close(&store->chunk_gate);
    mtp_plan_refresh(&sleep->plan, sleep->pool);
    mtp_keep_first_failure(&failure, mtp_transfer_in(store, &sleep->plan));
    if (failure.status)
        sleep->is_complete = mtp_store_synchronize(store) == MTPOOL_OK &&
                             mtp_transfer_out(store, &sleep->plan) == MTPOOL_OK;
    mtp_gate_open(&store->chunk_gate);
    return mtp_recall_failure(&failure);
}

static mtpool_status try_waking(struct mtp_sleep *sleep)
{
    mtpool_status status = drop_unused(sleep->pool);
    if (status == MTPOOL_OK)
        status = check_room(sleep->pool);
    return status == MTPOOL_OK ? move_in(sleep) : status;
}

/* After a shortage this trims other pools and tries once more. This pool's `chunk_gate` must be
 * open during those trims, since the other pools' wakes may be trimming this pool. */
static mtpool_status wake(struct mtp_sleep *sleep)
{
    mtpool *pool = sleep->pool;
    mtpool_status status = outside_captures(sleep, try_waking);
    if (mtp_is_shortage(status)) {
        mtp_trim_neighbours(&(struct mtp_request){.pool = pool}, status,
                            mtp_deadline_in(MTP_REQUEST_TIMEOUT));
        status = outside_captures(sleep, try_waking);
    }
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, status);
    if (status == MTPOOL_OK)
        end(sleep);
    else if (mtp_is_shortage(status))
        return mtp_note_cause(status, "it stays asleep, since it needs %s: %s",
                              mtp_size_text(load_relaxed(&pool->store.asleep)).text, failure.cause);
    return status;
}

mtpool_status mtpool_wake(mtpool *pool)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    MTP_POSTPONE_CANCELLATION();
    pthread_mutex_lock(&pool->configuring);
    struct mtp_sleep *sleep = atomic_load(&pool->store.sleep);
    if (sleep)
        status = wake(sleep);
    pthread_mutex_unlock(&pool->configuring);
    return mtp_set_last_error(pool, __func__, status);
}
