/* The two passes over the heaps that recover stranded blocks: see stranded.h. */
#include "stream/stranded.h"

static void mark_seen(void *context, const struct mtp_heap_entry *span)
{
    (void)context;
    struct mtp_block first;
    if (!mtp_span_view(span->span, &first))
        return;
    for (size_t i = 0; i < first.count; i++) {
        uint16_t stranded = MTP_STATE_STRANDED;
        compare_swap(&first.state[i], &stranded, MTP_STATE_STRANDED_SEEN);
    }
}

static void free_seen(void *context, const struct mtp_heap_entry *span)
{
    struct mtp_queues *queues = context;
    struct mtp_block first;
    if (!mtp_span_view(span->span, &first))
        return;
    for (size_t i = 0; i < first.count; i++) {
        if (atomic_load(&first.state[i]) != MTP_STATE_STRANDED_SEEN ||
            !mtp_block_is_current(&first))
            continue;
        atomic_store(&first.state[i], MTP_STATE_FREE);
        atomic_fetch_sub(&queues->stranded_bytes, first.size);
        mtp_counter_restore(
            &queues->store->map.handed_out,
            mtp_counter_shard_for_block(queues->slabs, first.size_class, first.span), first.size);
        union mtp_word entry[] = {{.block = (void *)(first.address + i * first.size)},
                                  {.state = &first.state[i]}};
        mtp_queue_give(&queues->plain, first.size_class, entry, 1);
    }
}

bool mtp_stranded_begin_recovery(struct mtp_queues *queues)
{
    /* A stranded block does not record which graphs use it, so no graph pool may exist. */
    if (!atomic_load(&queues->stranded_bytes) || atomic_load(&queues->live_graphs) ||
        !mtp_try_lock(&queues->recovery))
        return false;
    MTP_FOR_EACH_HEAP (heap, queues->domain)
        mtp_heap_visit_spans(heap, mark_seen, NULL);
    return true;
}

void mtp_stranded_end_recovery(struct mtp_queues *queues, bool device_was_idle)
{
    if (device_was_idle && !atomic_load(&queues->live_graphs))
        MTP_FOR_EACH_HEAP (heap, queues->domain)
            mtp_heap_visit_spans(heap, free_seen, queues);
    mtp_unlock(&queues->recovery);
}
