/* The memory layout of a space, and how to create one, either empty or as a copy of another. */
#include "arena/space.h"

#include "base/tuning.h"

#include <string.h>

enum {
    DECOMMITTED_ROW_BITS = 2,
    DEFAULT_ROW_BITS = 6
};

/* The tables follow the space in memory:
 *
 *   | edge hash tables | returnable | index tables | slots | undo log |
 *   '--------------- lookup_size() ----------------' */

/* A space with more slots gets more buckets for its holes, which keeps the treaps small. */
static unsigned row_bits_for(size_t capacity)
{
    size_t bits = subtract_or_zero(highest_bit(capacity), MTP_SLOTS_PER_ROW_BUCKET_BITS);
    return (unsigned)min_size(max_size(bits, DEFAULT_ROW_BITS), MTP_MOST_ROW_BITS);
}

static size_t chain_count(size_t capacity)
{
    return MTP_EDGE_BUCKETS_PER_SLOT * capacity;
}

/* The size of the lookup tables, which must be all zeroes in an empty space. */
static size_t lookup_size(size_t capacity)
{
    return align_up(2 * chain_count(capacity) * sizeof(struct mtp_extent *) + capacity / 8 +
                        mtp_index_table_size(row_bits_for(capacity)) +
                        mtp_index_table_size(DECOMMITTED_ROW_BITS),
                    MTP_CACHE_LINE);
}

size_t mtp_space_tables_size(size_t capacity)
{
    return MTP_CACHE_LINE + lookup_size(capacity) + capacity * sizeof(struct mtp_extent) +
           mtp_log_capacity(capacity) * sizeof(struct mtp_undo_record);
}

void mtp_space_init(struct mtp_space *space, size_t capacity,
                    const struct mtp_arena_settings *settings)
{
    MTP_ASSERT(capacity >= 64 && !(capacity & (capacity - 1)));
    char *tables = (char *)align_up((uintptr_t)(space + 1), MTP_CACHE_LINE);
    size_t chains = chain_count(capacity);
    space->capacity = capacity;
    space->settings = *settings;
    space->hash_shift = 64 - highest_bit(chains);
    space->by_edge[MTP_LOW] = (void *)tables;
    space->by_edge[MTP_HIGH] = space->by_edge[MTP_LOW] + chains;
    space->returnable = (void *)(space->by_edge[MTP_HIGH] + chains);
    char *buckets = (char *)(space->returnable + capacity / 64);
    mtp_index_init(&space->holes, row_bits_for(capacity), buckets);
    mtp_index_init(&space->decommitted_extents, DECOMMITTED_ROW_BITS,
                   buckets + mtp_index_table_size(row_bits_for(capacity)));
    space->slots = (void *)(tables + lookup_size(capacity));
    space->log = (void *)(space->slots + capacity);
}

void mtp_space_clear(struct mtp_space *space)
{
    memset((void *)space->by_edge[MTP_LOW], 0, lookup_size(space->capacity));
    memset(space->holes.summary, 0, sizeof space->holes.summary);
    memset(space->decommitted_extents.summary, 0, sizeof space->decommitted_extents.summary);
    memset(space->pending_lists, 0, sizeof space->pending_lists);
    for (unsigned kind = 0; kind < MTP_EXTENT_KINDS; kind++) {
        space->extents[kind] = 0;
        MTP_PUBLISH(space->bytes[kind], 0);
    }
    space->unused_slots = NULL;
    MTP_PUBLISH(space->slots_used, 0);
}

/* ---- Indexes of pending extents, which are created on demand ---- */

static size_t pending_index_size(void)
{
    return sizeof(struct mtp_pending_index) + mtp_index_table_size(DEFAULT_ROW_BITS);
}

struct mtp_index *mtp_space_open_pending_index(struct mtp_space *space,
                                               const struct mtp_owner *owner)
{
    struct mtp_pending_list *list = mtp_space_pending_list(space, owner);
    struct mtp_pending_index *entry = mtp_meta_alloc(space->settings.meta, pending_index_size());
    if (!entry)
        return NULL;
    entry->owner = owner;
    entry->next = list->indexes;
    list->indexes = entry;
    mtp_index_init(&entry->index, DEFAULT_ROW_BITS, entry + 1);
    return &entry->index;
}

void mtp_space_free_indexes(struct mtp_space *space)
{
    for (size_t hash = 0; hash < countof(space->pending_lists); hash++) {
        for (struct mtp_pending_index *entry; (entry = space->pending_lists[hash].indexes);) {
            space->pending_lists[hash].indexes = entry->next;
            mtp_meta_free(space->settings.meta, entry, pending_index_size());
        }
    }
}

/* ---- Copying ---- */

static inline struct mtp_extent_data observe_extent(const struct mtp_extent_data *data)
{
    return (struct mtp_extent_data){
        {MTP_OBSERVE(data->edge[MTP_LOW]), MTP_OBSERVE(data->edge[MTP_HIGH])},
        {.word = MTP_OBSERVE(data->status.word)},
        MTP_OBSERVE(data->chunk),
        MTP_OBSERVE(data->owner)};
}

/* The writer logs before it changes a slot, and this reads the log after the slots, so the log has
 * a record of every change that was copied. */
void mtp_space_copy_extents(struct mtp_space *space, const struct mtp_space *from,
                            uint64_t operation)
{
    size_t used = MTP_OBSERVE(from->slots_used);
    MTP_ASSERT(used <= space->capacity);
    for (size_t slot = 0; slot < used; slot++)
        mtp_extent_data_publish(&space->slots[slot].data, observe_extent(&from->slots[slot].data));
    mtp_race_point();
    size_t entries = 0;
    while (entries < mtp_log_capacity(from->capacity) &&
           MTP_OBSERVE(from->log[entries].operation) == operation)
        entries++;
    /* Undo from the newest record to the oldest, because a slot may have changed more than once. */
    while (entries--) {
        const struct mtp_extent *slot = MTP_OBSERVE(from->log[entries].slot);
        /* The record reads as zeroes if `from` has been retired and its pages discarded. */
        if (slot)
            mtp_extent_data_publish(&space->slots[slot - from->slots].data,
                                    observe_extent(&from->log[entries].data));
    }
    MTP_PUBLISH(space->slots_used, used);
    MTP_PUBLISH(space->bytes_ever_freed, MTP_OBSERVE(from->bytes_ever_freed));
}

void mtp_space_pack_extents(struct mtp_space *space, const struct mtp_space *from)
{
    size_t used = 0;
    for (size_t slot = 0; slot < from->slots_used; slot++)
        if (from->slots[slot].data.status.kind != MTP_NO_EXTENT)
            mtp_extent_data_publish(&space->slots[used++].data, from->slots[slot].data);
    MTP_ASSERT(used <= space->capacity);
    MTP_PUBLISH(space->slots_used, used);
    MTP_PUBLISH(space->bytes_ever_freed, from->bytes_ever_freed);
}
