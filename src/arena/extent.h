/* An extent is a run of free addresses in one chunk. Blocks that are in use have none. */
#ifndef MTP_ARENA_EXTENT_H
#define MTP_ARENA_EXTENT_H

#include "base/assert.h"
#include "chunk/chunk.h"

enum mtp_extent_kind {
    MTP_NO_EXTENT,
    MTP_HOLE,               /* free for anyone */
    MTP_PENDING,            /* free for its owner alone, until its epoch is done */
    MTP_PENDING_FOR_ALL,    /* a pending extent that not even its owner may take */
    MTP_FREED_DIRECT,       /* a direct chunk whose block has been freed */
    MTP_DECOMMITTED_EXTENT, /* whole granules with no memory behind them; no other extent has any */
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
        uint32_t epoch;       /* of a pending extent; in a hole, whether decay has seen it */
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
struct mtp_extent_data {
    uintptr_t edge[2];
    union mtp_extent_status status;
    struct mtp_chunk *chunk;
    struct mtp_owner
        *owner; /* of a pending extent; of a decommitted extent, its chunk's `grown_by` */
};

/* Everything but the fact can be worked out again from the facts of all extents. */
struct mtp_extent {
    struct mtp_extent_data data;
    size_t key; /* in its index: the largest block that it offers */
    struct mtp_extent *child[2];

    struct mtp_index *index;             /* NULL if no request may take it */
    struct mtp_extent *neighbour[2];     /* NULL where a block or the chunk's edge is */
    struct mtp_extent *next_in_chain[2]; /* the next in the table of each edge */
    struct mtp_extent *next;             /* among pending extents, or among unused slots */
    struct mtp_extent **link;            /* that leads to it among pending extents */
    uint32_t bucket;                     /* in its index */
    bool is_returnable;
} MTP_OWN_LINE;

static inline struct mtp_range mtp_extent_data_range(const struct mtp_extent_data *data)
{
    return (struct mtp_range){data->edge[MTP_LOW], data->edge[MTP_HIGH]};
}

static inline size_t mtp_extent_data_size(const struct mtp_extent_data *data)
{
    return data->edge[MTP_HIGH] - data->edge[MTP_LOW];
}

static inline bool mtp_extent_data_is_pending(const struct mtp_extent_data *data)
{
    return data->status.kind == MTP_PENDING || data->status.kind == MTP_PENDING_FOR_ALL;
}

static inline bool mtp_extent_data_ends_chunk(const struct mtp_extent_data *data,
                                              enum mtp_side side)
{
    return data->status.chunk_edges >> side & 1;
}

static inline bool mtp_extent_data_is_whole_chunk(const struct mtp_extent_data *data)
{
    return data->status.chunk_edges == (1 << MTP_LOW | 1 << MTP_HIGH);
}

static inline uintptr_t mtp_extent_start(const struct mtp_extent *extent)
{
    return extent->data.edge[MTP_LOW];
}

static inline uintptr_t mtp_extent_end(const struct mtp_extent *extent)
{
    return extent->data.edge[MTP_HIGH];
}

/* `extent` may be NULL. */
static inline bool mtp_extent_is(const struct mtp_extent *extent, enum mtp_extent_kind kind)
{
    return extent && extent->data.status.kind == kind;
}

#endif
