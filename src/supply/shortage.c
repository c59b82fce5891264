#include "supply/shortage.h"

#include "base/size_text.h"
#include "pool/stats.h"

#include <stdio.h>

struct device_memory {
    bool known;
    size_t available;
    size_t total;
};

static const char *advice_on_pending(const struct mtp_request *request, mtpool_status status)
{
    if (request->flags & MTPOOL_NO_WAIT)
        return "Freed memory is pending on device work: retry later, or without MTPOOL_NO_WAIT";
    if (status == MTPOOL_NOT_READY)
        return "Freed memory is pending: end the graph capture, or reserve memory before it begins";
    return "Freed memory is pending on device work: synchronize and retry, or raise oom_wait";
}

/* Whether these unused bytes would have served the request, had they been contiguous. Even a full
 * pool has small holes and a few partly used slabs, so less than 1% of the pool is not blamed. */
static bool would_serve(size_t unused, size_t size, const mtpool_stats *stats)
{
    return unused >= size && unused >= stats->reserved / 100;
}

static const char *advice(const struct mtp_request *request, mtpool_status status, bool has_pending,
                          const mtpool_stats *stats, const struct device_memory *device)
{
    size_t size = request->exact.size;
    if (!mtp_is_shortage(status) && (!has_pending || status != MTPOOL_NOT_READY))
        return "The pool could not get or release memory for the reason above";
    if (has_pending)
        return advice_on_pending(request, status);
    if (request->flags & MTPOOL_NO_GROW)
        return "The request has MTPOOL_NO_GROW, and no free block is large enough";
    if (status == MTPOOL_LIMIT_EXCEEDED && size > stats->limit)
        return "The request is larger than the limit: raise the limit, or ask for less";
    if (status == MTPOOL_OUT_OF_MEMORY && size > mtp_store_capacity(&request->pool->store))
        return "The request is larger than the whole place: ask for less";
    if (request->pool->store.hooks.add && status == MTPOOL_OUT_OF_MEMORY)
        return "The back end or the chunk hook has no more: free blocks, or ask for less";
    if (request->is_direct && stats->free >= size)
        return "The free memory is in shared chunks, which a block above direct_above cannot use: "
               "raise direct_above, or the limit";
    if (stats->largest_free >= size)
        return "Unused memory could not be reshaped: raise oom_wait, or lower the alignment";
    if (would_serve(stats->free, size, stats))
        return request->pool->is_virtual || request->pool->store.hooks.add
                   ? "The free memory is fragmented: free long-lived blocks first, or raise the "
                     "limit"
                   : "The free memory is fragmented: try virtual=on, or free long-lived blocks "
                     "first";
    /* The search has emptied the caches, so any cached bytes are in partly used slabs. */
    if (would_serve(stats->cached, size, stats))
        return "The unused memory is in partly used slabs, which serve only their own block sizes: "
               "free the small blocks that remain there, or raise the limit";
    if (request->pool->store.is_private && stats->free)
        return "A private pool keeps its unused memory until it is trimmed: trim it, or free "
               "blocks";
    if (status == MTPOOL_LIMIT_EXCEEDED && request->pool->lender && stats->limit == SIZE_MAX)
        return "The parent pool refused the memory: raise its limit or max_alloc, or free blocks";
    if (status == MTPOOL_LIMIT_EXCEEDED)
        return "The pool is at its limit: raise the limit, or free blocks";
    if (device->known && device->available < size && stats->reserved + size <= device->total)
        return "Another process or allocator holds the rest of the memory: stop it, or limit it";
    return "The back end has no more: free blocks, or ask for less";
}

void mtp_explain_shortage(const struct mtp_request *request, mtpool_status status, bool has_pending)
{
    mtpool *pool = request->pool;
    if (request->flags & MTP_SILENT)
        return;
    add_relaxed(&pool->failed_allocs, !(request->flags & MTP_SPECULATIVE));
    char cause[MTP_CAUSE_SIZE + sizeof ": "] = "";
    if (*mtp_cause())
        snprintf(cause, sizeof cause, ": %s", mtp_cause());

    struct device_memory device = {0};
    char device_text[2 * sizeof(struct mtp_size_text) + 32] = "";
    device.known = status == MTPOOL_OUT_OF_MEMORY && mtp_flags_allow_maintenance(request->flags) &&
                   mtp_ask_memory_left(pool, &device.available, &device.total);
    if (device.known)
        snprintf(device_text, sizeof device_text, "; the place has %s free of %s",
                 mtp_size_text(device.available).text, mtp_size_text(device.total).text);

    mtpool_stats stats = mtp_gather_stats(pool);
    mtp_stats_reconcile(&stats);
    mtp_fail(
        status,
        "pool \"%s\" on %s cannot allocate %s (%zu bytes)%s. %s. Limit %s; reserved %s: "
        "allocated %s, cached %s, pending %s, free %s, unusable %s; the largest free block %s%s",
        pool->name, pool->place, mtp_size_text(request->asked).text, request->asked, cause,
        advice(request, status, has_pending, &stats, &device),
        stats.limit == SIZE_MAX ? "none" : mtp_size_text(stats.limit).text,
        mtp_size_text(stats.reserved).text, mtp_size_text(stats.allocated).text,
        mtp_size_text(stats.cached).text, mtp_size_text(stats.pending).text,
        mtp_size_text(stats.free).text, mtp_size_text(stats.unusable).text,
        mtp_size_text(stats.largest_free).text, device_text);
}
