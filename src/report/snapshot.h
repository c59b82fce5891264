/* A copy of what reports tell, so that they can be written with nothing held. While other threads
 * work, its parts are from slightly different moments. */
#ifndef MTP_REPORT_SNAPSHOT_H
#define MTP_REPORT_SNAPSHOT_H

#include "pool/registry.h"
#include "report/records.h"
#include "supply/state.h"

enum mtp_detail {
    MTP_DETAIL_STATS, /* `stats`, accounts, the count of streams; it looks at no small block */
    MTP_DETAIL_USERS, /* and who has the bytes: sizes, streams, graph pools */
    MTP_DETAIL_MAP    /* and the regions */
};

enum mtp_region_state {
    MTP_REGION_ALLOCATED,
    MTP_REGION_SLAB,
    MTP_REGION_CACHED, /* a free large block that has not come back to the heap */
    MTP_REGION_PENDING,
    MTP_REGION_FREE
};

/* Addresses with memory behind them. */
struct mtp_region {
    uint64_t address;
    size_t size;
    uintptr_t chunk_base;
    size_t chunk_size;
    uint64_t stream;     /* 0 for none */
    uint32_t block_size; /* these two are a slab's */
    uint32_t live_blocks;
    uint64_t purged_pages;
    enum mtp_region_state state;
};

struct mtp_stream_snapshot {
    uint64_t key;
    uint64_t id; /* as in traces; 0 once detached */
    uintptr_t native;
    const char *state;
    size_t allocated;
    size_t pending;
};

struct mtp_account_snapshot {
    uint64_t key;
    size_t pool; /* its index in the snapshot */
    size_t live;
    size_t peak;
    size_t limit;
    uint64_t refusals;
    unsigned namesake;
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
    unsigned namesake; /* see report/namesakes.h */
    mtpool_stats stats;
    uint64_t step_runs[MTP_SUPPLY_STEPS];
    size_t attached_streams;
    size_t pending_deferred;
    size_t pending_in_graphs;
    bool cached_pass_for_live; /* small blocks keep no state */
    struct mtp_size_band bands[MTP_SIZE_BANDS];
    size_t first_stream; /* its streams by id, and its regions by address */
    size_t stream_count;
    size_t first_region;
    size_t region_count;
    size_t first_account; /* those with a name, the oldest record first */
    size_t account_count;
};

/* It must not be moved. */
struct mtp_snapshot {
    const char *file; /* the report file that it is for, or NULL */
    struct mtp_records pools;
    struct mtp_records streams;
    struct mtp_records regions;
    struct mtp_records accounts;

    /* A process that has run out of memory can still get the text report of a pool. */
    struct mtp_pool_snapshot first_pool;
    struct mtp_stream_snapshot first_streams[16];
    struct mtp_account_snapshot first_accounts[4];
};

/* Of one pool, or of all for NULL. False, with nothing to release, for lack of host memory. */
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
