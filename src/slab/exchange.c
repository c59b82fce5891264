/* Choosing the shard that a batch of small blocks comes from or goes to. */
#include "slab/exchange.h"

/* Writes only if the value changes, because any store takes the cache line from its readers. */
static inline void set_hint(_Atomic bool *hint, bool value)
{
    if (load_relaxed(hint) != value)
        store_relaxed(hint, value);
}

/* ---- Taking ---- */

/* Takes from the top magazine in the depot of `from`. The remainder goes to the depot of `own`. */
MTP_ALWAYS_INLINE size_t take_magazine(struct mtp_slabs *slabs, struct mtp_shard *own,
                                       struct mtp_shard *from, unsigned size_class,
                                       union mtp_word *entries, size_t wanted)
{
    struct mtp_magazine_stack *stack = &from->depot.stacks[size_class];
    size_t taken = mtp_depot_take(&own->depot, slabs, stack, entries, wanted);
    if (taken) {
        set_hint(&stack->is_active, true);
        set_hint(&stack->is_used_locally, from == own);
    }
    return taken;
}

/* Takes from another shard's depot. A local search leaves a depot alone if the threads of that
 * shard are using it. */
static size_t steal_magazine(struct mtp_slabs *slabs, struct mtp_shard *own,
                             struct mtp_shard *victim, unsigned size_class, union mtp_word *entries,
                             size_t wanted, enum mtp_effort effort)
{
    if (effort == MTP_LOCAL && load_relaxed(&victim->depot.stacks[size_class].is_used_locally))
        return 0;
    size_t taken = take_magazine(slabs, own, victim, size_class, entries, wanted);
    if (taken && effort < MTP_ON_ANY_NODE &&
        load_relaxed(&own->last_victims[size_class]) != victim->group)
        store_release(&own->last_victims[size_class],
                      victim->group); /* pairs with take_elsewhere() */
    return taken;
}

/* Whether the caller should try the slabs of other shards before it creates a new slab. Their lists
 * may have free blocks, and also dead slabs, whose descriptors are recycled when popped. */
static bool is_over_allowance(struct mtp_slabs *slabs, const struct mtp_shard *own)
{
    size_t shards = (size_t)__builtin_popcountll(load_relaxed(&slabs->open_shards));
    return shards > 1 && (mtp_shard_is_over_record_allowance(own) ||
                          mtp_slabs_idle_bytes(slabs) > shards * MTP_IDLE_BYTES_PER_SHARD);
}

/* The rest of the search, for when the thread's own depot is empty. */
static MTP_NOINLINE size_t take_elsewhere(struct mtp_slabs *slabs, struct mtp_shard *own,
                                          unsigned size_class, union mtp_word *entries,
                                          size_t wanted, enum mtp_effort effort)
{
    /* Pairs with the store in steal_magazine(), so that the shard is seen to be open. */
    struct mtp_shard *last = mtp_shard_at(slabs, load_acquire(&own->last_victims[size_class]));
    size_t taken =
        last == own ? 0 : steal_magazine(slabs, own, last, size_class, entries, wanted, MTP_LOCAL);
    if (taken || (taken = mtp_slabs_take(slabs, own, own, size_class, entries, wanted)))
        return taken;

    mtp_group_set others = mtp_groups_within(&slabs->heap->settings, own->group, effort) &
                           ~(UINT64_C(1) << own->group);
    bool takes_slabs = effort != MTP_LOCAL || is_over_allowance(slabs, own);
    MTP_FOR_EACH_SHARD_IN (victim, slabs, others)
        if ((taken = steal_magazine(slabs, own, victim, size_class, entries, wanted, effort)) ||
            (takes_slabs &&
             (taken = mtp_slabs_take(slabs, own, victim, size_class, entries, wanted))))
            return taken;
    return 0;
}

size_t mtp_exchange_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                         size_t wanted, enum mtp_effort effort)
{
    struct mtp_shard *own = mtp_shard_here(slabs);
    size_t taken = take_magazine(slabs, own, own, size_class, entries, wanted);
    return taken ? taken : take_elsewhere(slabs, own, size_class, entries, wanted, effort);
}

bool mtp_exchange_take_block(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    MTP_FOR_EACH_SHARD (shard, slabs)
        if (mtp_depot_take_block(&shard->depot, slabs, block))
            return true;
    return mtp_slabs_take_block(slabs, block);
}

/* ---- Giving ---- */

static inline bool is_worth_a_magazine(struct mtp_slabs *slabs, struct mtp_shard *shard,
                                       unsigned size_class, size_t count)
{
    return count > 1 && !mtp_depot_is_full(&shard->depot, slabs, size_class);
}

/* Whether a sample of the batch shows that its addresses are scattered. A program that walks the
 * blocks which it allocated together is much faster if they are adjacent. A depot would hand a
 * scattered batch out in the same order, whereas returning it to its slabs sorts it. */
static bool is_scattered(struct mtp_slabs *slabs, unsigned size_class,
                         const union mtp_word *entries, size_t count)
{
    if (!slabs->sorts_batches || count / 2 < MTP_PAIRS_TO_SAMPLE ||
        size_class > mtp_class_of(MTP_LARGEST_BLOCK_TO_SORT))
        return false;
    size_t words = mtp_entry_words(slabs, size_class);
    size_t jumps = 0;
    for (size_t i = 0; i < MTP_PAIRS_TO_SAMPLE; i++) {
        const union mtp_word *pair = entries + count / MTP_PAIRS_TO_SAMPLE * i * words;
        uintptr_t first = (uintptr_t)pair[0].block;
        uintptr_t second = (uintptr_t)pair[words].block;
        jumps += max_size(first, second) - min_size(first, second) > MTP_SMALLEST_PAGE;
    }
    return jumps >= MTP_PAIRS_TO_SAMPLE / 2;
}

static inline void swap_entries(union mtp_word *a, union mtp_word *b, size_t words)
{
    for (size_t word = 0; word < words; word++) {
        union mtp_word displaced = a[word];
        a[word] = b[word];
        b[word] = displaced;
    }
}

/* Brings the entries of each slab together, because adjacent entries of one slab are freed with the
 * same atomic updates. This is one pass of a radix sort on the low bits of the page number. It
 * sorts in place, since the thread's stack may be small. */
MTP_ALWAYS_INLINE void group_by_page(union mtp_word *entries, size_t count, size_t words)
{
    enum {
        BUCKETS = 128
    };
    uint16_t next[BUCKETS];
    uint16_t end[BUCKETS] = {0};
    MTP_ASSERT(count <= UINT16_MAX);
    for (size_t i = 0; i < count; i++)
        end[(uintptr_t)entries[i * words].block / MTP_PAGE % BUCKETS]++;
    for (size_t bucket = 0, total = 0; bucket < BUCKETS; bucket++) {
        next[bucket] = (uint16_t)total;
        total += end[bucket];
        end[bucket] = (uint16_t)total;
    }
    /* Each swap moves one entry to its final bucket. The entry that it displaces waits for the next
     * pass, so that no swap depends on the result of the previous swap. */
    for (size_t unplaced = count; unplaced;)
        for (size_t bucket = 0; bucket < BUCKETS; bucket++)
            for (size_t i = next[bucket]; i < end[bucket]; i++, unplaced--) {
                size_t home = next[(uintptr_t)entries[i * words].block / MTP_PAGE % BUCKETS]++;
                swap_entries(entries + i * words, entries + home * words, words);
            }
}

/* Each branch has a constant entry size, for which the compiler specializes the sort. */
static MTP_NOINLINE void sort_batch(union mtp_word *entries, size_t count, size_t words)
{
    if (words == MTP_UNTRACKED_WORDS)
        group_by_page(entries, count, MTP_UNTRACKED_WORDS);
    else
        group_by_page(entries, count, MTP_TRACKED_WORDS);
}

/* Puts a batch in the depot of `shard` if that is worthwhile, and otherwise frees it to its
 * slabs. */
static inline void give_to(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *shard,
                           unsigned size_class, union mtp_word *entries, size_t count)
{
    if (is_scattered(slabs, size_class, entries, count))
        sort_batch(entries, count, mtp_entry_words(slabs, size_class));
    else if (is_worth_a_magazine(slabs, shard, size_class, count) &&
             mtp_depot_put(&shard->depot, slabs, own, size_class, entries, count))
        return;
    mtp_slabs_give(slabs, size_class, entries, count);
}

/* Moves the entries whose slabs belong to `groups` to the front, and returns their number. */
static size_t partition(struct mtp_slabs *slabs, mtp_group_set groups, union mtp_word *entries,
                        size_t count, size_t words)
{
    union mtp_word *end_of_front = entries;
    for (union mtp_word *entry = entries; entry < entries + count * words; entry += words) {
        if (!mtp_group_is_in(groups, mtp_slab_group_at(slabs, (uintptr_t)entry->block)))
            continue;
        swap_entries(end_of_front, entry, words);
        end_of_front += words;
    }
    return (size_t)(end_of_front - entries) / words;
}

/* Splits a batch by NUMA node, and frees each part to a shard of its node. A slab can move at any
 * time to a group that has only just opened, and so is missing from `node`. The first entry is
 * therefore not tested again, which guarantees that each round makes progress. */
static MTP_NOINLINE void give_to_home_nodes(struct mtp_slabs *slabs, struct mtp_shard *own,
                                            unsigned size_class, union mtp_word *entries,
                                            size_t count)
{
    const size_t words = mtp_entry_words(slabs, size_class);
    for (size_t batch; count; count -= batch, entries += batch * words) {
        unsigned group = mtp_slab_group_at(slabs, (uintptr_t)entries->block);
        mtp_group_set node = mtp_groups_beside(group);
        batch = 1 + partition(slabs, node, entries + words, count - 1, words);
        give_to(slabs, own, mtp_group_is_in(node, own->group) ? own : mtp_shard_at(slabs, group),
                size_class, entries, batch);
    }
}

void mtp_exchange_give(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                       size_t count)
{
    struct mtp_shard *own = mtp_shard_here(slabs);
    if (mtp_slabs_keep_to_nodes(slabs) && count > 1)
        give_to_home_nodes(slabs, own, size_class, entries, count);
    else
        give_to(slabs, own, own, size_class, entries, count);
}

void mtp_exchange_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    /* Only host pools keep to NUMA nodes, and they have no streams. */
    MTP_ASSERT(!mtp_slabs_keep_to_nodes(slabs));
    struct mtp_shard *own = mtp_shard_here(slabs);
    /* Blocks in a shard's depot count as handed out. Blocks that go to their slabs are subtracted
     * from that counter, so they too must be added first, but without raising the peak. */
    size_t bytes = mtp_magazine_bytes(slabs, magazine);
    if (is_worth_a_magazine(slabs, own, magazine->size_class, magazine->count)) {
        mtp_counter_add(&slabs->map->handed_out, own->group, bytes);
        mtp_depot_push(&own->depot, slabs, magazine);
    } else {
        mtp_counter_restore(&slabs->map->handed_out, own->group, bytes);
        mtp_magazine_flush(slabs, magazine);
    }
}

/* ---- All shards ---- */

/* Returns whether a magazine has been taken since the previous call, and resets the hint. */
static bool test_and_clear_active(struct mtp_magazine_stack *stack)
{
    bool is_active = load_relaxed(&stack->is_active);
    set_hint(&stack->is_active, false);
    if (!is_active)
        set_hint(&stack->is_used_locally, false);
    return is_active;
}

size_t mtp_exchange_flush(struct mtp_slabs *slabs, enum mtp_flush_choice which)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs) {
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++) {
            struct mtp_magazine_stack *stack = &shard->depot.stacks[size_class];
            struct mtp_link *magazines = NULL;
            if ((which == MTP_ALL_MAGAZINES || !test_and_clear_active(stack)) &&
                atomic_load(&stack->bytes))
                bytes += mtp_depot_take_all(&shard->depot, slabs, size_class, &magazines);
            for (struct mtp_link *link; (link = mtp_list_pop(&magazines));)
                mtp_magazine_flush(slabs, mtp_magazine_of(link));
        }
    }
    return bytes;
}

size_t mtp_exchange_depot_bytes(struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs)
        bytes += mtp_depot_bytes(&shard->depot);
    return bytes;
}

void mtp_exchange_after_fork(struct mtp_slabs *slabs)
{
    MTP_FOR_EACH_SHARD (shard, slabs)
        mtp_depot_after_fork(&shard->depot, slabs);
}
