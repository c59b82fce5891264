#include "slab/slab.h"

#include "base/tuning.h"

enum {
    WORD_BITS = 64,

    COUNT_MASK = 0xffff,
    LISTED = 1 << 16,
    ALIVE = 1 << 17,
    DYING = 1 << 18,
    VISITED = 1 << 19,

    MOST_WORDS = MTP_PAGE / MTP_TINY / WORD_BITS
};

struct mtp_slab {
    struct mtp_link link;
    _Atomic uint32_t status;
    /* Fixed while the slab is alive. */
    uint16_t blocks;
    uint8_t size_class;
    uint8_t layout;
    struct mtp_span *span;
    uintptr_t base;
    mtp_state *states; /* after the bitmap, on lines of their own */
    _Atomic(_Atomic(void *) *) uses;
    _Atomic uint64_t free_bits[];
};

size_t mtp_slab_size(unsigned size_class)
{
    size_t block_size = mtp_class_size(size_class);
    size_t size = align_up(MTP_FEWEST_BLOCKS_A_SLAB * block_size, MTP_PAGE);
    while (size % block_size > size / MTP_SLAB_WASTE_DIVISOR)
        size += MTP_PAGE;
    return size;
}

size_t mtp_slab_blocks(unsigned size_class)
{
    return mtp_slab_size(size_class) / mtp_class_size(size_class);
}

size_t mtp_slab_free_blocks(const struct mtp_slab *slab)
{
    return load_relaxed(&slab->status) & COUNT_MASK;
}

size_t mtp_slabs_idle_bytes(struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++)
        bytes += load_relaxed(&slabs->classes[size_class].idle_bytes);
    return bytes <= PTRDIFF_MAX ? bytes : 0;
}

static void count_idle(struct mtp_slabs *slabs, unsigned size_class, size_t added, size_t removed)
{
    if (added != removed)
        add_relaxed(&slabs->classes[size_class].idle_bytes, added - removed);
}

/* ---- Descriptors ---- */

static size_t layout_capacity(size_t layout)
{
    return (size_t)MTP_STATES_A_LINE << layout;
}

static size_t words_for(size_t blocks)
{
    return (blocks + WORD_BITS - 1) / WORD_BITS;
}

static struct mtp_slab *new_descriptor(struct mtp_slabs *slabs, size_t blocks)
{
    size_t layout = 0;
    while (layout_capacity(layout) < blocks)
        layout++;
    struct mtp_link *spare = mtp_stack_pop(&slabs->spare[layout]);
    if (spare)
        return container_of(spare, struct mtp_slab, link);

    size_t capacity = layout_capacity(layout);
    size_t head =
        align_up(sizeof(struct mtp_slab) + words_for(capacity) * sizeof(uint64_t), MTP_CACHE_LINE);
    struct mtp_slab *slab =
        mtp_meta_alloc(slabs->meta, head + (slabs->tracked ? capacity * sizeof(mtp_state) : 0));
    if (slab) {
        slab->layout = (uint8_t)layout;
        slab->states = slabs->tracked ? (mtp_state *)(void *)((char *)slab + head) : NULL;
    }
    return slab;
}

static void clear_flag(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t flag)
{
    if ((atomic_fetch_and(&slab->status, ~flag) & (ALIVE | LISTED)) == flag)
        mtp_stack_push(&slabs->spare[slab->layout], &slab->link);
}

_Atomic(void *) *mtp_block_uses(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    struct mtp_slab *slab = block->slab;
    if (!slab)
        return &block->span->detail;
    _Atomic(void *) *uses = load_acquire(&slab->uses);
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

/* The bits of these blocks are already set. Returns the size of the slab if that ends it, or 0.
 * `visited` is that flag, to leave it as it is, or 0 to clear it. */
static size_t raise_count(struct mtp_slabs *slabs, struct mtp_slab *slab, uint32_t blocks,
                          uint32_t visited)
{
    uint32_t all = slab->blocks;
    uint32_t old = load_relaxed(&slab->status);
    uint32_t new;
    do {
        MTP_ASSERT(old & ALIVE && (old & COUNT_MASK) + blocks <= all);
        new = ((old & ~(uint32_t)VISITED) + blocks) | (old & visited) |
              ((old & COUNT_MASK) + blocks == all ? DYING : LISTED);
        mtp_race_point();
    } while (!compare_swap(&slab->status, &old, new));

    if (!(new &DYING)) {
        if (!(old & LISTED))
            mtp_stack_push(&slabs->classes[slab->size_class].listed, &slab->link);
        return 0;
    }
    size_t size = mtp_slab_size(slab->size_class);
    mtp_slab_unpublish(slabs->map, slab->span);
    mtp_heap_give(mtp_slabs_heap(slabs, slab->size_class), slab->span, NULL);
    clear_flag(slabs, slab, ALIVE);
    return size;
}

static struct mtp_slab *slab_at(struct mtp_slabs *slabs, uintptr_t address)
{
    struct mtp_leaf *leaf = mtp_map_leaf(slabs->map, address);
    return load_relaxed(&load_relaxed(&leaf->spans[mtp_page_index(address)])->detail);
}

/* Blocks that follow each other in one slab share its atomic operations. */
void mtp_slabs_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count)
{
    const size_t words = mtp_entry_words(slabs, size_class);
    const size_t block_size = mtp_class_size(size_class);
    const uint64_t reciprocal = slabs->map->reciprocals[size_class];
    const union mtp_word *end = entries + count * words;
    size_t ended_bytes = 0;

    while (entries < end) {
        struct mtp_slab *slab = slab_at(slabs, (uintptr_t)entries->block);
        const uintptr_t base = slab->base;
        const size_t extent = slab->blocks * block_size;
        uint64_t bits[MOST_WORDS];
        uint64_t words_touched = 0;
        uint32_t blocks = 0;
        for (; entries < end && (uintptr_t)entries->block - base < extent; entries += words) {
            size_t index =
                (size_t)((unsigned __int128)((uintptr_t)entries->block - base) * reciprocal >> 64);
            size_t word = index / WORD_BITS;
            bits[word] = (words_touched >> word & 1 ? bits[word] : 0) | UINT64_C(1)
                                                                            << index % WORD_BITS;
            words_touched |= UINT64_C(1) << word;
            blocks++;
        }
        for (; words_touched; words_touched &= words_touched - 1)
            atomic_fetch_or(&slab->free_bits[lowest_bit(words_touched)],
                            bits[lowest_bit(words_touched)]);
        ended_bytes += raise_count(slabs, slab, blocks, 0);
    }
    count_idle(slabs, size_class, count * block_size, ended_bytes);
}

/* ---- Taking ---- */

/* Entries are written from the last, so that a bin hands out the lowest address first. */
static inline void write_entry(const struct mtp_slab *slab, size_t block_size, size_t index,
                               union mtp_word *entries, size_t position)
{
    void *block = (void *)(slab->base + index * block_size);
    if (slab->states) {
        entries[position * MTP_TRACKED_WORDS].block = block;
        entries[position * MTP_TRACKED_WORDS + 1].state = &slab->states[index];
    } else {
        entries[position].block = block;
    }
}

static uint64_t lowest_bits(uint64_t bits, size_t count)
{
    if (count >= WORD_BITS)
        return bits;
    uint64_t rest = bits;
    for (; count && rest; count--)
        rest &= rest - 1;
    return bits ^ rest;
}

/* Clears up to `most` bits of one word, and gives those that it got. */
static inline uint64_t take_bits(struct mtp_slab *slab, size_t word, size_t most)
{
    uint64_t bits = lowest_bits(load_relaxed(&slab->free_bits[word]), most);
    if (!bits)
        return 0;
    mtp_race_point();
    return bits & atomic_fetch_and(&slab->free_bits[word], ~bits);
}

static void collect_promised(struct mtp_slab *slab, union mtp_word *entries, size_t promised)
{
    const size_t block_size = mtp_class_size(slab->size_class);
    const size_t words = words_for(slab->blocks);
    for (size_t word = 0; promised; word = word + 1 < words ? word + 1 : 0) {
        for (uint64_t bits = take_bits(slab, word, promised); bits; bits &= bits - 1)
            write_entry(slab, block_size, word * WORD_BITS + lowest_bit(bits), entries, --promised);
    }
}

/* Takes from a slab that the caller has popped, and lists it again if it has more. */
static size_t take_from_popped(struct mtp_slabs *slabs, struct mtp_slab *slab,
                               union mtp_word *entries, size_t wanted)
{
    uint32_t old = load_relaxed(&slab->status);
    uint32_t new;
    uint32_t taken;
    do {
        if (old & DYING) {
            clear_flag(slabs, slab, LISTED);
            return 0;
        }
        taken = (uint32_t)min_size(old & COUNT_MASK, wanted);
        new = old - taken;
        if (!(new &COUNT_MASK))
            new &= ~(uint32_t)LISTED;
        mtp_race_point();
    } while (!compare_swap(&slab->status, &old, new));

    if (taken)
        collect_promised(slab, entries, taken);
    if (new &LISTED)
        mtp_stack_push(&slabs->classes[slab->size_class].listed, &slab->link);
    return taken;
}

size_t mtp_slabs_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                      size_t wanted)
{
    size_t words = mtp_entry_words(slabs, size_class);
    size_t taken = 0;
    for (struct mtp_link *link;
         taken < wanted && (link = mtp_stack_pop(&slabs->classes[size_class].listed));)
        taken += take_from_popped(slabs, container_of(link, struct mtp_slab, link),
                                  entries + taken * words, wanted - taken);
    count_idle(slabs, size_class, 0, taken * mtp_class_size(size_class));
    return taken;
}

/* The bits for the blocks below `end`, in the word that begins with block `first`. */
static uint64_t bits_below(size_t end, size_t first)
{
    size_t count = subtract_or_zero(end, first);
    return count < WORD_BITS ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

/* A bin reuses its first few blocks most. Were those at the start of the slab for every class, they
 * would all fall into the same sets of the processor's cache and TLB. */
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
    struct mtp_slab *slab = new_descriptor(slabs, blocks);
    if (!slab)
        return 0;
    slab->blocks = (uint16_t)blocks;
    slab->size_class = (uint8_t)size_class;
    slab->span = span;
    slab->base = span->base;

    size_t hottest = first_to_hand_out(size_class);
    size_t start = min_size(align_down(hottest, MTP_STATES_A_LINE), blocks - taken);
    for (size_t first = 0; first < blocks; first += WORD_BITS) {
        uint64_t gone = bits_below(start + taken, first) & ~bits_below(start, first);
        store_relaxed(&slab->free_bits[first / WORD_BITS], bits_below(blocks, first) & ~gone);
    }
    size_t index = min_size(hottest, start + taken - 1);
    for (size_t position = taken; position-- > 0;
         index = index + 1 < start + taken ? index + 1 : start)
        write_entry(slab, block_size, index, entries, position);

    count_idle(slabs, size_class, span->size, taken * block_size);
    uint32_t left = (uint32_t)(blocks - taken);
    store_release(&slab->status, ALIVE | left | (left ? LISTED : 0));
    mtp_slab_publish(slabs->map, span, size_class, (uint32_t)blocks, slab->states, slab);
    if (left)
        mtp_stack_push(&slabs->classes[size_class].listed, &slab->link);
    return taken;
}

bool mtp_slabs_take_block(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    struct mtp_slab *slab = block->slab;
    uint32_t old = load_relaxed(&slab->status);
    do {
        if (old & DYING || !(old & COUNT_MASK))
            return false;
    } while (!compare_swap(&slab->status, &old, old - 1));

    /* The promise keeps the slab alive, but the descriptor may by now be another slab's. */
    uint64_t bit = UINT64_C(1) << block->index % WORD_BITS;
    if (mtp_block_is_current(block) &&
        atomic_fetch_and(&slab->free_bits[block->index / WORD_BITS], ~bit) & bit) {
        count_idle(slabs, block->size_class, 0, block->size);
        mtp_gauge_add(&slabs->map->handed_out, mtp_home_arena, block->size);
        return true;
    }
    unsigned size_class = slab->size_class;
    count_idle(slabs, size_class, 0, raise_count(slabs, slab, 1, 0));
    return false;
}

/* ---- Going through the listed slabs ---- */

/* They come out in the opposite order, so that pushing them back restores it. */
static struct mtp_link *pop_living(struct mtp_slabs *slabs, unsigned size_class)
{
    struct mtp_link *living = NULL;
    for (struct mtp_link *link; (link = mtp_stack_pop(&slabs->classes[size_class].listed));) {
        struct mtp_slab *slab = container_of(link, struct mtp_slab, link);
        if (atomic_load(&slab->status) & DYING)
            clear_flag(slabs, slab, LISTED);
        else
            mtp_list_push(&living, link);
    }
    return living;
}

void mtp_slabs_sweep(struct mtp_slabs *slabs)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        struct mtp_link *living = pop_living(slabs, size_class);
        for (struct mtp_link *link; (link = mtp_list_pop(&living));)
            mtp_stack_push(&slabs->classes[size_class].listed, link);
    }
}

/* Takes all the free blocks as any taker would, and gives them back as any giver would. */
static void visit_slab(struct mtp_slabs *slabs, struct mtp_slab *slab, mtp_run_visitor *visit,
                       void *context)
{
    uint32_t old = load_relaxed(&slab->status);
    do {
        if (old & (DYING | VISITED) || !(old & COUNT_MASK))
            return;
    } while (!compare_swap(&slab->status, &old, (old & ~(uint32_t)COUNT_MASK) | VISITED));

    const size_t words = words_for(slab->blocks);
    uint64_t held[MOST_WORDS] = {0};
    for (size_t word = 0, promised = old & COUNT_MASK; promised; word = (word + 1) % words) {
        uint64_t bits = take_bits(slab, word, promised);
        held[word] |= bits;
        promised -= (size_t)__builtin_popcountll(bits);
    }
    const unsigned size_class = slab->size_class;
    const size_t size = mtp_class_size(size_class);
    for (size_t first = 0, end = 0; end <= slab->blocks; end++) {
        if (end < slab->blocks && held[end / WORD_BITS] >> end % WORD_BITS & 1)
            continue;
        if (first < end)
            visit(context, mtp_span_chunk(slab->span),
                  (struct mtp_range){slab->base + first * size,
                                     end == slab->blocks ? slab->base + mtp_slab_size(size_class)
                                                         : slab->base + end * size});
        first = end + 1;
    }
    for (size_t word = 0; word < words; word++)
        atomic_fetch_or(&slab->free_bits[word], held[word]);
    count_idle(slabs, size_class, 0, raise_count(slabs, slab, old & COUNT_MASK, VISITED));
}

bool mtp_slabs_visit_free_runs(struct mtp_slabs *slabs, unsigned size_class, mtp_run_visitor *visit,
                               void *context)
{
    struct mtp_link *living = pop_living(slabs, size_class);
    bool has_any = living != NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&living));) {
        visit_slab(slabs, container_of(link, struct mtp_slab, link), visit, context);
        mtp_stack_push(&slabs->classes[size_class].listed, link);
    }
    return has_any;
}
