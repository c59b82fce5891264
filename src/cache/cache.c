/* What a thread does when a bin of its own is empty or full. */
#include "base/tuning.h"
#include "cache/bin.h"
#include "cache/reclaim.h"
#include "cache/thread.h"

#include <string.h>

/* Rounding a large block up to its class wastes memory, which pays only if the thread keeps coming
 * back for that class. A class's `demand` counts the two things that show it, in turn: a free that
 * could not be kept, which makes it odd, and a miss after that, which makes it even. */
enum {
    DEMAND_TO_CACHE = 2 * MTP_RETURNS_TO_CACHE
};

static bool enter(struct mtp_cache *cache)
{
    if (likely(mtp_cache_enter(cache) != MTP_KEY_CLOSED))
        return true;
    mtp_cache_leave(cache);
    if (!mtp_cache_reopen(cache))
        return false;
    if (mtp_cache_enter(cache) != MTP_KEY_CLOSED)
        return true;
    mtp_cache_leave(cache);
    return false;
}

static void leave(struct mtp_cache *cache)
{
    mtp_cache_leave(cache);
    if (unlikely(cache->refusals >= MTP_REFUSALS_A_FRESH_START)) {
        cache->refusals = 0;
        mtp_caches_reclaim(load_relaxed(&cache->caches), NULL, MTP_OWN_CACHES, MTP_AT_ONCE);
    }
}

/* How many more blocks of a size fit in the thread's budget. */
static size_t affordable(struct mtp_cache *cache, size_t block_size)
{
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    size_t budget = load_relaxed(&caches->budget);
    size_t pressed_budget = load_relaxed(&caches->pressed_budget);
    if (unlikely(pressed_budget))
        budget = min_size(budget, pressed_budget);
    if (block_size > min_size(budget, caches->largest_block) ||
        mtp_traffic_is_watched(caches->traffic) || load_relaxed(&caches->is_paused))
        return 0;
    size_t used = load_relaxed(&cache->account->capacity_bytes);
    /* Threads that come late to a pool at its bound still get their share. */
    size_t room =
        max_size(mtp_caches_room(caches), subtract_or_zero(mtp_caches_share(caches), used));
    room = min_size(room, subtract_or_zero(budget, used));
    cache->refusals += room < block_size;
    /* A thread with thousands of streams needs a little for each, more than a lot for the first. */
    size_t part = room / MTP_GROWTH_STEPS_A_BUDGET / load_relaxed(&cache->account->caches);
    room = min_size(room, max_size(part, block_size));
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no caller passes MTP_NO_CLASS */
    return room / block_size;
}

static void grow(struct mtp_cache *cache, unsigned size_class, size_t words)
{
    size_t capacity = mtp_bin_capacity(cache, size_class, words);
    size_t more = mtp_bin_next_capacity(size_class, capacity) - capacity;
    if (more && (more = min_size(more, affordable(cache, mtp_class_size(size_class)))))
        mtp_bin_enlarge(cache, size_class, capacity + more);
}

static bool pop(struct mtp_cache *cache, unsigned size_class, size_t words, union mtp_word *entry)
{
    union mtp_word *top = load_relaxed(&cache->tops[size_class]) - words;
    if (!top->block)
        return false;
    entry[0] = top[0];
    entry[1].state = words == MTP_TRACKED_WORDS ? top[1].state : NULL;
    store_relaxed(&cache->tops[size_class], top);
    return true;
}

static bool push(struct mtp_cache *cache, unsigned size_class, size_t words,
                 const union mtp_word *entry)
{
    union mtp_word *top = load_relaxed(&cache->tops[size_class]);
    if (top == cache->limits[size_class])
        return false;
    top[words - 1] = entry[words - 1];
    top[0] = entry[0];
    store_relaxed(&cache->tops[size_class], top + words);
    return true;
}

/* ---- Taking ---- */

static size_t take_from_lane(struct mtp_lane *lane, unsigned size_class, struct mtp_span *fresh,
                             union mtp_word *entries, size_t wanted)
{
    return fresh ? mtp_lane_take_fresh(lane, size_class, fresh, entries, wanted)
                 : mtp_lane_take(lane, size_class, entries, wanted);
}

static bool take_one(struct mtp_lane *lane, unsigned size_class, struct mtp_span *fresh,
                     union mtp_word *entry)
{
    entry[1].state = NULL;
    return take_from_lane(lane, size_class, fresh, entry, 1) != 0;
}

static bool take_around_cache(struct mtp_lane *lane, unsigned size_class, struct mtp_span *fresh,
                              union mtp_word *entry)
{
    struct mtp_transit transit;
    mtp_transit_begin(lane->lanes->store, &transit);
    bool found = take_one(lane, size_class, fresh, entry);
    mtp_transit_end(&transit);
    return found;
}

static bool refill_and_pop(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                           struct mtp_span *fresh, union mtp_word *entry)
{
    size_t words = mtp_bin_words(cache, size_class);
    size_t room =
        mtp_bin_capacity(cache, size_class, words) - mtp_bin_count(cache, size_class, words);
    if (!room)
        return take_one(lane, size_class, fresh, entry);
    union mtp_word *top = load_relaxed(&cache->tops[size_class]);
    size_t taken = take_from_lane(lane, size_class, fresh, top, (room + 1) / 2);
    store_relaxed(&cache->tops[size_class], top + taken * words);
    return taken && pop(cache, size_class, words, entry);
}

static void note_large_miss(struct mtp_cache *cache, unsigned size_class)
{
    uint8_t *demand = &cache->demand[size_class];
    if (*demand % 2 == 0)
        return;
    *demand = (uint8_t)min_size(*demand + 1U, DEMAND_TO_CACHE);
    if (*demand < DEMAND_TO_CACHE)
        return;
    grow(cache, size_class, MTP_TRACKED_WORDS);
    if (!mtp_bin_capacity(cache, size_class, MTP_TRACKED_WORDS))
        *demand = 0;
}

bool mtp_cache_take(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                    union mtp_word *entry)
{
    bool small = mtp_class_is_small(size_class);
    if (!enter(cache))
        return small && take_around_cache(lane, size_class, NULL, entry);
    size_t words = mtp_bin_words(cache, size_class);
    bool found = pop(cache, size_class, words, entry);
    if (!found && small) {
        grow(cache, size_class, words);
        found = refill_and_pop(cache, lane, size_class, NULL, entry);
    } else if (!found) {
        note_large_miss(cache, size_class);
    }
    leave(cache);
    return found;
}

bool mtp_cache_take_fresh(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                          struct mtp_span *span, union mtp_word *entry)
{
    if (!enter(cache))
        return take_around_cache(lane, size_class, span, entry);
    bool found = refill_and_pop(cache, lane, size_class, span, entry);
    leave(cache);
    return found;
}

bool mtp_cache_take_block(struct mtp_cache *cache, const struct mtp_block *block)
{
    if (!enter(cache))
        return false;
    unsigned size_class = block->size_class;
    size_t words = mtp_bin_words(cache, size_class);
    bool found = mtp_entries_remove(load_relaxed(&cache->bottoms[size_class]),
                                    mtp_bin_count(cache, size_class, words), words, block->address);
    if (found)
        store_relaxed(&cache->tops[size_class], load_relaxed(&cache->tops[size_class]) - words);
    leave(cache);
    return found;
}

bool mtp_cache_wants(const struct mtp_cache *cache, unsigned size_class)
{
    return cache->demand[size_class] >= DEMAND_TO_CACHE &&
           load_relaxed(&cache->key) != MTP_KEY_CLOSED;
}

/* ---- Giving ---- */

void mtp_cache_note_uncached_free(struct mtp_cache *cache, unsigned size_class)
{
    if (cache != &mtp_no_cache)
        cache->demand[size_class] |= 1;
}

/* The newer half is the warmer, so the older goes. */
static size_t spill_half(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                         size_t words)
{
    union mtp_word *bottom = load_relaxed(&cache->bottoms[size_class]);
    size_t count = mtp_bin_count(cache, size_class, words);
    size_t spilled = (count + 1) / 2;
    if (!spilled)
        return 0;
    mtp_lane_give(lane, size_class, bottom, spilled);
    memmove(bottom, bottom + spilled * words, (count - spilled) * words * sizeof *bottom);
    store_relaxed(&cache->tops[size_class], bottom + (count - spilled) * words);
    return spilled;
}

static bool keep(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                 const union mtp_word *entry, size_t *spilled)
{
    size_t words = mtp_bin_words(cache, size_class);
    if (push(cache, size_class, words, entry))
        return true;
    if (!mtp_class_is_small(size_class)) {
        mtp_cache_note_uncached_free(cache, size_class);
        return false;
    }
    grow(cache, size_class, words);
    if (push(cache, size_class, words, entry))
        return true;
    *spilled = spill_half(cache, lane, size_class, words);
    return push(cache, size_class, words, entry);
}

size_t mtp_cache_give(struct mtp_cache *cache, struct mtp_lane *lane, unsigned size_class,
                      const union mtp_word *entry)
{
    bool kept = false;
    size_t spilled = 0;
    if (enter(cache)) {
        kept = keep(cache, lane, size_class, entry, &spilled);
        leave(cache);
    }
    if (!kept)
        mtp_lane_give(lane, size_class, entry, 1);
    return (spilled + !kept) * mtp_class_size(size_class);
}
