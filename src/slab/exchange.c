#include "slab/exchange.h"

/* A store of the same value would still take the line from its readers. */
static inline void set_hint(_Atomic bool *hint, bool value)
{
    if (load_relaxed(hint) != value)
        store_relaxed(hint, value);
}

/* ---- Taking ---- */

/* What is left of the magazine stays with the taker. */
MTP_ALWAYS_INLINE size_t take_magazine(struct mtp_slabs *slabs, struct mtp_shard *own,
                                       struct mtp_shard *from, unsigned size_class,
                                       union mtp_word *entries, size_t wanted)
{
    struct mtp_magazine_stack *stack = &from->depot.stacks[size_class];
    size_t taken = mtp_depot_take(&own->depot, slabs, stack, entries, wanted);
    if (taken) {
        set_hint(&stack->is_moving, true);
        set_hint(&stack->is_drawn_on, from == own);
    }
    return taken;
}

static size_t borrow(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *lender,
                     unsigned size_class, union mtp_word *entries, size_t wanted,
                     enum mtp_effort effort)
{
    if (effort == MTP_LOCAL && load_relaxed(&lender->depot.stacks[size_class].is_drawn_on))
        return 0;
    size_t taken = take_magazine(slabs, own, lender, size_class, entries, wanted);
    if (taken && effort < MTP_ON_ANY_NODE &&
        load_relaxed(&own->lenders[size_class]) != lender->group)
        store_release(&own->lenders[size_class], lender->group); /* see take_elsewhere() */
    return taken;
}

/* The caller would cut a new slab next. The others may list free blocks, and dead slabs whose
 * descriptors come free as they are popped. */
static bool has_had_its_allowance(struct mtp_slabs *slabs, const struct mtp_shard *own)
{
    size_t shards = (size_t)__builtin_popcountll(load_relaxed(&slabs->open_shards));
    return shards > 1 && (mtp_shard_has_its_records(own) ||
                          mtp_slabs_idle_bytes(slabs) > shards * MTP_IDLE_BYTES_PER_SHARD);
}

static MTP_NOINLINE size_t take_elsewhere(struct mtp_slabs *slabs, struct mtp_shard *own,
                                          unsigned size_class, union mtp_word *entries,
                                          size_t wanted, enum mtp_effort effort)
{
    /* Pairs with the store in borrow(), so that the shard is seen to be open. */
    struct mtp_shard *last = mtp_shard_at(slabs, load_acquire(&own->lenders[size_class]));
    size_t taken =
        last == own ? 0 : borrow(slabs, own, last, size_class, entries, wanted, MTP_LOCAL);
    if (taken || (taken = mtp_slabs_take(slabs, own, own, size_class, entries, wanted)))
        return taken;

    mtp_group_set others = mtp_groups_within(&slabs->heap->settings, own->group, effort) &
                           ~(UINT64_C(1) << own->group);
    bool takes_slabs = effort != MTP_LOCAL || has_had_its_allowance(slabs, own);
    MTP_FOR_EACH_SHARD_IN (lender, slabs, others)
        if ((taken = borrow(slabs, own, lender, size_class, entries, wanted, effort)) ||
            (takes_slabs &&
             (taken = mtp_slabs_take(slabs, own, lender, size_class, entries, wanted))))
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
    return count > 1 && !mtp_depot_is_crowded(&shard->depot, slabs, size_class);
}

/* A depot hands blocks out in the order in which they came, but their slabs sort them. A program
 * that walks what it has allocated together is much faster if those blocks are neighbours. */
static bool is_shuffled(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                        size_t count)
{
    if (!slabs->keeps_order || count < MTP_FEWEST_BLOCKS_TO_SORT ||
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

/* Neighbouring entries of one slab share its atomic updates, so this brings them together. It is a
 * radix sort on the low bits of the page's number, in place because the stack may be small. */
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
    /* Each swap puts one entry in its bucket for good. Those that it displaces wait for the next
     * pass, so that no swap depends on the one before. */
    for (size_t unplaced = count; unplaced;)
        for (size_t bucket = 0; bucket < BUCKETS; bucket++)
            for (size_t i = next[bucket]; i < end[bucket]; i++, unplaced--) {
                size_t home = next[(uintptr_t)entries[i * words].block / MTP_PAGE % BUCKETS]++;
                swap_entries(entries + i * words, entries + home * words, words);
            }
}

static MTP_NOINLINE void sort_batch(union mtp_word *entries, size_t count, size_t words)
{
    if (words == MTP_UNTRACKED_WORDS)
        group_by_page(entries, count, MTP_UNTRACKED_WORDS);
    else
        group_by_page(entries, count, MTP_TRACKED_WORDS);
}

static inline void give_to(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *shard,
                           unsigned size_class, union mtp_word *entries, size_t count)
{
    if (is_shuffled(slabs, size_class, entries, count))
        sort_batch(entries, count, mtp_entry_words(slabs, size_class));
    else if (is_worth_a_magazine(slabs, shard, size_class, count) &&
             mtp_depot_put(&shard->depot, slabs, own, size_class, entries, count))
        return;
    mtp_slabs_give(slabs, size_class, entries, count);
}

/* Moves the entries whose slabs are in these groups to the front, and returns how many they are. */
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

/* One batch for each node. A slab may pass to a group that has only just opened, so the first entry
 * goes without being asked again. */
static MTP_NOINLINE void send_home(struct mtp_slabs *slabs, struct mtp_shard *own,
                                   unsigned size_class, union mtp_word *entries, size_t count)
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
        send_home(slabs, own, size_class, entries, count);
    else
        give_to(slabs, own, own, size_class, entries, count);
}

void mtp_exchange_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    MTP_ASSERT(!mtp_slabs_keep_to_nodes(slabs)); /* it is from a stream, so not the host's own */
    struct mtp_shard *own = mtp_shard_here(slabs);
    size_t bytes = mtp_magazine_bytes(slabs, magazine);
    if (is_worth_a_magazine(slabs, own, magazine->size_class, magazine->count)) {
        mtp_counter_add(&slabs->map->handed_out, own->group, bytes);
        mtp_depot_push(&own->depot, slabs, magazine);
    } else {
        mtp_counter_restore(&slabs->map->handed_out, own->group, bytes);
        mtp_magazine_dissolve(slabs, magazine);
    }
}

/* ---- All shards ---- */

static bool was_moving(struct mtp_magazine_stack *stack)
{
    bool is_moving = load_relaxed(&stack->is_moving);
    set_hint(&stack->is_moving, false);
    if (!is_moving)
        set_hint(&stack->is_drawn_on, false);
    return is_moving;
}

size_t mtp_exchange_flush(struct mtp_slabs *slabs, enum mtp_flush_choice which)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs) {
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++) {
            struct mtp_magazine_stack *stack = &shard->depot.stacks[size_class];
            struct mtp_link *magazines = NULL;
            if ((which == MTP_ALL_MAGAZINES || !was_moving(stack)) && atomic_load(&stack->bytes))
                bytes += mtp_depot_take_all(&shard->depot, slabs, size_class, &magazines);
            for (struct mtp_link *link; (link = mtp_list_pop(&magazines));)
                mtp_magazine_dissolve(slabs, mtp_magazine_of(link));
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
