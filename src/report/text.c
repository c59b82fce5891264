/* The text report, which shows the state of a pool's memory and then what is using it. */
#include "base/size_text.h"
#include "report/formats.h"

#include <inttypes.h>

#define SIZE(bytes) (mtp_size_text(bytes).text)

static void print_share(struct mtp_output *out, const char *label, size_t bytes, size_t whole)
{
    size_t percent = whole ? (min_size(bytes, whole) * 100 + whole / 2) / whole : 0;
    mtp_print(out, "\n    %-10s %10s %4zu%%", label, SIZE(bytes), percent);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_bytes(struct mtp_output *out, const mtpool_stats *stats)
{
    mtp_print(out, "  %-12s %10s\n", "limit",
              stats->limit == SIZE_MAX ? "none" : SIZE(stats->limit));
    mtp_print(out, "  %-12s %10s in %zu chunk%s, peak %s", "reserved", SIZE(stats->reserved),
              stats->chunks, plural(stats->chunks), SIZE(stats->peak_reserved));
    if (stats->asleep)
        mtp_print(out, "\n  %-12s %10s", "asleep", SIZE(stats->asleep));
    size_t whole = stats->reserved + stats->asleep;
    print_share(out, "allocated", stats->allocated, whole);
    print_share(out, "cached", stats->cached, whole);
    print_share(out, "pending", stats->pending, whole);
    print_share(out, "free", stats->free, whole);
    if (stats->free_blocks > 0)
        mtp_print(out, " in %zu block%s, the largest %s", stats->free_blocks,
                  plural(stats->free_blocks), SIZE(stats->largest_free));
    print_share(out, "unusable", stats->unusable, whole);
    mtp_print(out, "\n  peak allocated %8s\n", SIZE(stats->peak_allocated));
    mtp_print(out, "  %-12s %10s\n", "metadata", SIZE(stats->metadata));
}

static void print_counters(struct mtp_output *out, const mtpool_stats *stats)
{
    mtp_print(out,
              "  back end: allocations %" PRIu64 ", frees %" PRIu64 ", synchronizations %" PRIu64
              "\n",
              stats->backend_allocs, stats->backend_frees, stats->synchronizations);
    mtp_print(out, "  refused: allocations %" PRIu64 ", frees %" PRIu64 "\n", stats->failed_allocs,
              stats->bad_frees);
}

static void print_sizes(struct mtp_output *out, const struct mtp_pool_snapshot *pool)
{
    bool has_heading = false;
    for (size_t i = 0; i < MTP_SIZE_BANDS; i++) {
        const struct mtp_size_band *band = &pool->bands[i];
        if (band->blocks == 0)
            continue;
        if (!has_heading)
            mtp_print(out, "  %-18s %10s %12s\n",
                      pool->live_includes_cached ? "live or cached" : "live blocks", "count",
                      "bytes");
        has_heading = true;
        mtp_print(out, "    up to %10s %10zu %12s\n", SIZE((size_t)1 << i), band->blocks,
                  SIZE(band->bytes));
    }
}

static void print_streams(struct mtp_output *out, const struct mtp_snapshot *snapshot,
                          const struct mtp_pool_snapshot *pool)
{
    if (pool->stream_count || pool->pending_deferred || pool->pending_in_graphs)
        mtp_print(out, "  %-18s %10s %12s\n", "streams", "allocated", "pending");
    for (size_t i = 0; i < pool->stream_count; i++) {
        const struct mtp_stream_snapshot *stream = mtp_snapshot_stream(snapshot, pool, i);
        if (stream->id)
            mtp_print(out, "    %-16" PRIu64, stream->id);
        else
            mtp_print(out, "    %-16s", "-");
        mtp_print(out, " %10s %12s  %s, native 0x%" PRIxPTR "\n", SIZE(stream->allocated),
                  SIZE(stream->pending), stream->state, stream->native);
    }
    if (pool->pending_deferred)
        mtp_print(out, "    %-27s %12s\n", "deferred frees", SIZE(pool->pending_deferred));
    if (pool->pending_in_graphs)
        mtp_print(out, "    %-27s %12s\n", "graph pools", SIZE(pool->pending_in_graphs));
}

static void print_accounts(struct mtp_output *out, const struct mtp_snapshot *snapshot,
                           const struct mtp_pool_snapshot *pool)
{
    if (pool->account_count)
        mtp_print(out, "  %-8s %7s %12s %12s %9s\n", "accounts", "live", "peak", "limit",
                  "refusals");
    for (size_t i = 0; i < pool->account_count; i++) {
        const struct mtp_account_snapshot *account =
            mtp_snapshot_account(snapshot, pool->first_account + i);
        mtp_print(out, "    %14s %12s %12s %9" PRIu64 "  ", SIZE(account->live),
                  SIZE(account->peak), account->limit == SIZE_MAX ? "none" : SIZE(account->limit),
                  account->refusals);
        mtp_print_quoted(out, account->name, MTPOOL_FORMAT_TEXT);
        mtp_print(out, "\n");
    }
}

void mtp_report_text(struct mtp_output *out, const struct mtp_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->pools.count; i++) {
        const struct mtp_pool_snapshot *pool = mtp_snapshot_pool(snapshot, i);
        mtp_print(out, "%spool ", i > 0 ? "\n" : "");
        mtp_print_quoted(out, pool->name, MTPOOL_FORMAT_TEXT);
        mtp_print(out, " on %s\n", pool->place);
        print_bytes(out, &pool->stats);
        print_counters(out, &pool->stats);
        print_sizes(out, pool);
        print_streams(out, snapshot, pool);
        print_accounts(out, snapshot, pool);
    }
}
