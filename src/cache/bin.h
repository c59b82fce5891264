/* The storage and capacity of a cache's bins.
 *
 * Unless its comment says otherwise, a function here needs exclusive access: the caller is the
 * owner and has entered the cache, or it has locked and closed the cache and seen it not busy. */
#ifndef MTP_CACHE_BIN_H
#define MTP_CACHE_BIN_H

#include "cache/cache.h"

#define MTP_EVERY_CLASS (~(mtp_class_set)0)
#define MTP_LARGE_CLASSES (MTP_EVERY_CLASS << (MTP_LAST_SMALL_CLASS + 1))

/* Sets the capacity of every bin to 0. Any blocks in the bins, and the bins' storage, are
 * abandoned. */
void mtp_bins_reset(struct mtp_cache *cache);
/* Frees the blocks of these classes to the cache's queue, and sets the capacity of their bins to 0.
 * Returns the bytes of those blocks. */
size_t mtp_bins_empty(struct mtp_cache *cache, mtp_class_set classes);

/* Returns the bytes in all the bins. Any thread may call this, but the result is exact only while
 * the owner makes no call. */
size_t mtp_bins_bytes(struct mtp_cache *cache, const struct mtp_slabs *slabs);

/* Returns the classes whose bins have a capacity above 0. Any thread may call this. */
static inline mtp_class_set mtp_bins_with_capacity(const struct mtp_cache *cache)
{
    return (mtp_class_set)load_relaxed(&cache->with_capacity[1]) << 64 |
           load_relaxed(&cache->with_capacity[0]);
}

/* Ages the bins by one tick of decay, and returns the classes that appear to be out of use. It does
 * not need exclusive access. */
mtp_class_set mtp_bins_age(struct mtp_cache *cache, const struct mtp_slabs *slabs);

/* Returns the number of words in each entry of a bin, which the next two functions take. */
static inline size_t mtp_bin_words(const struct mtp_cache *cache, unsigned size_class)
{
    return mtp_entry_words(load_relaxed(&cache->caches)->slabs, size_class);
}

/* Returns the number of blocks in a bin. As `words` is 1 or 2, the shift divides by it. */
static inline size_t mtp_bin_count(const struct mtp_cache *cache, unsigned size_class, size_t words)
{
    return (size_t)(load_relaxed(&cache->tops[size_class]) -
                    load_relaxed(&cache->bottoms[size_class])) >>
           (words - 1);
}

/* Returns the number of blocks that a bin can hold. */
static inline size_t mtp_bin_capacity(const struct mtp_cache *cache, unsigned size_class,
                                      size_t words)
{
    return (size_t)(cache->limits[size_class] - load_relaxed(&cache->bottoms[size_class])) >>
           (words - 1);
}

/* Moves a bin to new storage for `capacity` blocks, which must be more than it can hold now.
 * Returns false, and changes nothing, if metadata runs out. */
bool mtp_bin_enlarge(struct mtp_cache *cache, unsigned size_class, size_t capacity);

#endif
