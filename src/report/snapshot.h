/* A snapshot is a copy of everything that a report shows, so that the report can be written without
 * holding a lock or a reference to a pool. While other threads use the pool, the parts of a
 * snapshot come from slightly different moments.
 *
 * To add a figure to the reports, give it a member in struct mtp_pool_snapshot, and fill that in
 * note_pool() or one of its helpers. Then print it in text.c, json.c and prometheus.c, and describe
 * it in docs/inspecting.md. A new member of mtpool_stats is copied here already. A Prometheus
 * report uses MTP_DETAIL_STATS, so it cannot show a figure that needs a walk of the heap. */
#ifndef MTP_REPORT_SNAPSHOT_H
#define MTP_REPORT_SNAPSHOT_H

#include "pool/registry.h"
#include "report/records.h"
#include "supply/state.h"

/* How much a snapshot gathers. The Prometheus, text and JSON reports use these levels, in that
 * order. */
enum mtp_detail {
    MTP_DETAIL_STATS, /* statistics, accounts and the number of streams; visits no blocks */
    MTP_DETAIL_USERS, /* also the bytes by size, stream and graph pool */
    MTP_DETAIL_MAP    /* also a struct mtp_region for each span and extent */
};

enum mtp_region_state {
    MTP_REGION_ALLOCATED,
    MTP_REGION_SLAB,
    MTP_REGION_CACHED, /* a free large block that has not come back to the heap */
    MTP_REGION_PENDING,
    MTP_REGION_FREE
};

/* A range of addresses that is backed by memory and has one state. It has nothing to do with
 * mtpool_region, the bump allocator. */
struct mtp_region {
    uint64_t address;
    size_t size;
    uintptr_t chunk_base;
    size_t chunk_size;
    uint64_t stream;     /* the stream's id, or 0 */
    uint32_t block_size; /* this and the next two are only for slabs */
    uint32_t live_blocks;
    uint64_t purged_pages;
    enum mtp_region_state state;
};

struct mtp_stream_snapshot {
    uint64_t key; /* for sorting; equal to `id` once the snapshot is complete */
    uint64_t id;  /* the id that traces use; 0 once the stream is detached */
    uintptr_t native;
    const char *state;
    size_t allocated;
    size_t pending;
};

struct mtp_account_snapshot {
    uint64_t key; /* only for sorting */
    size_t pool;  /* the pool's index in the snapshot */
    size_t live;
    size_t peak;
    size_t limit;
    uint64_t refusals;
    unsigned namesake; /* numbers accounts that have the same name: see report/namesakes.h */
    char name[MTP_NAME_SIZE];
};

enum {
    MTP_SIZE_BANDS = 64
};

/* Band n has the live blocks of more than 2^(n-1) bytes and at most 2^n. */
struct mtp_size_band {
    size_t blocks;
    size_t bytes;
};

struct mtp_pool_snapshot {
    char name[sizeof((mtpool *)NULL)->name];
    char place[MTP_NAME_SIZE];
    unsigned namesake; /* numbers pools that have the same name: see report/namesakes.h */
    mtpool_stats stats;
    uint64_t step_runs[MTP_SUPPLY_STEPS]; /* how often each step of supply/steps.c has run */
    size_t attached_streams;
    size_t pending_deferred;
    size_t pending_in_graphs;
    bool live_includes_cached; /* small blocks have no state, so cached ones count as live */
    struct mtp_size_band bands[MTP_SIZE_BANDS];
    /* The pool's ranges in the snapshot's arrays. Streams are sorted by id, and regions by
     * address. Only named accounts are listed, with the oldest record first. */
    size_t first_stream;
    size_t stream_count;
    size_t first_region;
    size_t region_count;
    size_t first_account;
    size_t account_count;
};

/* A snapshot points into itself, so it must not be moved or copied. */
struct mtp_snapshot {
    const char *file; /* the report file that it is for, or NULL */
    struct mtp_records pools;
    struct mtp_records streams;
    struct mtp_records regions;
    struct mtp_records accounts;

    /* Initial storage, so that a process that is out of memory can still report on one pool. */
    struct mtp_pool_snapshot first_pool;
    struct mtp_stream_snapshot first_streams[16];
    struct mtp_account_snapshot first_accounts[4];
};

/* Takes a snapshot of one pool, or of all pools if `pool` is NULL. Returns false if host memory
 * runs out, in which case there is nothing to destroy. */
bool mtp_snapshot_take(struct mtp_snapshot *snapshot, mtpool *pool, enum mtp_detail detail);
bool mtp_snapshot_take_of(struct mtp_snapshot *snapshot, struct mtp_selection pools,
                          enum mtp_detail detail);
void mtp_snapshot_destroy(struct mtp_snapshot *snapshot);

static inline struct mtp_pool_snapshot *mtp_snapshot_pool(const struct mtp_snapshot *snapshot,
                                                          size_t index)
{
    return (struct mtp_pool_snapshot *)snapshot->pools.items + index;
}

static inline struct mtp_account_snapshot *mtp_snapshot_account(const struct mtp_snapshot *snapshot,
                                                                size_t index)
{
    return (struct mtp_account_snapshot *)snapshot->accounts.items + index;
}

static inline struct mtp_stream_snapshot *mtp_snapshot_stream(const struct mtp_snapshot *snapshot,
                                                              const struct mtp_pool_snapshot *pool,
                                                              size_t index)
{
    return (struct mtp_stream_snapshot *)snapshot->streams.items + pool->first_stream + index;
}

static inline const struct mtp_region *mtp_snapshot_region(const struct mtp_snapshot *snapshot,
                                                           const struct mtp_pool_snapshot *pool,
                                                           size_t index)
{
    return (const struct mtp_region *)snapshot->regions.items + pool->first_region + index;
}

#endif
