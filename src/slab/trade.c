#include "slab/trade.h"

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
    struct mtp_magazine *magazine = mtp_depot_pop(&from->depot, slabs, size_class);
    if (!magazine)
        return 0;
    struct mtp_shelf *shelf = &from->depot.shelves[size_class];
    set_hint(&shelf->is_moving, true);
    set_hint(&shelf->is_drawn_on, from == own);
    return mtp_depot_unload(&own->depot, slabs, magazine, entries, wanted);
}

static size_t borrow(struct mtp_slabs *slabs, struct mtp_shard *own, struct mtp_shard *lender,
                     unsigned size_class, union mtp_word *entries, size_t wanted,
                     enum mtp_effort effort)
{
    if (effort == MTP_AT_HOME && load_relaxed(&lender->depot.shelves[size_class].is_drawn_on))
        return 0;
    size_t taken = take_magazine(slabs, own, lender, size_class, entries, wanted);
    if (taken && effort != MTP_EXHAUSTIVE &&
        load_relaxed(&own->lenders[size_class]) != lender->group)
        store_relaxed(&own->lenders[size_class], lender->group);
    return taken;
}

static MTP_NOINLINE size_t take_elsewhere(struct mtp_slabs *slabs, struct mtp_shard *own,
                                          unsigned size_class, union mtp_word *entries,
                                          size_t wanted, enum mtp_effort effort)
{
    struct mtp_shard *last = mtp_shard_at(slabs, load_relaxed(&own->lenders[size_class]));
    size_t taken =
        last == own ? 0 : borrow(slabs, own, last, size_class, entries, wanted, MTP_AT_HOME);
    if (taken || (taken = mtp_slabs_take(slabs, own, own, size_class, entries, wanted)))
        return taken;

    mtp_group_set others = mtp_groups_within(&slabs->heap->settings, own->group, effort) &
                           ~(UINT64_C(1) << own->group);
    MTP_FOR_EACH_SHARD_IN (lender, slabs, others)
        if ((taken = borrow(slabs, own, lender, size_class, entries, wanted, effort)) ||
            (effort != MTP_AT_HOME &&
             (taken = mtp_slabs_take(slabs, own, lender, size_class, entries, wanted))))
            return taken;
    return 0;
}

size_t mtp_trade_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                      size_t wanted, enum mtp_effort effort)
{
    struct mtp_shard *own = mtp_shard_here(slabs);
    size_t taken = take_magazine(slabs, own, own, size_class, entries, wanted);
    return taken ? taken : take_elsewhere(slabs, own, size_class, entries, wanted, effort);
}

bool mtp_trade_take_block(struct mtp_slabs *slabs, const struct mtp_block *block)
{
    MTP_FOR_EACH_SHARD (shard, slabs)
        if (mtp_depot_take_block(&shard->depot, slabs, block))
            return true;
    return mtp_slabs_take_block(slabs, block);
}

/* ---- Giving ---- */

static inline bool is_worth_shelving(struct mtp_slabs *slabs, struct mtp_shard *shard,
                                     unsigned size_class, size_t count)
{
    return count > 1 && !mtp_depot_is_crowded(&shard->depot, slabs, size_class);
}

static void shelve(struct mtp_slabs *slabs, struct mtp_shard *shard, struct mtp_magazine *magazine)
{
    if (is_worth_shelving(slabs, shard, magazine->size_class, magazine->count))
        mtp_depot_push(&shard->depot, slabs, magazine);
    else
        mtp_magazine_dissolve(slabs, magazine);
}

/* One magazine for each node that has blocks among them. */
static MTP_NOINLINE void send_home(struct mtp_slabs *slabs, struct mtp_shard *own,
                                   unsigned size_class, const union mtp_word *entries, size_t count)
{
    const size_t words = mtp_entry_words(slabs, size_class);
    struct mtp_magazine *for_node[MTP_GROUPS];
    struct mtp_shard *shards[MTP_GROUPS];
    mtp_group_set nodes = 0; /* each by its first group */
    for (const union mtp_word *entry = entries; entry < entries + count * words; entry += words) {
        unsigned group = mtp_slab_group_at(slabs, (uintptr_t)entry->block);
        mtp_group_set beside = mtp_groups_beside(group);
        unsigned node = lowest_bit(beside);
        if (!mtp_group_is_in(nodes, node)) {
            if (!(for_node[node] = mtp_magazine_create(slabs, own, size_class, count))) {
                mtp_slabs_give(slabs, size_class, entry, 1);
                continue;
            }
            for_node[node]->count = 0;
            shards[node] = mtp_group_is_in(beside, own->group) ? own : mtp_shard_at(slabs, group);
            nodes |= UINT64_C(1) << node;
        }
        union mtp_word *copy = for_node[node]->entries + for_node[node]->count++ * words;
        copy[0] = entry[0];
        copy[words - 1] = entry[words - 1];
    }
    for (; nodes; nodes &= nodes - 1)
        shelve(slabs, shards[lowest_bit(nodes)], for_node[lowest_bit(nodes)]);
}

void mtp_trade_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count)
{
    struct mtp_shard *own = mtp_shard_here(slabs);
    if (mtp_slabs_keep_to_nodes(slabs) && count > 1)
        send_home(slabs, own, size_class, entries, count);
    else if (!is_worth_shelving(slabs, own, size_class, count) ||
             !mtp_depot_put(&own->depot, slabs, own, size_class, entries, count))
        mtp_slabs_give(slabs, size_class, entries, count);
}

void mtp_trade_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine)
{
    MTP_ASSERT(!mtp_slabs_keep_to_nodes(slabs)); /* it is from a stream, so not the host's own */
    struct mtp_shard *own = mtp_shard_here(slabs);
    size_t bytes = mtp_magazine_bytes(slabs, magazine);
    if (is_worth_shelving(slabs, own, magazine->size_class, magazine->count)) {
        mtp_gauge_add(&slabs->map->handed_out, own->group, bytes);
        mtp_depot_push(&own->depot, slabs, magazine);
    } else {
        mtp_gauge_restore(&slabs->map->handed_out, own->group, bytes);
        mtp_magazine_dissolve(slabs, magazine);
    }
}

/* ---- All shards ---- */

static bool was_moving(struct mtp_shelf *shelf)
{
    bool is_moving = load_relaxed(&shelf->is_moving);
    set_hint(&shelf->is_moving, false);
    if (!is_moving)
        set_hint(&shelf->is_drawn_on, false);
    return is_moving;
}

size_t mtp_trade_flush(struct mtp_slabs *slabs, enum mtp_shelves which)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs) {
        struct mtp_link *magazines = NULL;
        for (unsigned size_class = 1; size_class < MTP_SMALL_CLASSES; size_class++) {
            struct mtp_shelf *shelf = &shard->depot.shelves[size_class];
            if ((which == MTP_ALL_SHELVES || !was_moving(shelf)) && atomic_load(&shelf->bytes))
                bytes += mtp_depot_take_all(&shard->depot, slabs, size_class, &magazines);
        }
        for (struct mtp_link *link; (link = mtp_list_pop(&magazines));)
            mtp_magazine_dissolve(slabs, mtp_magazine_of(link));
    }
    return bytes;
}

size_t mtp_trade_shelved_bytes(struct mtp_slabs *slabs)
{
    size_t bytes = 0;
    MTP_FOR_EACH_SHARD (shard, slabs)
        bytes += mtp_depot_bytes(&shard->depot);
    return bytes;
}

void mtp_trade_after_fork(struct mtp_slabs *slabs)
{
    MTP_FOR_EACH_SHARD (shard, slabs)
        mtp_depot_after_fork(&shard->depot, slabs);
}
