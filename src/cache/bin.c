#include "cache/bin.h"

#include "base/tuning.h"

#include <string.h>

/* The bottom of every bin that has no room. */
static union mtp_word no_room[MTP_TRACKED_WORDS];

static void reset_bin(struct mtp_cache *cache, unsigned size_class)
{
    union mtp_word *bottom = no_room + MTP_TRACKED_WORDS;
    store_relaxed(&cache->tops[size_class], bottom);
    store_relaxed(&cache->bottoms[size_class], bottom);
    cache->limits[size_class] = bottom;
}

void mtp_bins_reset(struct mtp_cache *cache)
{
    for (unsigned size_class = 0; size_class < MTP_CLASS_COUNT; size_class++)
        reset_bin(cache, size_class);
    store_relaxed(&cache->capacity_bytes, 0);
}

static size_t storage_size(size_t capacity, size_t words)
{
    return (capacity + 1) * words * sizeof(union mtp_word);
}

static void free_storage(struct mtp_cache *cache, unsigned size_class, size_t words)
{
    size_t capacity = mtp_bin_capacity(cache, size_class, words);
    if (capacity)
        mtp_meta_free(load_relaxed(&cache->caches)->slabs->meta,
                      load_relaxed(&cache->bottoms[size_class]) - words,
                      storage_size(capacity, words));
}

size_t mtp_bins_empty(struct mtp_cache *cache, unsigned first_class)
{
    size_t bytes = 0;
    size_t capacity_bytes = load_relaxed(&cache->capacity_bytes);
    for (unsigned size_class = first_class; size_class < MTP_CLASS_COUNT; size_class++) {
        size_t words = mtp_bin_words(cache, size_class);
        size_t count = mtp_bin_count(cache, size_class, words);
        if (count)
            mtp_lane_give(load_relaxed(&cache->lane), size_class,
                          load_relaxed(&cache->bottoms[size_class]), count);
        bytes += count * mtp_class_size(size_class);
        capacity_bytes -= mtp_bin_capacity(cache, size_class, words) * mtp_class_size(size_class);
        free_storage(cache, size_class, words);
        reset_bin(cache, size_class);
    }
    store_relaxed(&cache->capacity_bytes, capacity_bytes);
    if (bytes)
        mtp_traffic_note_move(load_relaxed(&cache->caches)->traffic);
    return bytes;
}

bool mtp_bins_have_room(const struct mtp_cache *cache, unsigned first_class)
{
    for (unsigned size_class = first_class; size_class < MTP_CLASS_COUNT; size_class++)
        if (load_relaxed(&cache->bottoms[size_class]) != no_room + MTP_TRACKED_WORDS)
            return true;
    return false;
}

size_t mtp_bins_bytes(struct mtp_cache *cache, const struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class < MTP_CLASS_COUNT; size_class++) {
        size_t count = mtp_bin_count(cache, size_class, mtp_entry_words(slabs, size_class));
        if (count <= MTP_MOST_SMALL_A_BIN) /* or else the bin was moving */
            bytes += count * mtp_class_size(size_class);
    }
    return bytes;
}

size_t mtp_bin_next_capacity(unsigned size_class, size_t capacity)
{
    if (!mtp_class_is_small(size_class))
        return min_size(capacity + 1 + capacity / 4, MTP_MOST_LARGE_A_BIN);
    if (capacity >= MTP_MOST_SMALL_A_BIN)
        return capacity;
    /* The first batch is a whole line of states, or a whole slab, so that two threads seldom write
     * to the same line. */
    if (!capacity)
        return max_size(2 * min_size(mtp_slab_blocks(size_class), MTP_STATES_A_LINE),
                        MTP_FEWEST_SMALL_A_BIN);
    size_t most = min_size(MTP_SMALL_BIN_BYTES / mtp_class_size(size_class), MTP_MOST_SMALL_A_BIN);
    return max_size(capacity, min_size(2 * capacity, most));
}

bool mtp_bin_enlarge(struct mtp_cache *cache, unsigned size_class, size_t capacity)
{
    size_t words = mtp_bin_words(cache, size_class);
    size_t count = mtp_bin_count(cache, size_class, words);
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
    store_relaxed(&cache->capacity_bytes,
                  load_relaxed(&cache->capacity_bytes) + added * mtp_class_size(size_class));
    return true;
}
