/* What a thread does when one of its own bins is empty or full: refilling, spilling and growing. */
#include "base/tuning.h"
#include "cache/bin.h"
#include "cache/budget.h"
#include "cache/reclaim.h"
#include "cache/registry.h"
#include "chunk/in_flight.h"

#include <string.h>

/* Caching a large block means rounding it up to its class. That wastes memory, and pays off only if
 * the thread keeps reusing the class. For a large class, `demand` therefore counts two events in
 * alternation: a free that could not be cached makes it odd, and the next miss makes it even. The
 * class is cached once the count reaches this value. */
enum {
    DEMAND_TO_CACHE = 2 * MTP_RETURNS_TO_CACHE
};

/* For a small class, `demand` counts the thread's first few frees (see try_to_cache()). From then
 * on it records the kind of the bin's last miss, as one of these values. */
enum miss {
    BIN_UNDERFLOW = MTP_FREES_TO_SEND_BACK + 1,
    BIN_OVERFLOW
};

/* Enters the cache, and reopens it if necessary. Returns false, without having entered, if the
 * cache stays closed. */
static inline bool enter(struct mtp_cache *cache)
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

/* Leaves the cache. If bins are often refused growth, the budget may be tied up in classes that the
 * thread no longer uses, so the thread then empties its caches and starts again. */
static inline void leave(struct mtp_cache *cache)
{
    mtp_cache_leave(cache);
    if (unlikely(cache->growth_refusals >= MTP_REFUSALS_BEFORE_CACHE_FLUSH)) {
        cache->growth_refusals = 0;
        mtp_caches_reclaim(load_relaxed(&cache->caches), NULL, MTP_OWN_CACHES, MTP_AT_ONCE);
    }
}

/* Returns by how many blocks of this size a bin may grow now, given the budgets. */
static size_t growth_allowed(struct mtp_cache *cache, size_t block_size)
{
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    size_t budget = load_relaxed(&caches->budget);
    size_t soft_limit_budget = load_relaxed(&caches->soft_limit_budget);
    if (unlikely(soft_limit_budget))
        budget = min_size(budget, soft_limit_budget);
    if (block_size > budget || mtp_changes_is_watched(caches->changes) ||
        load_relaxed(&caches->is_paused))
        return 0;
    size_t used = load_relaxed(&cache->usage->capacity_bytes);
    /* A thread that arrives after the others have used up the pool's bound still gets its share. */
    size_t room = max_size(mtp_caches_unused_capacity(caches),
                           subtract_or_zero(mtp_caches_share(caches), used));
    room = min_size(room, subtract_or_zero(budget, used));
    cache->growth_refusals += room < block_size;
    /* Grow by only this cache's share of what is left. A thread may have thousands of streams, and
     * the first few caches must not use up the budget. */
    size_t part = room / load_relaxed(&cache->usage->caches);
    room = min_size(room, max_size(part, block_size));
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no caller passes MTP_NO_CLASS */
    return room / block_size;
}

/* Grows a bin from `capacity` towards `wanted` blocks, as far as the budget and metadata allow. */
static MTP_NOINLINE void grow(struct mtp_cache *cache, unsigned size_class, size_t capacity,
                              size_t wanted)
{
    size_t more = subtract_or_zero(wanted, capacity);
    if (more && (more = min_size(more, growth_allowed(cache, mtp_class_size(size_class)))))
        mtp_bin_enlarge(cache, size_class, capacity + more);
}

/* Returns the initial capacity of a small bin. The first refill fetches half of it, which is a
 * whole cache line of states or a whole slab, so that two threads seldom write to the same line. */
static size_t first_capacity(unsigned size_class)
{
    return 2 * min_size(mtp_slab_blocks(size_class), MTP_STATES_PER_LINE);
}

/* Returns the size in bytes up to which a small bin may grow. If blocks flow through the bin in one
 * direction, as in a producer or a consumer, more capacity only makes the batches larger. If the
 * bin alternates between overflow and underflow, more capacity may end the misses altogether, so
 * the bound is higher. Both bounds shrink when there are more threads than processors, since most
 * of those threads are not running. */
static size_t max_bin_bytes(const struct mtp_cache *cache, size_t capacity, bool alternates)
{
    struct mtp_caches *caches = load_relaxed(&cache->caches);
    size_t halvings = mtp_caches_oversubscription(caches);
    bool has_budget_to_spare = load_relaxed(&cache->usage->capacity_bytes) <
                               load_relaxed(&caches->budget) / MTP_TURNING_BUDGET_DIVISOR >>
                               halvings;
    size_t bytes = alternates && has_budget_to_spare   ? MTP_TURNING_BIN_BYTES
                   : capacity < MTP_ONE_WAY_BIN_BLOCKS ? MTP_ONE_WAY_BIN_BYTES
                                                       : MTP_LONG_ONE_WAY_BIN_BYTES;
    return bytes >> halvings;
}

/* Records a miss, and doubles the bin within its bounds. Returns true if the previous miss was of
 * the same kind, in which case the next is likely to be as well. */
MTP_ALWAYS_INLINE bool note_small_miss(struct mtp_cache *cache, unsigned size_class, size_t words,
                                       enum miss miss)
{
    size_t capacity = mtp_bin_capacity(cache, size_class, words);
    size_t block_size = load_relaxed(&cache->caches)->slabs->map->block_sizes[size_class];
    unsigned last = cache->demand[size_class];
    cache->demand[size_class] = (uint8_t)miss;
    size_t bytes = max_bin_bytes(cache, capacity, last >= BIN_UNDERFLOW && last != miss);
    if (unlikely(!capacity))
        grow(cache, size_class, 0, first_capacity(size_class));
    else if (unlikely(capacity < MTP_MOST_SMALL_PER_BIN && (capacity + 1) * block_size <= bytes))
        grow(cache, size_class, capacity,
             min_size(min_size(2 * capacity, MTP_MOST_SMALL_PER_BIN), bytes / block_size));
    return last == miss;
}

static inline bool pop(struct mtp_cache *cache, unsigned size_class, size_t words,
                       union mtp_word *entry)
{
    union mtp_word *top = load_relaxed(&cache->tops[size_class]) - words;
    if (!top->block)
        return false;
    entry[0] = top[0];
    entry[1].state = words == MTP_TRACKED_WORDS ? top[1].state : NULL;
    store_relaxed(&cache->tops[size_class], top);
    return true;
}

static inline bool push(struct mtp_cache *cache, unsigned size_class, size_t words,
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

/* Where a refill comes from: a new slab made of `fresh` if that is set, and otherwise the queue. */
struct source {
    struct mtp_queue *queue;
    struct mtp_span *fresh;
    enum mtp_effort effort;
};

MTP_ALWAYS_INLINE size_t take_from(struct source source, unsigned size_class,
                                   union mtp_word *entries, size_t wanted)
{
    return source.fresh
               ? mtp_queue_take_fresh(source.queue, size_class, source.fresh, entries, wanted)
               : mtp_queue_take(source.queue, size_class, entries, wanted, source.effort);
}

static bool take_one(struct source source, unsigned size_class, union mtp_word *entry)
{
    entry[1].state = NULL;
    return take_from(source, size_class, entry, 1) != 0;
}

/* Takes one block without entering the cache. Taking briefly hides other free blocks, so the thread
 * must be in flight instead. */
static MTP_NOINLINE bool take_bypassing_cache(struct source source, unsigned size_class,
                                              union mtp_word *entry)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(source.queue->queues->store, &in_flight);
    bool found = take_one(source, size_class, entry);
    mtp_in_flight_end(&in_flight);
    return found;
}

/* Fills half of the bin's free space, or all of it with `whole_bin`, and pops one block. */
MTP_ALWAYS_INLINE bool refill_and_pop(struct mtp_cache *cache, struct source source,
                                      unsigned size_class, size_t words, bool whole_bin,
                                      union mtp_word *entry)
{
    union mtp_word *top = load_relaxed(&cache->tops[size_class]);
    size_t room = (size_t)(cache->limits[size_class] - top) >> (words - 1);
    if (unlikely(!room))
        return take_one(source, size_class, entry);
    size_t taken = take_from(source, size_class, top, whole_bin ? room : (room + 1) / 2);
    store_relaxed(&cache->tops[size_class], top + taken * words);
    return taken && pop(cache, size_class, words, entry);
}

/* Counts a miss if it follows an uncached free, and grows the bin once there have been enough such
 * pairs. If the bin can get no capacity at all, counting starts again. */
static void note_large_miss(struct mtp_cache *cache, unsigned size_class)
{
    uint8_t *demand = &cache->demand[size_class];
    if (*demand % 2 == 0)
        return;
    *demand = (uint8_t)min_size(*demand + 1U, DEMAND_TO_CACHE);
    if (*demand < DEMAND_TO_CACHE)
        return;
    size_t capacity = mtp_bin_capacity(cache, size_class, MTP_TRACKED_WORDS);
    grow(cache, size_class, capacity,
         min_size(capacity + 1 + capacity / 4, MTP_MOST_LARGE_PER_BIN));
    if (!mtp_bin_capacity(cache, size_class, MTP_TRACKED_WORDS))
        *demand = 0;
}

bool mtp_cache_take_small(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          enum mtp_effort effort, union mtp_word *entry)
{
    MTP_ASSERT(mtp_class_is_small(size_class));
    const struct source source = {queue, NULL, effort};
    if (unlikely(!enter(cache)))
        return take_bypassing_cache(source, size_class, entry);
    size_t words = mtp_bin_words(cache, size_class);
    bool found = pop(cache, size_class, words, entry);
    if (!found) {
        /* A retry with more effort is not a new miss, unless a reclaimer has emptied the bin
         * since. */
        bool is_new = effort == MTP_LOCAL || !mtp_bin_capacity(cache, size_class, words);
        bool repeats = is_new && note_small_miss(cache, size_class, words, BIN_UNDERFLOW);
        found = refill_and_pop(cache, source, size_class, words, repeats, entry);
    }
    leave(cache);
    return found;
}

bool mtp_cache_take_large(struct mtp_cache *cache, unsigned size_class, size_t alignment,
                          union mtp_word *entry)
{
    if (!enter(cache))
        return false;
    const void *next = load_relaxed(&cache->tops[size_class])[-MTP_TRACKED_WORDS].block;
    bool found =
        !((uintptr_t)next & (alignment - 1)) && pop(cache, size_class, MTP_TRACKED_WORDS, entry);
    if (!next)
        note_large_miss(cache, size_class);
    leave(cache);
    return found;
}

bool mtp_cache_take_fresh(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                          struct mtp_span *span, union mtp_word *entry)
{
    const struct source source = {.queue = queue, .fresh = span};
    if (!enter(cache))
        return take_bypassing_cache(source, size_class, entry);
    bool found =
        refill_and_pop(cache, source, size_class, mtp_bin_words(cache, size_class), false, entry);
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

/* Moves the older half of a bin, or all of it with `whole_bin`, to the queue, and returns the
 * number of blocks moved. The newer half stays because it is more likely to be in the CPU's
 * cache. */
static size_t spill(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                    size_t words, bool whole_bin)
{
    union mtp_word *bottom = load_relaxed(&cache->bottoms[size_class]);
    size_t count = mtp_bin_count(cache, size_class, words);
    size_t spilled = whole_bin ? count : (count + 1) / 2;
    if (!spilled)
        return 0;
    mtp_queue_give(queue, size_class, bottom, spilled);
    memmove(bottom, bottom + spilled * words, (count - spilled) * words * sizeof *bottom);
    store_relaxed(&cache->tops[size_class], bottom + (count - spilled) * words);
    return spilled;
}

/* Puts a block in its bin, and grows or spills a full small bin to make space. Returns false if the
 * caller must free the block to the queue. `spilled` receives the number of blocks spilled. */
static bool try_to_cache(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                         const union mtp_word *entry, size_t *spilled)
{
    size_t words = mtp_bin_words(cache, size_class);
    if (push(cache, size_class, words, entry))
        return true;
    if (!mtp_class_is_small(size_class)) {
        mtp_cache_note_uncached_free(cache, size_class);
        return false;
    }
    /* A thread that frees a class before it has allocated any got the block from another thread. If
     * it kept reusing that block, it could share a cache line indefinitely with the thread that got
     * the adjacent block. So the first few such frees are not cached. */
    if (unlikely(cache->demand[size_class] < MTP_FREES_TO_SEND_BACK)) {
        cache->demand[size_class]++;
        return false;
    }
    bool repeats = note_small_miss(cache, size_class, words, BIN_OVERFLOW);
    if (push(cache, size_class, words, entry))
        return true;
    *spilled = spill(cache, queue, size_class, words, repeats);
    return push(cache, size_class, words, entry);
}

size_t mtp_cache_give(struct mtp_cache *cache, struct mtp_queue *queue, unsigned size_class,
                      union mtp_word *entry)
{
    bool kept = false;
    size_t spilled = 0;
    if (enter(cache)) {
        kept = try_to_cache(cache, queue, size_class, entry, &spilled);
        leave(cache);
    }
    if (!kept)
        mtp_queue_give(queue, size_class, entry, 1);
    return (spilled + !kept) * mtp_class_size(size_class);
}
