/* A pool's sampled blocks, by address. Nothing here takes a lock: only a block's owner adds or
 * removes its sample, and profiles copy samples out of a catalog.
 *
 * A sampled block has no size class. So no cache takes it, and a free that hits a cache need not
 * ask whether its block is a sample.
 *
 * The heap at its peak is never copied. Each sample has the times of its allocation and its free,
 * on a logical clock, and the pool remembers the time of the peak. A freed sample stays in the
 * catalog if its block was live at that time, and leaves when there is a new peak. */
#ifndef MTP_PROFILE_SAMPLES_H
#define MTP_PROFILE_SAMPLES_H

#include "pool/registry.h"
#include "profile/unwind.h"

struct mtp_sample {
    struct mtp_catalog_entry entry;
    _Atomic uintptr_t address;
    size_t size;       /* as asked for */
    uint64_t interval; /* `sample` at the time */
    size_t allocated_at;
    _Atomic size_t freed_at; /* 0 while the block is live */
    uint32_t luck;           /* random, for rounding its weight the same way in every profile */
    uint32_t depth;
    uintptr_t frames[MTP_MOST_FRAMES];
};

struct mtp_samples {
    struct mtp_catalog catalog;
    struct mtp_append_list *buckets; /* each a set of slots, with the samples of live blocks */
    struct mtp_mpsc_stack freed;     /* the other samples, which are kept for the peak's profile */
    _Atomic size_t clock;
    _Atomic size_t live_bytes; /* estimated from the samples, like the peak */
    _Atomic size_t peak_bytes;
    _Atomic size_t peak_at;
    _Atomic size_t reset_at;  /* profiles leave out the samples up to this time */
    _Atomic bool has_run_out; /* so the profile of that moment has been written */
};

/* Under the lock for configuring. False for lack of metadata. */
bool mtp_samples_prepare(mtpool *pool);

/* By the block's owner. A block with a class is left out, as is any for lack of metadata. `entry`
 * is for mtp_unwind(). */
void mtp_samples_add(mtpool *pool, const void *block, size_t size, const void *entry);
/* Before the block is freed. Any block will do. */
void mtp_samples_remove(mtpool *pool, const void *block);

/* Makes the present heap the peak. */
void mtp_samples_reset_peak(mtpool *pool);
/* The same, and later profiles show only blocks that are allocated from now on. */
void mtp_samples_reset(mtpool *pool);

/* Set the first two members, and leave the rest zero. A walk pins pools, so it must be finished. */
struct mtp_sample_walk {
    struct mtp_selection pools;
    bool is_of_peak; /* of each pool's own; otherwise the walk is over the live blocks */
    struct mtp_pool_cursor pool_cursor;
    struct mtp_samples *samples;
    struct mtp_link *place;
};

/* Copies the next sample. False at the end. */
bool mtp_samples_next(struct mtp_sample_walk *walk, struct mtp_sample *sample);

#endif
