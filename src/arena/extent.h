/* An extent is a run of free addresses in one chunk. Blocks that are in use have none. */
#ifndef MTP_ARENA_EXTENT_H
#define MTP_ARENA_EXTENT_H

#include "base/assert.h"
#include "chunk/chunk.h"

enum mtp_extent_kind {
    MTP_NO_EXTENT,
    MTP_HOLE,    /* free for anyone */
    MTP_CLAIM,   /* free for its claimant alone, until its epoch is done */
    MTP_PARKED,  /* a claim that not even its claimant may take */
    MTP_SPENT,   /* a direct chunk whose block has been freed */
    MTP_VACANCY, /* whole granules with no memory behind them; no other extent has any */
    MTP_EXTENT_KINDS
};

enum mtp_side {
    MTP_LOW,
    MTP_HIGH
};

union mtp_extent_status {
    struct {
        uint8_t kind;
        uint8_t chunk_use;
        uint16_t chunk_edges; /* a bit for each side on which its chunk ends too */
        uint32_t epoch;       /* of a claim; in a hole, whether decay has seen it */
    };
    uint64_t word;
};

/* By arithmetic, since a word that has just been stored in parts is slow to load. */
static inline union mtp_extent_status mtp_extent_status(uint64_t kind, uint64_t chunk_use,
                                                        uint64_t chunk_edges, uint64_t epoch)
{
    const union mtp_extent_status unit[] = {
        {.kind = 1}, {.chunk_use = 1}, {.chunk_edges = 1}, {.epoch = 1}};
    return (union mtp_extent_status){.word = kind * unit[0].word | chunk_use * unit[1].word |
                                             chunk_edges * unit[2].word | epoch * unit[3].word};
}

/* All that is true of an extent. An arena only compares the two pointers: a holder that has been
 * robbed goes on with stale facts, whose chunks may be gone. */
struct mtp_fact {
    uintptr_t edge[2];
    union mtp_extent_status status;
    struct mtp_chunk *chunk;
    struct mtp_claimant *claimant; /* of a claim; of a vacancy, its chunk's `grown_by` */
};

/* Everything but the fact can be worked out again from the facts of all extents. */
struct mtp_extent {
    struct mtp_fact fact;
    size_t key; /* in its index: the largest block that it offers */
    struct mtp_extent *child[2];

    struct mtp_index *index;         /* NULL if no request may take it */
    struct mtp_extent *neighbour[2]; /* NULL where a block or the chunk's edge is */
    struct mtp_extent *same_hash[2]; /* the next in the table of each edge */
    struct mtp_extent *next;         /* among claims, or among unused slots */
    struct mtp_extent **link;        /* that leads to it among claims */
    uint32_t bin;                    /* in its index */
    bool is_returnable;
} MTP_OWN_LINE;

static inline struct mtp_range mtp_fact_range(const struct mtp_fact *fact)
{
    return (struct mtp_range){fact->edge[MTP_LOW], fact->edge[MTP_HIGH]};
}

static inline size_t mtp_fact_size(const struct mtp_fact *fact)
{
    return fact->edge[MTP_HIGH] - fact->edge[MTP_LOW];
}

static inline bool mtp_fact_is_claimed(const struct mtp_fact *fact)
{
    return fact->status.kind == MTP_CLAIM || fact->status.kind == MTP_PARKED;
}

static inline bool mtp_fact_ends_chunk(const struct mtp_fact *fact, enum mtp_side side)
{
    return fact->status.chunk_edges >> side & 1;
}

static inline bool mtp_fact_is_whole_chunk(const struct mtp_fact *fact)
{
    return fact->status.chunk_edges == (1 << MTP_LOW | 1 << MTP_HIGH);
}

static inline uintptr_t mtp_extent_start(const struct mtp_extent *extent)
{
    return extent->fact.edge[MTP_LOW];
}

static inline uintptr_t mtp_extent_end(const struct mtp_extent *extent)
{
    return extent->fact.edge[MTP_HIGH];
}

/* `extent` may be NULL. */
static inline bool mtp_extent_is(const struct mtp_extent *extent, enum mtp_extent_kind kind)
{
    return extent && extent->fact.status.kind == kind;
}

#endif
