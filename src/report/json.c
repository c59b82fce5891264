/* The JSON report. Keys may be added freely; any other change must increase FORMAT_VERSION. */
#include "report/formats.h"

#include <inttypes.h>

enum {
    FORMAT_VERSION = 1
};

/* Addresses are printed as strings, because many JSON readers round numbers to 53 bits. */
static void print_address(struct mtp_output *out, const char *key, uintptr_t address)
{
    mtp_json_key(out, key);
    mtp_print(out, "\"0x%" PRIxPTR "\"", address);
}

/* Prints the number, or null if it equals `none`. */
static void print_unless(struct mtp_output *out, const char *key, uint64_t number, uint64_t none)
{
    if (number == none)
        mtp_json_null(out, key);
    else
        mtp_json_number(out, key, number);
}

static void print_stats(struct mtp_output *out, const mtpool_stats *stats)
{
    mtp_json_number(out, "reserved", stats->reserved);
    mtp_json_number(out, "peak_reserved", stats->peak_reserved);
    mtp_json_number(out, "allocated", stats->allocated);
    mtp_json_number(out, "peak_allocated", stats->peak_allocated);
    mtp_json_number(out, "cached", stats->cached);
    mtp_json_number(out, "pending", stats->pending);
    mtp_json_number(out, "free", stats->free);
    mtp_json_number(out, "unusable", stats->unusable);
    mtp_json_number(out, "metadata", stats->metadata);
    print_unless(out, "limit", stats->limit, SIZE_MAX);
    mtp_json_number(out, "chunks", stats->chunks);
    mtp_json_number(out, "free_blocks", stats->free_blocks);
    mtp_json_number(out, "smallest_free", stats->smallest_free);
    mtp_json_number(out, "largest_free", stats->largest_free);
    mtp_json_number(out, "backend_allocs", stats->backend_allocs);
    mtp_json_number(out, "backend_frees", stats->backend_frees);
    mtp_json_number(out, "synchronizations", stats->synchronizations);
    mtp_json_number(out, "failed_allocs", stats->failed_allocs);
    mtp_json_number(out, "bad_frees", stats->bad_frees);
    mtp_json_number(out, "page_size", stats->page_size);
    mtp_json_number(out, "asleep", stats->asleep);
}

static void print_steps(struct mtp_output *out, const struct mtp_pool_snapshot *pool)
{
    mtp_json_open(out, "steps", '{');
    for (size_t step = 0; step < MTP_SUPPLY_STEPS; step++)
        mtp_json_number(out, mtp_step_name(step), pool->step_runs[step]);
    mtp_json_close(out, '}');
}

static void print_sizes(struct mtp_output *out, const struct mtp_pool_snapshot *pool)
{
    mtp_json_open(out, "sizes", '[');
    for (size_t i = 0; i < MTP_SIZE_BANDS; i++) {
        if (pool->bands[i].blocks == 0)
            continue;
        mtp_json_open(out, NULL, '{');
        mtp_json_number(out, "up_to", UINT64_C(1) << i);
        mtp_json_number(out, "blocks", pool->bands[i].blocks);
        mtp_json_number(out, "bytes", pool->bands[i].bytes);
        mtp_json_close(out, '}');
    }
    mtp_json_close(out, ']');
}

static void print_stream(struct mtp_output *out, const struct mtp_stream_snapshot *stream)
{
    mtp_json_open(out, NULL, '{');
    print_unless(out, "id", stream->id, 0);
    print_address(out, "native", stream->native);
    mtp_json_string(out, "state", stream->state);
    mtp_json_number(out, "allocated", stream->allocated);
    mtp_json_number(out, "pending", stream->pending);
    mtp_json_close(out, '}');
}

static void print_account(struct mtp_output *out, const struct mtp_account_snapshot *account)
{
    mtp_json_open(out, NULL, '{');
    mtp_json_string(out, "name", account->name);
    mtp_json_number(out, "live", account->live);
    mtp_json_number(out, "peak", account->peak);
    print_unless(out, "limit", account->limit, SIZE_MAX);
    mtp_json_number(out, "refusals", account->refusals);
    mtp_json_close(out, '}');
}

static void print_region(struct mtp_output *out, const struct mtp_region *region)
{
    static const char *const states[] = {
        [MTP_REGION_ALLOCATED] = "allocated", [MTP_REGION_SLAB] = "slab",
        [MTP_REGION_CACHED] = "cached",       [MTP_REGION_PENDING] = "pending",
        [MTP_REGION_FREE] = "free",
    };
    mtp_json_open(out, NULL, '{');
    mtp_json_number(out, "offset", region->address - region->chunk_base);
    mtp_json_number(out, "size", region->size);
    mtp_json_string(out, "state", states[region->state]);
    if (region->stream)
        mtp_json_number(out, "stream", region->stream);
    if (region->state == MTP_REGION_SLAB) {
        mtp_json_number(out, "block_size", region->block_size);
        mtp_json_number(out, "live_blocks", region->live_blocks);
    }
    mtp_json_close(out, '}');
}

/* Prints the regions that lie in the same chunk as `first`, and returns the region after them. */
static const struct mtp_region *print_chunk(struct mtp_output *out, const struct mtp_region *first,
                                            const struct mtp_region *end)
{
    mtp_json_open(out, NULL, '{');
    print_address(out, "base", first->chunk_base);
    mtp_json_number(out, "size", first->chunk_size);
    mtp_json_open(out, "blocks", '[');
    const struct mtp_region *region = first;
    while (region < end && region->chunk_base == first->chunk_base &&
           region->chunk_size == first->chunk_size)
        print_region(out, region++);
    mtp_json_close(out, ']');
    mtp_json_close(out, '}');
    return region;
}

static void print_map(struct mtp_output *out, const struct mtp_snapshot *snapshot,
                      const struct mtp_pool_snapshot *pool)
{
    mtp_json_open(out, "map", '[');
    if (pool->region_count > 0) {
        const struct mtp_region *region = mtp_snapshot_region(snapshot, pool, 0);
        for (const struct mtp_region *end = region + pool->region_count; region < end;)
            region = print_chunk(out, region, end);
    }
    mtp_json_close(out, ']');
}

static void print_pool(struct mtp_output *out, const struct mtp_snapshot *snapshot,
                       const struct mtp_pool_snapshot *pool)
{
    mtp_json_open(out, NULL, '{');
    mtp_json_string(out, "name", pool->name);
    mtp_json_string(out, "place", pool->place);
    print_stats(out, &pool->stats);
    mtp_json_number(out, "pending_deferred", pool->pending_deferred);
    mtp_json_number(out, "pending_in_graphs", pool->pending_in_graphs);
    print_steps(out, pool);
    print_sizes(out, pool);
    mtp_json_open(out, "streams", '[');
    for (size_t i = 0; i < pool->stream_count; i++)
        print_stream(out, mtp_snapshot_stream(snapshot, pool, i));
    mtp_json_close(out, ']');
    mtp_json_open(out, "accounts", '[');
    for (size_t i = 0; i < pool->account_count; i++)
        print_account(out, mtp_snapshot_account(snapshot, pool->first_account + i));
    mtp_json_close(out, ']');
    print_map(out, snapshot, pool);
    mtp_json_close(out, '}');
}

void mtp_report_json(struct mtp_output *out, const struct mtp_snapshot *snapshot)
{
    mtp_json_open(out, NULL, '{');
    mtp_json_number(out, "version", FORMAT_VERSION);
    mtp_json_open(out, "pools", '[');
    for (size_t i = 0; i < snapshot->pools.count; i++)
        print_pool(out, snapshot, mtp_snapshot_pool(snapshot, i));
    mtp_print(out, "]}\n");
}
