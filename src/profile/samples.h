/* The table of a pool's sampled blocks, indexed by address. Nothing here takes a lock: only a
 * block's owner adds or removes its sample, and profiles copy the samples out of a catalog.
 *
 * A sampled block has no size class, so no cache accepts it. A free that hits in a cache therefore
 * does not need to check whether its block was sampled.
 *
 * The profile of the peak needs no copy of the heap. Each sample records the times of its
 * allocation and its free on a logical clock, and the pool records the time of the peak. A freed
 * sample stays in the catalog if its block was live at that time, until there is a new peak. */
#ifndef MTP_PROFILE_SAMPLES_H
#define MTP_PROFILE_SAMPLES_H

#include "pool/registry.h"
#include "profile/unwind.h"

struct mtp_sample {
    struct mtp_catalog_entry entry;
    _Atomic uintptr_t address;
    size_t size;       /* the requested size */
    uint64_t interval; /* the option `sample` when the block was allocated */
    size_t allocated_at;
    _Atomic size_t freed_at; /* 0 while the block is live */
    uint32_t dither;         /* random; makes every profile round the weight the same way */
    uint32_t depth;
    uintptr_t frames[MTP_MOST_FRAMES];
};

struct mtp_samples {
    struct mtp_catalog catalog;
    struct mtp_append_list *buckets; /* a hash table of the samples of live blocks */
    struct mtp_mpsc_stack freed;     /* freed samples that the peak's profile needs */
    _Atomic size_t clock;
    _Atomic size_t live_bytes; /* estimated from the samples, like the peak */
    _Atomic size_t peak_bytes;
    _Atomic size_t peak_at;
    _Atomic size_t reset_at;  /* profiles omit samples allocated up to this time */
    _Atomic bool has_run_out; /* whether the out-of-memory profile has been written */
};

/* Returns the probability that a block of this size is sampled. */
double mtp_chance_of_sampling(size_t size, uint64_t interval);

/* Creates the pool's table of samples if it has none. Needs the `configuring` lock. Returns false
 * if metadata runs out. */
bool mtp_samples_prepare(mtpool *pool);

/* Records a sample for a block that the caller owns. Does nothing if the block has a size class, or
 * if metadata runs out. `entry` is passed to mtp_unwind(). */
void mtp_samples_add(mtpool *pool, const void *block, size_t size, const void *entry);
/* Removes the block's sample, if it has one. Call this before the block is freed. */
void mtp_samples_remove(mtpool *pool, const void *block);

/* Makes the current heap the peak. */
void mtp_samples_reset_peak(mtpool *pool);
/* Also resets the peak, and makes later profiles show only blocks that are allocated from now
 * on. */
void mtp_samples_reset(mtpool *pool);

/* An iterator over samples. Set the first two members, and leave the rest zero. A walk pins the
 * pool that it is in, so it must be run to its end. */
struct mtp_sample_walk {
    struct mtp_selection pools;
    bool is_of_peak; /* visit the blocks at each pool's peak, not those that are live now */
    struct mtp_pool_cursor pool_cursor;
    struct mtp_samples *samples;
    struct mtp_link *position;
};

/* Copies the next sample into `sample`. Returns false at the end. */
bool mtp_samples_next(struct mtp_sample_walk *walk, struct mtp_sample *sample);

#endif
