/* A chunk is one allocation from the back end, or one range of its virtual memory. A range is
 * committed in granules, and two bitmaps describe them:
 *
 *   committed  warm
 *       0        0    decommitted: address space only
 *       1        1    in use, or freed lately
 *       1        0    stale: free at the last pass of decay, and not handed out since
 *
 * A third marks those that may lie in a huge page. A fourth marks those that are joined to the one
 * before them, in a piece that the back end takes back only whole. A fifth marks the committed
 * ones whose memory has gone back while the pool sleeps.
 *
 * A granule's bits belong to whoever holds its addresses: an arena, or a thread that has taken them
 * out of one. Words are atomic because neighbouring granules may have different holders. */
#ifndef MTP_CHUNK_CHUNK_H
#define MTP_CHUNK_CHUNK_H

#include "base/stack.h"

struct mtp_range {
    uintptr_t start;
    uintptr_t end;
};

static inline size_t mtp_range_size(struct mtp_range range)
{
    return subtract_or_zero(range.end, range.start);
}

enum mtp_chunk_use {
    MTP_CHUNK_SHARED,
    MTP_CHUNK_KEPT,  /* the `reserve` */
    MTP_CHUNK_DIRECT /* serves one block, once */
};

enum {
    MTP_CHUNK_BITMAPS = 5
};

struct mtp_owner;
struct mtp_heap;
struct mtp_table;
struct mtp_table_slot;

struct mtp_chunk {
    struct mtp_link link; /* while retired or refused */
    uintptr_t base;       /* as the back end gave it */
    size_t size;
    struct mtp_range usable; /* what is left after alignment */
    enum mtp_chunk_use use;
    struct mtp_heap *heap;            /* that it has been added to */
    const struct mtp_owner *grown_by; /* see mtp_commit_options */
    uint32_t birth;                   /* its heap's `flat_table_number` when it was added */

    unsigned granule_bits;
    _Atomic uint64_t *warm; /* NULL in a plain chunk */
    _Atomic uint64_t *committed;
    _Atomic uint64_t *huge;
    _Atomic uint64_t *joined;
    _Atomic uint64_t *asleep;
    _Atomic size_t committed_bytes;

    _Atomic(void *) cookie; /* of the chunk hooks */
    struct mtp_table *table;
    struct mtp_table_slot *slot;
};

enum mtp_granule_state {
    MTP_DECOMMITTED,
    MTP_COMMITTED,
    MTP_MAYBE_HUGE,
    MTP_ASLEEP,
    MTP_COLD /* not warm */
};

static inline bool mtp_chunk_is_virtual(const struct mtp_chunk *chunk)
{
    return chunk->warm != NULL;
}

MTP_ALWAYS_INLINE bool mtp_chunk_is_committed_at(const struct mtp_chunk *chunk, uintptr_t address)
{
    size_t granule = (address - chunk->base) >> chunk->granule_bits;
    return !chunk->committed || load_relaxed(&chunk->committed[granule / 64]) >> granule % 64 & 1;
}

/* Finds the first run of addresses in `within` whose granules are in `state`. A plain chunk is
 * all committed. */
bool mtp_chunk_find_run(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                        struct mtp_range within, struct mtp_range *run);
size_t mtp_chunk_bytes_in(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                          struct mtp_range within);

/* These take whole granules. */
void mtp_chunk_set_huge(struct mtp_chunk *chunk, struct mtp_range range, bool huge);
void mtp_chunk_set_asleep(struct mtp_chunk *chunk, struct mtp_range range, bool asleep);
void mtp_chunk_set_committed(struct mtp_chunk *chunk, struct mtp_range range, bool committed);
void mtp_chunk_join_into_pieces(struct mtp_chunk *chunk, struct mtp_range range, size_t piece_size);
void mtp_chunk_forget_pieces(struct mtp_chunk *chunk, struct mtp_range range);

/* The piece around a committed address. It cannot change while the caller holds any of it. */
struct mtp_range mtp_chunk_piece_at(const struct mtp_chunk *chunk, uintptr_t address);

void mtp_chunk_cool(struct mtp_chunk *chunk, struct mtp_range range);
void mtp_chunk_warm_granules(struct mtp_chunk *chunk, struct mtp_range range);

/* For committed addresses that are about to be handed out: they are no longer stale. */
static inline void mtp_chunk_warm(struct mtp_chunk *chunk, struct mtp_range range)
{
    if (mtp_chunk_is_virtual(chunk))
        mtp_chunk_warm_granules(chunk, range);
}

#endif
