/* Allocating and freeing the storage of bins, and accounting for their capacity. */
#include "cache/bin.h"

#include "base/tuning.h"

#include <string.h>

/* All bins of capacity 0 point just past this NULL entry, so they look both empty and full. */
static union mtp_word empty_storage[MTP_TRACKED_WORDS];

static void reset_bin(struct mtp_cache *cache, unsigned size_class)
{
    union mtp_word *bottom = empty_storage + MTP_TRACKED_WORDS;
    store_relaxed(&cache->tops[size_class], bottom);
    store_relaxed(&cache->bottoms[size_class], bottom);
    cache->limits[size_class] = bottom;
}

/* Removes the lowest class from a set, which must not be empty, and returns it. */
static unsigned pop_class(mtp_class_set *set)
{
    unsigned first =
        (uint64_t)*set ? lowest_bit((uint64_t)*set) : 64 + lowest_bit((uint64_t)(*set >> 64));
    *set &= *set - 1;
    return first;
}

static void set_classes_with_capacity(struct mtp_cache *cache, mtp_class_set classes)
{
    store_relaxed(&cache->with_capacity[0], (uint64_t)classes);
    store_relaxed(&cache->with_capacity[1], (uint64_t)(classes >> 64));
}

static void add_to_totals(struct mtp_cache *cache, size_t bytes)
{
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    add_relaxed(&cache->usage->capacity_bytes, bytes);
    if (caches->total_budgets)
        add_relaxed(&caches->capacity_bytes, bytes);
}

/* Sets the cache's capacity, and updates the totals of its thread and pool. The totals rise first
 * and fall last, so that the child of a fork never finds a total below the sum of its parts. The
 * release store only keeps that order, and pairs with no load. */
static void set_capacity_bytes(struct mtp_cache *cache, size_t bytes)
{
    size_t old = load_relaxed(&cache->capacity_bytes);
    if (bytes > old)
        add_to_totals(cache, bytes - old);
    store_release(&cache->capacity_bytes, bytes);
    if (bytes < old)
        add_to_totals(cache, bytes - old);
}

void mtp_bins_reset(struct mtp_cache *cache)
{
    for (unsigned size_class = 0; size_class < MTP_CLASS_COUNT; size_class++)
        reset_bin(cache, size_class);
    set_classes_with_capacity(cache, 0);
    set_capacity_bytes(cache, 0);
}

/* Returns the bytes of a bin's storage, including the NULL entry. The size is rounded to a power of
 * two because freed metadata is reused only for the same size. With a different size for every
 * capacity, unused storage would keep accumulating for hours. */
static size_t storage_size(size_t capacity, size_t words)
{
    size_t room = (size_t)1 << highest_bit(2 * capacity * words - 1);
    return (room + MTP_TRACKED_WORDS) * sizeof(union mtp_word);
}

static void free_storage(struct mtp_cache *cache, unsigned size_class, size_t words)
{
    size_t capacity = mtp_bin_capacity(cache, size_class, words);
    if (capacity)
        mtp_meta_free(load_relaxed(&cache->caches)->slabs->meta,
                      load_relaxed(&cache->bottoms[size_class]) - words,
                      storage_size(capacity, words));
}

size_t mtp_bins_empty(struct mtp_cache *cache, mtp_class_set classes)
{
    size_t bytes = 0;
    size_t capacity_bytes = load_relaxed(&cache->capacity_bytes);
    for (mtp_class_set left = mtp_bins_with_capacity(cache) & classes; left;) {
        unsigned size_class = pop_class(&left);
        size_t words = mtp_bin_words(cache, size_class);
        size_t count = mtp_bin_count(cache, size_class, words);
        MTP_ASSERT(count <= mtp_bin_capacity(cache, size_class, words));
        if (count)
            mtp_queue_give(load_relaxed(&cache->queue), size_class,
                           load_relaxed(&cache->bottoms[size_class]), count);
        bytes += count * mtp_class_size(size_class);
        capacity_bytes -= mtp_bin_capacity(cache, size_class, words) * mtp_class_size(size_class);
        free_storage(cache, size_class, words);
        reset_bin(cache, size_class);
    }
    set_classes_with_capacity(cache, mtp_bins_with_capacity(cache) & ~classes);
    set_capacity_bytes(cache, capacity_bytes);
    if (bytes)
        mtp_changes_note_move(load_relaxed(&cache->caches)->changes);
    return bytes;
}

size_t mtp_bins_bytes(struct mtp_cache *cache, const struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    for (mtp_class_set left = mtp_bins_with_capacity(cache); left;) {
        unsigned size_class = pop_class(&left);
        size_t count = mtp_bin_count(cache, size_class, mtp_entry_words(slabs, size_class));
        /* A larger count means that the owner moved the bin between the two loads. */
        if (count <= MTP_MOST_SMALL_PER_BIN)
            bytes += count * mtp_class_size(size_class);
    }
    return bytes;
}

/* A cache hit changes nothing but the bin's count, so a bin is presumed unused if its count is the
 * same at several ticks in a row. A wrong guess only costs the owner a refill. */
mtp_class_set mtp_bins_age(struct mtp_cache *cache, const struct mtp_slabs *slabs)
{
    mtp_class_set old = 0;
    for (mtp_class_set left = mtp_bins_with_capacity(cache); left;) {
        unsigned size_class = pop_class(&left);
        uint8_t count =
            (uint8_t)mtp_bin_count(cache, size_class, mtp_entry_words(slabs, size_class));
        unsigned age = count == load_relaxed(&cache->last_counts[size_class])
                           ? load_relaxed(&cache->ages[size_class]) + 1U
                           : 0;
        old |= (mtp_class_set)(age >= MTP_TICKS_TO_AGE_A_BIN) << size_class;
        store_relaxed(&cache->last_counts[size_class], count);
        store_relaxed(&cache->ages[size_class], (uint8_t)(age % MTP_TICKS_TO_AGE_A_BIN));
    }
    return old;
}

bool mtp_bin_enlarge(struct mtp_cache *cache, unsigned size_class, size_t capacity)
{
    size_t words = mtp_bin_words(cache, size_class);
    size_t count = mtp_bin_count(cache, size_class, words);
    MTP_ASSERT(capacity > mtp_bin_capacity(cache, size_class, words));
    size_t added = capacity - mtp_bin_capacity(cache, size_class, words);
    union mtp_word *storage = mtp_meta_alloc_dirty(load_relaxed(&cache->caches)->slabs->meta,
                                                   storage_size(capacity, words));
    if (!storage)
        return false;
    union mtp_word *bottom = storage + words;
    storage->block = NULL;
    memcpy(bottom, load_relaxed(&cache->bottoms[size_class]), count * words * sizeof *bottom);
    free_storage(cache, size_class, words);

    store_relaxed(&cache->bottoms[size_class], bottom);
    store_relaxed(&cache->tops[size_class], bottom + count * words);
    cache->limits[size_class] = bottom + capacity * words;
    set_classes_with_capacity(cache,
                              mtp_bins_with_capacity(cache) | (mtp_class_set)1 << size_class);
    set_capacity_bytes(cache,
                       load_relaxed(&cache->capacity_bytes) + added * mtp_class_size(size_class));
    return true;
}
