/* A chunk is one allocation from the back end (a plain chunk), or one reserved range of its virtual
 * memory (a virtual chunk). A virtual chunk is committed in granules, and has five bitmaps with a
 * bit for each granule. Two of them give the granule's state:
 *
 *   committed  warm
 *       0        0    decommitted: address space only
 *       1        1    in use, or freed recently
 *       1        0    stale: free at the last pass of decay, and not allocated since
 *
 * `huge` marks granules that may lie in a huge page. `joined` marks granules that belong to the
 * same piece as the granule before them; the back end releases a piece only as a whole. `asleep`
 * marks committed granules whose memory has been released while the pool sleeps.
 *
 * A granule's bits may be changed only by the holder of its addresses, which is an arena or a
 * thread that has taken them out of an arena. The words are atomic because neighbouring granules
 * may have different holders. */
#ifndef MTP_CHUNK_CHUNK_H
#define MTP_CHUNK_CHUNK_H

#include "base/stack.h"

/* The addresses from `start` up to, but not including, `end`. */
struct mtp_range {
    uintptr_t start;
    uintptr_t end;
};

static inline size_t mtp_range_size(struct mtp_range range)
{
    return subtract_or_zero(range.end, range.start);
}

enum mtp_chunk_use {
    MTP_CHUNK_SHARED, /* an ordinary chunk, which serves many blocks */
    MTP_CHUNK_KEPT,   /* made for the option `reserve` */
    MTP_CHUNK_DIRECT  /* made for one block, and released with it */
};

enum {
    MTP_CHUNK_BITMAPS = 5
};

struct mtp_owner;
struct mtp_heap;
struct mtp_table;
struct mtp_table_slot;

struct mtp_chunk {
    struct mtp_link link; /* in the list of retired, or of refused, chunks */
    uintptr_t base;       /* as returned by the back end */
    size_t size;
    struct mtp_range usable; /* the part that meets the pool's alignment */
    enum mtp_chunk_use use;
    struct mtp_heap *heap;             /* NULL until the chunk is added to a heap */
    const struct mtp_owner *added_for; /* see `grower` in mtp_commit_options */
    uint32_t birth;                    /* its heap's `window_number` when it was added */

    unsigned granule_bits;
    _Atomic uint64_t *warm; /* the bitmaps; all NULL in a plain chunk */
    _Atomic uint64_t *committed;
    _Atomic uint64_t *huge;
    _Atomic uint64_t *joined;
    _Atomic uint64_t *asleep;
    _Atomic size_t committed_bytes;

    _Atomic(void *) cookie; /* returned by the chunk hook `add` */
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

/* Finds the first run of addresses in `within` whose granules are in `state`, or returns false. All
 * of a plain chunk counts as committed. */
bool mtp_chunk_find_run(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                        struct mtp_range within, struct mtp_range *run);
/* Returns the longest prefix of a range that is either all decommitted or all committed. */
struct mtp_range mtp_chunk_first_run(const struct mtp_chunk *chunk, struct mtp_range range,
                                     bool *is_decommitted);
size_t mtp_chunk_bytes_in(const struct mtp_chunk *chunk, enum mtp_granule_state state,
                          struct mtp_range within);

/* These only update the bitmaps and counts, and do not call the back end. `range` must consist of
 * whole granules. */
void mtp_chunk_set_huge(struct mtp_chunk *chunk, struct mtp_range range, bool huge);
void mtp_chunk_set_asleep(struct mtp_chunk *chunk, struct mtp_range range, bool asleep);
void mtp_chunk_set_committed(struct mtp_chunk *chunk, struct mtp_range range, bool committed);
void mtp_chunk_join_into_pieces(struct mtp_chunk *chunk, struct mtp_range range, size_t piece_size);
void mtp_chunk_forget_pieces(struct mtp_chunk *chunk, struct mtp_range range);

/* Returns the piece that contains a committed address. A piece cannot change while the caller holds
 * any part of it. */
struct mtp_range mtp_chunk_piece_at(const struct mtp_chunk *chunk, uintptr_t address);

/* These clear and set the `warm` bits of a virtual chunk. */
void mtp_chunk_cool(struct mtp_chunk *chunk, struct mtp_range range);
void mtp_chunk_warm_granules(struct mtp_chunk *chunk, struct mtp_range range);

/* Marks committed addresses as recently used. Call it before handing them out. */
static inline void mtp_chunk_warm(struct mtp_chunk *chunk, struct mtp_range range)
{
    if (mtp_chunk_is_virtual(chunk))
        mtp_chunk_warm_granules(chunk, range);
}

#endif
