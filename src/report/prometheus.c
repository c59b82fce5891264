/* The report in Prometheus's text exposition format, which requires all samples of a metric to be
 * adjacent. */
#include "report/formats.h"
#include "report/namesakes.h"

#include <inttypes.h>
#include <string.h>

struct metric {
    const char *name; /* ends in _total for a counter */
    size_t offset;
    const char *help;
};

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "every statistic is read in the same way");
#define AT(member) offsetof(struct mtp_pool_snapshot, member)

static const struct metric pool_metrics[] = {
    {"reserved_bytes", AT(stats.reserved), "Memory held from the back end."},
    {"peak_reserved_bytes", AT(stats.peak_reserved), "The most memory held, since the last reset."},
    {"allocated_bytes", AT(stats.allocated), "Usable size of the live blocks."},
    {"peak_allocated_bytes", AT(stats.peak_allocated),
     "The most bytes in live blocks, since the last reset."},
    {"cached_bytes", AT(stats.cached), "Free memory kept for a size class or a thread."},
    {"pending_bytes", AT(stats.pending),
     "Free memory tied to a stream or graph pool, or awaiting release."},
    {"free_bytes", AT(stats.free), "Free memory in the shared pool."},
    {"unusable_bytes", AT(stats.unusable),
     "Alignment slack, and what the back end failed to take back."},
    {"asleep_bytes", AT(stats.asleep), "Memory that a sleeping pool needs again to wake."},
    {"metadata_bytes", AT(stats.metadata), "Host memory for the pool's own records."},
    {"limit_bytes", AT(stats.limit), "The most memory that the pool may hold."},
    {"page_size_bytes", AT(stats.page_size), "The unit of virtual memory, or 0 for plain chunks."},
    {"chunks", AT(stats.chunks), "Chunks held from the back end."},
    {"free_blocks", AT(stats.free_blocks), "Holes in the shared pool."},
    {"smallest_free_bytes", AT(stats.smallest_free), "The smallest hole."},
    {"largest_free_bytes", AT(stats.largest_free), "The largest hole."},
    {"streams", AT(attached_streams), "Attached streams."},
    {"backend_allocs_total", AT(stats.backend_allocs), "Back-end allocations and commits."},
    {"backend_frees_total", AT(stats.backend_frees), "Back-end frees and decommits."},
    {"synchronizations_total", AT(stats.synchronizations), "Waits for the whole device."},
    {"failed_allocs_total", AT(stats.failed_allocs), "Requests that failed."},
    {"bad_frees_total", AT(stats.bad_frees), "Frees of foreign, interior or freed pointers."},
};

#define AT_ACCOUNT(member) offsetof(struct mtp_account_snapshot, member)

static const struct metric account_metrics[] = {
    {"account_live_bytes", AT_ACCOUNT(live), "Usable size of the account's live blocks."},
    {"account_peak_bytes", AT_ACCOUNT(peak), "The most bytes that the account has had."},
    {"account_limit_bytes", AT_ACCOUNT(limit), "The most bytes that the account may have."},
    {"account_refusals_total", AT_ACCOUNT(refusals), "Requests that the account's limit refused."},
};

static void print_heading(struct mtp_output *out, const struct metric *metric)
{
    mtp_print(out, "# HELP mtpool_%s %s\n# TYPE mtpool_%s %s\n", metric->name, metric->help,
              metric->name, strstr(metric->name, "_total") ? "counter" : "gauge");
}

/* Prints one sample of the account, or of the pool if `account` is NULL. */
static void print_sample(struct mtp_output *out, const struct metric *metric, const char *file,
                         const struct mtp_pool_snapshot *pool,
                         const struct mtp_account_snapshot *account)
{
    mtp_print(out, "mtpool_%s{pool=", metric->name);
    mtp_print_quoted(out, mtp_unique_label(pool->name, pool->namesake).text,
                     MTPOOL_FORMAT_PROMETHEUS);
    mtp_print(out, ",place=");
    mtp_print_quoted(out, pool->place, MTPOOL_FORMAT_PROMETHEUS);
    if (account) {
        mtp_print(out, ",account=");
        mtp_print_quoted(out, mtp_unique_label(account->name, account->namesake).text,
                         MTPOOL_FORMAT_PROMETHEUS);
    }
    if (file) {
        mtp_print(out, ",file=");
        mtp_print_quoted(out, file, MTPOOL_FORMAT_PROMETHEUS);
    }

    uint64_t value;
    memcpy(&value, (account ? (const char *)account : (const char *)pool) + metric->offset,
           sizeof value);
    if (value == SIZE_MAX)
        mtp_print(out, "} +Inf\n");
    else
        mtp_print(out, "} %" PRIu64 "\n", value);
}

void mtp_report_prometheus(struct mtp_output *out, const struct mtp_snapshot *snapshot)
{
    for (size_t metric = 0; metric < countof(pool_metrics); metric++) {
        print_heading(out, &pool_metrics[metric]);
        for (size_t i = 0; i < snapshot->pools.count; i++)
            print_sample(out, &pool_metrics[metric], snapshot->file, mtp_snapshot_pool(snapshot, i),
                         NULL);
    }
    for (size_t metric = 0; metric < countof(account_metrics) && snapshot->accounts.count;
         metric++) {
        print_heading(out, &account_metrics[metric]);
        for (size_t i = 0; i < snapshot->accounts.count; i++) {
            const struct mtp_account_snapshot *account = mtp_snapshot_account(snapshot, i);
            print_sample(out, &account_metrics[metric], snapshot->file,
                         mtp_snapshot_pool(snapshot, account->pool), account);
        }
    }
}
