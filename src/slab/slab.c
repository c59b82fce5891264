/* Creating slabs, and taking and freeing their blocks. slab.h has the protocol, and entry.h the
 * format of the `entries` in which blocks are passed. */
#include "slab/slab.h"

#include "base/tuning.h"
#include "chunk/in_flight.h"
#include "slab/descriptor.h"
#include "slab/lists.h"

enum {
    WORD_BITS = MTP_SLAB_WORD_BITS
};

size_t mtp_slab_free_blocks(const struct mtp_slab *slab)
{
    return load_relaxed(&slab->status) & MTP_SLAB_COUNT_MASK;
}

bool mtp_slab_has_block(const struct mtp_block *block)
{
    struct mtp_slab *slab = block->slab;
    return atomic_load(&slab->free_bits[block->index / WORD_BITS]) >> block->index % WORD_BITS & 1;
}

size_t mtp_slabs_idle_bytes(struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs)
        bytes += load_relaxed(&shard->idle_bytes);
    return bytes <= PTRDIFF_MAX ? bytes : 0; /* a sum that races with updates can be negative */
}

/* Updates the counters after `given` bytes of blocks were freed to slabs, and `dead_slab_bytes` of
 * slabs returned to the heap. */
static void count_given(struct mtp_slabs *slabs, size_t given, size_t dead_slab_bytes)
{
    struct mtp_shard *own = mtp_shard_here(slabs);
    add_relaxed(&own->idle_bytes, given - dead_slab_bytes);
    mtp_counter_subtract(&slabs->map->handed_out, own->group, given);
}

/* Updates the counters after `taken` bytes of blocks were taken from slabs, and `new_slab_bytes` of
 * slabs came from the heap. */
static void count_taken(struct mtp_slabs *slabs, struct mtp_shard *own, size_t taken,
                        size_t new_slab_bytes)
{
    add_relaxed(&own->idle_bytes, new_slab_bytes - taken);
    mtp_counter_add(&slabs->map->handed_out, own->group, taken);
}

/* Chooses the shard on whose list a slab goes from now on. `from` is the group that the slab or
 * its span came from. The slab moves to the caller's shard, `own`, unless `from` is on another
 * NUMA node, in which case it goes to the shard of `from`. */
static void adopt(struct mtp_slabs *slabs, struct mtp_slab *slab, struct mtp_shard *own,
                  unsigned from)
{
    bool is_near =
        mtp_group_is_in(mtp_groups_within(&slabs->heap->settings, own->group, MTP_THOROUGH), from);
    store_release(&slab->group, (is_near ? own : mtp_shard_of(slabs, from))->group);
}

/* ---- Descriptors ---- */

/* Descriptors come in a few sizes, called layouts. This returns the most blocks that one can
 * describe. */
static size_t layout_capacity(size_t layout)
{
    return (size_t)MTP_STATES_PER_LINE << layout;
}

static size_t words_for(size_t blocks)
{
    return (blocks + WORD_BITS - 1) / WORD_BITS;
}

/* Returns a descriptor with room for this many blocks, or NULL if metadata runs out. */
static struct mtp_slab *new_descriptor(struct mtp_slabs *slabs, struct mtp_shard *own,
                                       size_t blocks)
{
    unsigned layout = 0;
    while (layout_capacity(layout) < blocks)
        layout++;
    MTP_ASSERT(layout < MTP_SLAB_LAYOUTS);
    size_t capacity = layout_capacity(layout);
    size_t head =
        align_up(sizeof(struct mtp_slab) + words_for(capacity) * sizeof(uint64_t), MTP_CACHE_LINE);
    struct mtp_link *record = mtp_shard_take_record(
        slabs, own, layout, head + (slabs->tracked ? capacity * sizeof(mtp_state) : 0));
    if (!record)
        return NULL;
    struct mtp_slab *slab = container_of(record, struct mtp_slab, link);
    slab->layout = (uint8_t)layout;
    slab->origin = own->group;
    slab->states = slabs->tracked ? (mtp_state *)(void *)((char *)slab + head) : NULL;
    return slab;
}

_Atomic(void *) *mtp_block_uses(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    struct mtp_slab *slab = block->slab;
    if (!slab)
        return &block->span->detail;
    _Atomic(void *) *uses = load_acquire(&slab->uses); /* pairs with the swap below */
    if (!uses) {
        size_t size = layout_capacity(slab->layout) * sizeof *uses;
        _Atomic(void *) *fresh = mtp_meta_alloc(slabs->meta, size);
        if (!fresh)
            return NULL;
        if (compare_swap(&slab->uses, &uses, fresh))
            uses = fresh;
        else
            mtp_meta_free(slabs->meta, (void *)fresh, size);
    }
    return &uses[block->index];
}

/* ---- Giving ---- */

/* Returns the span of a dead slab that has purged pages to the heap. The heap cannot represent a
 * hole that lacks some of its pages, so the remaining pages are decommitted too. */
static MTP_NOINLINE void give_purged_span(struct mtp_span *span)
{
    struct mtp_heap *heap = mtp_heap_of(span);
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(heap->store, &in_flight);
    const struct mtp_range range = mtp_span_range(span);
    mtp_store_decommit_purged(heap->store, span->chunk, range,
                              mtp_page_set_of(range, atomic_exchange(&span->purged_pages, 0)));
    mtp_heap_restore(heap, span);
    mtp_in_flight_end(&in_flight);
}

/* Adds `blocks`, whose bits are already set, to the slab's free count, and clears the flags in
 * `cleared`. A slab that was on no list, because it had no free block, is listed again, or
 * quarantined if it lies in a drain's window. If all its blocks are now free, its span returns to
 * the heap and the result is its size. Otherwise the result is 0. */
static size_t raise_count(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t blocks,
                          uint32_t cleared)
{
    uint32_t all = slab->blocks;
    uint32_t old = load_relaxed(&slab->status);
    uint32_t next;
    do {
        MTP_ASSERT(old & MTP_SLAB_ALIVE && (old & MTP_SLAB_COUNT_MASK) + blocks <= all);
        next = ((old & ~cleared) + blocks) |
               ((old & MTP_SLAB_COUNT_MASK) + blocks == all ? MTP_SLAB_DYING : MTP_SLAB_LISTED);
        mtp_race_point();
    } while (!compare_swap(&slab->status, &old, next));

    if (!(next & MTP_SLAB_DYING)) {
        if (old & MTP_SLAB_LISTED)
            return 0;
        if (mtp_slab_is_in_window(slabs, slab))
            mtp_slab_quarantine(slabs, slab);
        else
            mtp_slab_list(slabs, slab);
        return 0;
    }
    size_t size = mtp_slab_size(slab->size_class);
    mtp_slab_unpublish(slabs->map, slab->span);
    if (unlikely(load_relaxed(&slab->span->purged_pages)))
        give_purged_span(slab->span);
    else
        mtp_heap_give(mtp_heap_of(slab->span), slab->span, NULL);
    mtp_slab_clear_flag(slabs, slab, MTP_SLAB_ALIVE);
    return size;
}

/* Returns the slab that contains a block which the caller owns. */
static struct mtp_slab *slab_at(struct mtp_slabs *slabs, uintptr_t address)
{
    struct mtp_leaf *leaf = mtp_map_leaf(slabs->map, address);
    return load_relaxed(&load_relaxed(&leaf->spans[mtp_page_index(address)])->detail);
}

unsigned mtp_slab_group_at(struct mtp_slabs *slabs, uintptr_t address)
{
    return load_acquire(&slab_at(slabs, address)->group); /* as in mtp_slab_list() */
}

/* Sets the free bits of the leading entries that lie in `slab`, and returns their number. The bits
 * are first gathered locally, so that each word of the bitmap needs only one atomic update. A
 * multiplication by `reciprocal` replaces the division by the block size. */
MTP_ALWAYS_INLINE size_t set_bits(struct mtp_slab *slab, size_t block_size, uint64_t reciprocal,
                                  const union mtp_word *entries, const union mtp_word *end,
                                  size_t entry_words)
{
    const uintptr_t base = slab->base;
    const size_t extent = slab->blocks * block_size;
    const size_t word_extent = WORD_BITS * block_size;
    uint64_t bits[MTP_SLAB_MAX_WORDS];
    uint64_t words_touched = 0;
    const union mtp_word *entry = entries;
    for (size_t offset; entry < end && (offset = (uintptr_t)entry->block - base) < extent;) {
        size_t word = (size_t)((unsigned __int128)offset * reciprocal >> 64) / WORD_BITS;
        uintptr_t first = base + word * word_extent;
        size_t reach = min_size(word_extent, extent - word * word_extent);
        uint64_t gathered = words_touched >> word & 1 ? bits[word] : 0;
        for (; entry < end && (offset = (uintptr_t)entry->block - first) < reach;
             entry += entry_words)
            gathered |= UINT64_C(1) << (unsigned)((unsigned __int128)offset * reciprocal >> 64);
        bits[word] = gathered;
        words_touched |= UINT64_C(1) << word;
    }
    for (; words_touched; words_touched &= words_touched - 1)
        atomic_fetch_or(&slab->free_bits[lowest_bit(words_touched)],
                        bits[lowest_bit(words_touched)]);
    /* An entry has one or two words, so this shift divides by its width. */
    return (size_t)(entry - entries) >> (entry_words - 1);
}

void mtp_slabs_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count)
{
    const size_t words = mtp_entry_words(slabs, size_class);
    const size_t block_size = slabs->map->block_sizes[size_class];
    const uint64_t reciprocal = slabs->map->reciprocals[size_class];
    size_t dead_slab_bytes = 0;
    for (const union mtp_word *end = entries + count * words; entries < end;) {
        struct mtp_slab *slab = slab_at(slabs, (uintptr_t)entries->block);
        size_t blocks = set_bits(slab, block_size, reciprocal, entries, end, words);
        MTP_ASSERT(blocks);
        entries += blocks * words;
        dead_slab_bytes += raise_count(slabs, slab, (uint32_t)blocks, MTP_SLAB_HINTS);
    }
    count_given(slabs, count * block_size, dead_slab_bytes);
}

/* ---- Taking ---- */

/* Writes the entry of the block with this index at `position`. */
static inline void write_tracked(const struct mtp_slab *slab, size_t block_size, size_t index,
                                 union mtp_word *entries, size_t position)
{
    entries[position * MTP_TRACKED_WORDS].block = (void *)(slab->base + index * block_size);
    entries[position * MTP_TRACKED_WORDS + 1].state = &slab->states[index];
}

/* Writes the entries of `count` consecutive blocks. They are written in descending order, because a
 * bin is a stack and should hand out the lowest address first. */
static void write_run(const struct mtp_slab *slab, size_t block_size, size_t first, size_t count,
                      union mtp_word *entries)
{
    uintptr_t address = slab->base + (first + count) * block_size;
    if (slab->states)
        for (size_t position = 0; position < count; position++)
            write_tracked(slab, block_size, first + count - 1 - position, entries, position);
    else
        for (size_t position = 0; position < count; position++)
            entries[position].block = (void *)(address -= block_size);
}

/* Returns the lowest `count` set bits of `bits`. */
static uint64_t lowest_bits(uint64_t bits, size_t count)
{
    if (count >= WORD_BITS)
        return bits;
    uint64_t rest = bits;
    for (; count && rest; count--)
        rest &= rest - 1;
    return bits ^ rest;
}

/* Clears up to `most` bits in one word of the bitmap, and returns the bits that this thread
 * cleared. */
static inline uint64_t take_bits(struct mtp_slab *slab, size_t word, size_t most)
{
    uint64_t bits = lowest_bits(load_relaxed(&slab->free_bits[word]), most);
    if (!bits)
        return 0;
    mtp_race_point();
    return bits & atomic_fetch_and(&slab->free_bits[word], ~bits);
}

/* Takes the blocks that the caller has reserved by lowering the count, and writes their entries.
 * Each search starts where the previous one ended, so that a block which has just been freed is not
 * reused at once, which could cause false sharing with a thread that still uses its neighbours. */
static void take_reserved(struct mtp_slab *slab, union mtp_word *entries, size_t reserved)
{
    const size_t block_size = mtp_class_size(slab->size_class);
    const size_t words = words_for(slab->blocks);
    size_t word = load_relaxed(&slab->next_word);
    for (; reserved; word++) {
        word = word < words ? word : 0;
        uint64_t bits = take_bits(slab, word, reserved);
        uintptr_t first = slab->base + word * WORD_BITS * block_size;
        if (slab->states)
            for (; bits; bits &= bits - 1)
                write_tracked(slab, block_size, word * WORD_BITS + lowest_bit(bits), entries,
                              --reserved);
        else
            for (; bits; bits &= bits - 1)
                entries[--reserved].block = (void *)(first + lowest_bit(bits) * block_size);
    }
    store_relaxed(&slab->next_word, (uint8_t)word);
}

/* Adds the slab's purged pages back to the pool's reserved bytes, because the blocks that the
 * caller has just taken may lie in any of them. Returns false if the limit leaves no room. The
 * thread is in flight meanwhile, so that the child of a fork knows that it must recount the purged
 * pages. */
static MTP_NOINLINE bool unpurge(struct mtp_slabs *slabs, struct mtp_slab *slab)
{
    if (!atomic_load(&slab->span->purged_pages))
        return true;
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(slabs->heap->store, &in_flight);
    bool has_room = mtp_store_unpurge(slabs->heap->store, mtp_span_range(slab->span),
                                      &slab->span->purged_pages);
    mtp_in_flight_end(&in_flight);
    /* These pages can now be purged again, but a purge may have set the hint that says otherwise
     * since the caller's take cleared it. */
    atomic_fetch_and(&slab->status, ~(uint32_t)MTP_SLAB_PURGED);
    return has_room;
}

static MTP_NOINLINE void undo_take(struct mtp_slabs *slabs, struct mtp_slab *slab,
                                   const union mtp_word *entries, uint32_t taken)
{
    size_t words = slab->states ? MTP_TRACKED_WORDS : MTP_UNTRACKED_WORDS;
    set_bits(slab, mtp_class_size(slab->size_class), slabs->map->reciprocals[slab->size_class],
             entries, entries + taken * words, words);
    count_given(slabs, 0, raise_count(slabs, slab, taken, MTP_SLAB_HINTS));
}

/* Takes up to `wanted` blocks from a slab that the caller has popped, and lists the slab again if
 * it has more. If the limit leaves no room for the slab's purged pages, nothing is taken and the
 * slab goes on the private list `refused`, so that the caller can reach the slabs below it. */
static size_t take_from_popped(struct mtp_slabs *slabs, struct mtp_slab *slab,
                               union mtp_word *entries, size_t wanted, struct mtp_link **refused)
{
    uint32_t old = load_relaxed(&slab->status);
    uint32_t next;
    uint32_t taken;
    do {
        MTP_ASSERT(old & MTP_SLAB_LISTED);
        if (old & MTP_SLAB_DYING) {
            mtp_slab_clear_flag(slabs, slab, MTP_SLAB_LISTED);
            return 0;
        }
        taken = (uint32_t)min_size(old & MTP_SLAB_COUNT_MASK, wanted);
        next = (old & ~(uint32_t)MTP_SLAB_HINTS) - taken;
        /* A slab with no free block left loses LISTED. One that has been purged keeps that flag,
         * because the take is undone if the limit has no room for its pages. */
        if (!(next & MTP_SLAB_COUNT_MASK) && !(taken && load_relaxed(&slab->was_purged)))
            next &= ~(uint32_t)MTP_SLAB_LISTED;
        mtp_race_point();
    } while (!compare_swap(&slab->status, &old, next));

    if (taken)
        take_reserved(slab, entries, taken);
    bool is_refused = taken && unlikely(load_relaxed(&slab->was_purged)) && !unpurge(slabs, slab);
    if (is_refused)
        undo_take(slabs, slab, entries, taken);
    if (next & MTP_SLAB_LISTED && is_refused)
        mtp_list_push(refused, &slab->link);
    else if (next & MTP_SLAB_LISTED)
        mtp_slab_list(slabs, slab);
    return is_refused ? 0 : taken;
}

size_t mtp_slabs_take(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *from,
                      unsigned size_class, union mtp_word *entries, size_t wanted)
{
    size_t words = mtp_entry_words(slabs, size_class);
    size_t taken = 0;
    struct mtp_link *refused = NULL;
    for (struct mtp_link *link;
         taken < wanted && (link = mtp_stack_pop(&from->listed[size_class]));) {
        struct mtp_slab *slab = container_of(link, struct mtp_slab, link);
        if (from != own)
            adopt(slabs, slab, own, from->group);
        taken += take_from_popped(slabs, slab, entries + taken * words, wanted - taken, &refused);
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&refused));)
        mtp_slab_list(slabs, container_of(link, struct mtp_slab, link));
    if (taken)
        count_taken(slabs, own, taken * mtp_class_size(size_class), 0);
    return taken;
}

/* Returns the mask of the blocks below `end`, in the word of the bitmap that starts at block
 * `first`. */
static uint64_t bits_below(size_t end, size_t first)
{
    size_t count = subtract_or_zero(end, first);
    return count < WORD_BITS ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

/* Returns the index of the block that a new slab hands out first. This is cache colouring. A bin
 * reuses its first few blocks most often, and if they were at the start of the slab for every
 * class, they would all map to the same sets of the CPU's cache and TLB. */
static size_t first_to_hand_out(unsigned size_class)
{
    return size_class * (size_t)MTP_COLOUR_STEP % MTP_PAGE / mtp_class_size(size_class);
}

size_t mtp_slabs_take_fresh(struct mtp_slabs *slabs, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted)
{
    const size_t block_size = mtp_class_size(size_class);
    const size_t blocks = span->size / block_size;
    const size_t taken = min_size(wanted, blocks);
    struct mtp_shard *own = mtp_shard_here(slabs);
    MTP_ASSERT(taken && blocks <= (size_t)MTP_SLAB_MAX_WORDS * WORD_BITS);
    struct mtp_slab *slab = new_descriptor(slabs, own, blocks);
    if (!slab)
        return 0;
    adopt(slabs, slab, own, mtp_span_arena_number(span));
    slab->blocks = (uint16_t)blocks;
    slab->size_class = (uint8_t)size_class;
    slab->span = span;
    store_relaxed(&slab->was_purged, false);
    slab->base = span->base;
    slab->chunk_birth = span->chunk->birth;

    /* Take a run of blocks that starts on a cache line of states if it can, and order the entries
     * so that `hottest` is handed out first. */
    size_t hottest = first_to_hand_out(size_class);
    size_t start = min_size(align_down(hottest, MTP_STATES_PER_LINE), blocks - taken);
    for (size_t first = 0; first < blocks; first += WORD_BITS) {
        uint64_t taken_bits = bits_below(start + taken, first) & ~bits_below(start, first);
        store_relaxed(&slab->free_bits[first / WORD_BITS], bits_below(blocks, first) & ~taken_bits);
    }
    size_t below = min_size(hottest - start, taken - 1);
    write_run(slab, block_size, start, below, entries);
    write_run(slab, block_size, start + below, taken - below,
              entries + below * mtp_entry_words(slabs, size_class));

    store_relaxed(&slab->next_word, (uint8_t)words_for(start + taken));
    count_taken(slabs, own, taken * block_size, span->size);
    uint32_t left = (uint32_t)(blocks - taken);
    /* Pairs with the swap in mtp_slabs_take_block(), which may reach this descriptor through a
     * stale pointer. */
    store_release(&slab->status, MTP_SLAB_ALIVE | left | (left ? MTP_SLAB_LISTED : 0));
    mtp_slab_publish(slabs->map, span, size_class, (uint32_t)blocks, slab->states, slab);
    if (left)
        mtp_slab_list(slabs, slab);
    return taken;
}

bool mtp_slabs_take_block(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    struct mtp_slab *slab = block->slab;
    uint32_t old = load_relaxed(&slab->status);
    do {
        if (old & MTP_SLAB_DYING || !(old & MTP_SLAB_COUNT_MASK))
            return false;
    } while (!compare_swap(&slab->status, &old, (old & ~(uint32_t)MTP_SLAB_HINTS) - 1));

    /* The reservation keeps the slab alive, but the descriptor may have been reused for another
     * slab since the caller looked the block up. */
    uint64_t bit = UINT64_C(1) << block->index % WORD_BITS;
    if (mtp_block_is_current(block) &&
        atomic_fetch_and(&slab->free_bits[block->index / WORD_BITS], ~bit) & bit) {
        if (!load_relaxed(&slab->was_purged) || unpurge(slabs, slab)) {
            count_taken(slabs, mtp_shard_here(slabs), block->size, 0);
            return true;
        }
        atomic_fetch_or(&slab->free_bits[block->index / WORD_BITS], bit);
    }
    /* This cancels the reservation. */
    count_given(slabs, 0, raise_count(slabs, slab, 1, MTP_SLAB_HINTS));
    return false;
}

/* ---- For purging ---- */

bool mtp_slab_take_free_blocks(struct mtp_slab *slab, uint32_t status, uint64_t *held)
{
    if (!compare_swap(&slab->status, &status,
                      (status & ~(uint32_t)MTP_SLAB_COUNT_MASK) | MTP_SLAB_PURGING |
                          MTP_SLAB_PURGED))
        return false;
    const size_t words = words_for(slab->blocks);
    for (size_t word = 0, reserved = status & MTP_SLAB_COUNT_MASK; reserved;
         word = (word + 1) % words) {
        uint64_t bits = take_bits(slab, word, reserved);
        held[word] |= bits;
        reserved -= (size_t)__builtin_popcountll(bits);
    }
    return true;
}

void mtp_slab_return_free_blocks(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t count,
                                 const uint64_t *held)
{
    for (size_t word = 0; word < words_for(slab->blocks); word++)
        atomic_fetch_or(&slab->free_bits[word], held[word]);
    count_given(slabs, 0, raise_count(slabs, slab, count, MTP_SLAB_SEEN | MTP_SLAB_PURGING));
}
