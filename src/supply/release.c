#include "supply/release.h"

#include "base/assert.h"
#include "chunk/in_flight.h"
#include "stream/capturing.h"
#include "supply/huge_pages.h"
#include "supply/state.h"

size_t mtp_unused_bytes(mtpool *pool)
{
    size_t taken = mtp_domain_taken_bytes(&pool->domain) + load_relaxed(&pool->store.lent);
    return subtract_or_zero(load_relaxed(&pool->store.reserved) +
                                load_relaxed(&pool->store.purged) +
                                load_relaxed(&mtp_supply_of(pool)->aliases.bytes),
                            taken);
}

/* The memory that one release has taken out of the heaps. */
struct batch {
    mtpool *pool;
    const struct mtp_release *release;
    struct mtp_unused unused[MTP_MOST_HEAPS];
    struct mtp_link *aliases;
    size_t bytes;
    struct mtp_first_failure failure;
};

static struct mtp_unused *unused_of(struct batch *batch, const struct mtp_heap *heap)
{
    return &batch->unused[heap != mtp_pool_heap(batch->pool)];
}

static mtp_deadline deadline_of(const struct batch *batch)
{
    return batch->release->watch ? batch->release->watch->deadline : MTP_AT_ONCE;
}

/* Takes the plain chunk with these bounds out of the heap, if all of it is free. */
static void take_chunk_at(struct mtp_heap *heap, struct mtp_range bounds, struct mtp_unused *unused)
{
    const struct mtp_shape shape = {.size = mtp_range_size(bounds), .alignment = 1};
    struct mtp_commit commit;
    if (mtp_heap_begin_commit_at(heap, &shape, bounds.start, NULL, 0, &commit) != MTP_COMMIT_BEGUN)
        return;
    struct mtp_span *span = commit.span;
    if (span->chunk->use == MTP_CHUNK_SHARED && span->size == mtp_range_size(span->chunk->usable)) {
        mtp_list_push(&unused->chunks, &span->link);
        unused->found = span->size;
    } else {
        mtp_heap_end_commit(heap, &commit, true);
        mtp_heap_give(heap, span, span->owner);
    }
}

static bool take(struct batch *batch, enum mtp_unused_choice choice)
{
    bool found = false;
    MTP_FOR_EACH_HEAP (heap, &batch->pool->domain) {
        struct mtp_unused *unused = unused_of(batch, heap);
        *unused =
            (struct mtp_unused){.marks = batch->release->marks,
                                .wanted = subtract_or_zero(batch->release->wanted, batch->bytes)};
        if (mtp_range_size(batch->release->chunk)) {
            if (!found)
                take_chunk_at(heap, batch->release->chunk, unused);
        } else if (!batch->release->heap || heap == batch->release->heap) {
            mtp_heap_take_unused(heap, choice, unused);
        }
        batch->bytes += unused->found;
        found |= unused->chunks || unused->spans;
    }
    return found;
}

/* Returns to the heaps whatever the batch still holds, as decommitted where it has been
 * released. */
static void restore(struct batch *batch)
{
    MTP_FOR_EACH_HEAP (heap, &batch->pool->domain)
        mtp_heap_restore_unused(unused_of(batch, heap));
    mtp_aliases_put_back(batch->pool, &batch->aliases);
}

static void give_back(struct batch *batch)
{
    MTP_ASSERT(!batch->aliases);
    struct mtp_store *store = &batch->pool->store;
    MTP_FOR_EACH_HEAP (heap, &batch->pool->domain) {
        struct mtp_unused *unused = unused_of(batch, heap);
        for (struct mtp_chunk *chunk; (chunk = mtp_unused_pop_chunk(heap, unused));)
            mtp_keep_first_failure(&batch->failure, mtp_store_release(store, chunk));
        for (struct mtp_link *link = unused->spans; link; link = link->next) {
            struct mtp_span *span = container_of(link, struct mtp_span, link);
            mtp_huge_pages_break_up(span->chunk, mtp_span_range(span));
            mtp_keep_first_failure(&batch->failure,
                                   mtp_store_decommit(store, span->chunk, mtp_span_range(span)));
        }
    }
    restore(batch);
}

/* Waits until the device has finished with the batch. Returns false if that failed. */
static bool synchronize(struct batch *batch)
{
    mtpool *pool = batch->pool;
    if ((!batch->bytes && !batch->aliases) || !mtp_release_waits_for_device(pool) ||
        mtp_is_synchronized(batch->release->watch))
        return true;
    mtpool_status status = mtp_queues_wait_for_device(&pool->queues, deadline_of(batch));
    mtp_keep_first_failure(&batch->failure, status);
    return status == MTPOOL_OK;
}

static MTP_NOINLINE void release_batch(struct batch *batch, bool retries)
{
    mtpool_status retried = retries ? mtp_store_retry_refused(&batch->pool->store) : MTPOOL_OK;
    if (!batch->release->ignores_old_refusals)
        mtp_keep_first_failure(&batch->failure, retried);
    bool has_pages = batch->unused[0].spans || batch->unused[1].spans || batch->aliases;
    if (!synchronize(batch))
        return;
    /* Aliases go first, since the driver keeps a piece's memory for as long as any mapping
     * remains. */
    mtpool_status unmapped = mtp_aliases_unmap(batch->pool, &batch->aliases);
    mtp_keep_first_failure(&batch->failure, unmapped);
    if (unmapped != MTPOOL_OK)
        return;
    give_back(batch);
    /* Decommitting may have left whole ranges empty, so release those too. A direct chunk that was
     * freed meanwhile is not covered by the synchronize, so it stays. */
    if (has_pages && take(batch, MTP_UNUSED_EMPTY))
        give_back(batch);
}

mtpool_status mtp_release(mtpool *pool, struct mtp_release release)
{
    MTP_ASSERT(!release.watch || release.watch->pool == pool);
    struct batch batch = {.pool = pool, .release = &release};
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&pool->store, &in_flight);
    bool retries =
        release.choice > MTP_UNUSED_DIRECT && !mtp_mpsc_stack_is_empty(&pool->store.refused);
    bool found = take(&batch, release.choice);
    if (release.choice > MTP_UNUSED_DIRECT)
        batch.aliases = mtp_aliases_take(pool);
    if (found || batch.aliases || retries) {
        /* A synchronize would break a graph capture. Drivers may also synchronize as they free
         * memory, so captures are kept out until the whole batch is done. */
        struct mtp_gate *gate = mtp_store_capture_gate(&pool->store);
        if (!mtp_release_waits_for_device(pool)) {
            release_batch(&batch, retries);
        } else if (mtp_gate_try_enter(gate)) {
            release_batch(&batch, retries);
            mtp_gate_leave(gate);
        } else {
            mtp_keep_first_failure(&batch.failure, mtp_refuse_during_capture());
        }
        restore(&batch);
        mtp_changes_note_move(&pool->store.changes);
    }
    mtp_in_flight_end(&in_flight);
    if (release.found)
        *release.found = batch.bytes;
    return mtp_recall_failure(&batch.failure);
}
