/* An extent is a run of free addresses within one chunk. An arena records only free memory: a block
 * that is in use has no extent. */
#ifndef MTP_ARENA_EXTENT_H
#define MTP_ARENA_EXTENT_H

#include "base/assert.h"
#include "chunk/chunk.h"

enum mtp_extent_kind {
    MTP_NO_EXTENT,          /* marks an unused slot */
    MTP_HOLE,               /* any request may take it */
    MTP_PENDING,            /* only its owner may take it until its epoch is done */
    MTP_PENDING_FOR_ALL,    /* nobody may take it until its epoch is done */
    MTP_FREED_DIRECT,       /* a direct chunk whose block was freed; it is never reused */
    MTP_DECOMMITTED_EXTENT, /* whole granules without memory; all other kinds have memory */
    MTP_EXTENT_KINDS
};

/* An end of an extent, or a direction in the address space. `!side` is the opposite one. */
enum mtp_side {
    MTP_LOW,
    MTP_HIGH
};

/* The small fields of an extent, packed so that one store changes them all. */
union mtp_extent_status {
    struct {
        uint8_t kind;      /* enum mtp_extent_kind */
        uint8_t chunk_use; /* enum mtp_chunk_use */
        /* Bit `side` is set if the extent reaches the end of its chunk on that side. */
        uint16_t chunk_edges;
        /* For a pending extent, the epoch that it waits for. For a hole that is a whole chunk, 1 if
         * decay has found it free since it last changed, and otherwise 0. */
        uint32_t epoch;
    };
    uint64_t word;
};

/* Builds a status in a register. Assigning the fields one by one would go through memory, and
 * loading a word that has just been stored in parts stalls the processor. */
static inline union mtp_extent_status mtp_extent_status(uint64_t kind, uint64_t chunk_use,
                                                        uint64_t chunk_edges, uint64_t epoch)
{
    const union mtp_extent_status unit[] = {
        {.kind = 1}, {.chunk_use = 1}, {.chunk_edges = 1}, {.epoch = 1}};
    return (union mtp_extent_status){.word = kind * unit[0].word | chunk_use * unit[1].word |
                                             chunk_edges * unit[2].word | epoch * unit[3].word};
}

/* The complete description of an extent, and the only part of it that other threads read.
 *
 * The code in src/arena compares `chunk` and `owner` but never dereferences them. A thread whose
 * arena has been stolen keeps working on stale data, in which a chunk may already be freed. */
struct mtp_extent_data {
    uintptr_t edge[2]; /* the start and the end, by enum mtp_side */
    union mtp_extent_status status;
    struct mtp_chunk *chunk;
    /* The owner of a pending extent. For a decommitted extent, its chunk's `added_for`. */
    struct mtp_owner *owner;
};

/* One slot of a space. Every field after `data` belongs to a lookup structure, and can be rebuilt
 * from the `data` of all the slots. */
struct mtp_extent {
    struct mtp_extent_data data;
    size_t key;                  /* the size that it is indexed under: see mtp_extent_key() */
    struct mtp_extent *child[2]; /* in the treap of its bucket */

    struct mtp_index *index;             /* NULL if no request may take it */
    struct mtp_extent *neighbour[2];     /* the adjacent extents in the same chunk, or NULL */
    struct mtp_extent *next_in_chain[2]; /* in the hash table of each edge */
    struct mtp_extent *next;             /* in the list of pending extents or of unused slots */
    struct mtp_extent **link;            /* what points to it in the list of pending extents */
    uint32_t bucket;                     /* in its index */
    bool is_returnable;                  /* a copy of its bit in the space's `returnable` */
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

/* Whether `extent` is of this kind. NULL is of no kind. */
static inline bool mtp_extent_is(const struct mtp_extent *extent, enum mtp_extent_kind kind)
{
    return extent && extent->data.status.kind == kind;
}

#endif
