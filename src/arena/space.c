/* Changing a space: merging the addresses that are added, and cutting out those that are taken.
 *
 * There are three primitive changes: insert_extent(), delete_extent() and move_edge(). Each logs
 * the old data and keeps all the lookup tables up to date, and merging and cutting are written in
 * terms of them. Most helpers are always inlined and take the extent's kind or data as an argument,
 * so that the compiler can drop the code for other kinds from the paths for holes. */
#include "arena/space.h"

/* ---- The undo log ---- */

/* Must precede every change to an extent's data. All the stores release, so a thief that sees the
 * change also sees the record. The operation number goes last, since it makes the record count. */
MTP_ALWAYS_INLINE void log_for_undo(struct mtp_space *space, struct mtp_extent *extent)
{
    struct mtp_undo_record *entry = space->log_end++;
    MTP_ASSERT(entry < space->log + mtp_log_capacity(space->capacity));
    MTP_PUBLISH(entry->slot, extent);
    mtp_extent_data_publish(&entry->data, extent->data);
    MTP_PUBLISH(entry->operation, space->operation);
}

/* ---- Lookup by address ---- */

MTP_ALWAYS_INLINE void hash_edge(struct mtp_space *space, struct mtp_extent *extent,
                                 enum mtp_side side, uintptr_t edge)
{
    struct mtp_extent **chain = mtp_space_edge_chain(space, side, edge);
    extent->next_in_chain[side] = *chain;
    *chain = extent;
}

MTP_ALWAYS_INLINE void unhash_edge(struct mtp_space *space, struct mtp_extent *extent,
                                   enum mtp_side side)
{
    struct mtp_extent **link = mtp_space_edge_chain(space, side, extent->data.edge[side]);
    while (unlikely(*link != extent))
        link = &(*link)->next_in_chain[side];
    *link = extent->next_in_chain[side];
}

/* Returns the extent adjacent to `data` on one side, or NULL. Two chunks may be adjacent in the
 * address space, but extents in different chunks are never neighbours. */
MTP_ALWAYS_INLINE struct mtp_extent *find_neighbour(const struct mtp_space *space,
                                                    const struct mtp_extent_data *data,
                                                    enum mtp_side side)
{
    return mtp_extent_data_ends_chunk(data, side) ? NULL
                                                  : mtp_space_find(space, !side, data->edge[side]);
}

/* ---- Lookup by size ---- */

static MTP_NOINLINE void reindex(struct mtp_extent *pending)
{
    if (pending->index) {
        mtp_index_remove(pending->index, pending);
        mtp_index_insert(pending->index, pending, mtp_extent_key(pending));
    }
}

/* The key of a pending extent includes the hole after it, so call this when an extent's upper
 * neighbour has changed. `extent` may be NULL. */
MTP_ALWAYS_INLINE void refresh_key(struct mtp_extent *extent)
{
    if (unlikely(mtp_extent_is(extent, MTP_PENDING)) && extent->key != mtp_extent_key(extent))
        reindex(extent);
}

static MTP_NOINLINE void toggle_returnable(struct mtp_space *space, const struct mtp_extent *extent)
{
    size_t slot = (size_t)(extent - space->slots);
    space->returnable[slot / 64] ^= UINT64_C(1) << slot % 64;
}

/* Updates everything that depends on an extent's size: its place in its index, its bit in
 * `returnable`, and the key of a pending extent just below it. Only the edges and the status of
 * `data` are read. Call unindex_by_size() before changing the size, and this afterwards. */
MTP_ALWAYS_INLINE void index_by_size(struct mtp_space *space, struct mtp_extent *extent,
                                     const struct mtp_extent_data *data)
{
    if (data->status.kind == MTP_HOLE)
        mtp_index_insert(&space->holes, extent, mtp_extent_data_size(data));
    else if (likely(extent->index))
        mtp_index_insert(extent->index, extent, mtp_extent_key(extent));
    extent->is_returnable = mtp_extent_data_is_returnable(&space->settings, data);
    if (unlikely(extent->is_returnable))
        toggle_returnable(space, extent);
    if (data->status.kind == MTP_HOLE)
        refresh_key(extent->neighbour[MTP_LOW]);
}

MTP_ALWAYS_INLINE void unindex_by_size(struct mtp_space *space, struct mtp_extent *extent,
                                       unsigned kind)
{
    if (kind == MTP_HOLE)
        mtp_index_remove(&space->holes, extent);
    else if (likely(extent->index))
        mtp_index_remove(extent->index, extent);
    if (unlikely(extent->is_returnable))
        toggle_returnable(space, extent);
}

/* Returns the index in which an extent belongs, or NULL if it is not to be indexed. */
MTP_ALWAYS_INLINE struct mtp_index *index_for(struct mtp_space *space,
                                              const struct mtp_extent_data *data)
{
    if (data->status.kind == MTP_HOLE)
        return &space->holes;
    if (data->status.kind != MTP_PENDING)
        return data->status.kind == MTP_DECOMMITTED_EXTENT ? &space->decommitted_extents : NULL;
    struct mtp_index *index = mtp_space_pending_index(space, data->owner);
    return likely(index) ? index : mtp_space_open_pending_index(space, data->owner);
}

/* ---- The three primitive changes ---- */

MTP_ALWAYS_INLINE void count_bytes(struct mtp_space *space, unsigned kind, size_t added,
                                   size_t removed)
{
    MTP_PUBLISH(space->bytes[kind], space->bytes[kind] + added - removed);
}

MTP_ALWAYS_INLINE void link_neighbour(struct mtp_extent *extent, enum mtp_side side,
                                      struct mtp_extent *neighbour)
{
    MTP_ASSERT(!neighbour || neighbour->data.edge[!side] == extent->data.edge[side]);
    MTP_ASSERT(!neighbour || neighbour->data.chunk == extent->data.chunk);
    extent->neighbour[side] = neighbour;
    if (neighbour)
        neighbour->neighbour[!side] = extent;
}

MTP_ALWAYS_INLINE void unlink_neighbour(struct mtp_extent *extent, enum mtp_side side)
{
    struct mtp_extent *neighbour = extent->neighbour[side];
    if (unlikely(neighbour)) {
        neighbour->neighbour[!side] = NULL;
        if (side == MTP_LOW)
            refresh_key(neighbour);
    }
}

/* Adds a slot, which already holds `data`, to the counts and to all the lookup tables. `lower` and
 * `upper` are its neighbours, or NULL. */
MTP_ALWAYS_INLINE void add_to_tables(struct mtp_space *space, struct mtp_extent *extent,
                                     const struct mtp_extent_data *data, struct mtp_extent *lower,
                                     struct mtp_extent *upper)
{
    MTP_ASSERT(data->edge[MTP_LOW] < data->edge[MTP_HIGH]);
    space->extents[data->status.kind]++;
    count_bytes(space, data->status.kind, mtp_extent_data_size(data), 0);
    hash_edge(space, extent, MTP_LOW, data->edge[MTP_LOW]);
    hash_edge(space, extent, MTP_HIGH, data->edge[MTP_HIGH]);
    link_neighbour(extent, MTP_LOW, lower);
    link_neighbour(extent, MTP_HIGH, upper);
    if (mtp_extent_data_is_pending(data)) {
        extent->link = &mtp_space_pending_list(space, data->owner)->list;
        if ((extent->next = *extent->link))
            extent->next->link = &extent->next;
        *extent->link = extent;
    }
    extent->index = index_for(space, data);
    index_by_size(space, extent, data);
}

/* Takes the first slot that has never been used in this space. */
static MTP_NOINLINE struct mtp_extent *open_slot(struct mtp_space *space)
{
    MTP_ASSERT(space->slots_used < space->capacity);
    struct mtp_extent *extent = &space->slots[space->slots_used];
    /* The slot may hold data from an earlier use of this memory, so mark it as unused before a
     * thief can see it. */
    MTP_PUBLISH(extent->data.status.word, 0);
    MTP_PUBLISH(space->slots_used, space->slots_used + 1);
    extent->next = NULL;
    return extent;
}

MTP_ALWAYS_INLINE void insert_extent(struct mtp_space *space, const struct mtp_extent_data *data,
                                     struct mtp_extent *lower, struct mtp_extent *upper)
{
    struct mtp_extent *extent =
        likely(space->unused_slots) ? space->unused_slots : open_slot(space);
    space->unused_slots = extent->next;
    log_for_undo(space, extent);
    mtp_extent_data_publish(&extent->data, *data);
    add_to_tables(space, extent, data, lower, upper);
}

/* Removes an extent and frees its slot. `kind` is the extent's kind. */
MTP_ALWAYS_INLINE void delete_extent(struct mtp_space *space, struct mtp_extent *extent,
                                     unsigned kind)
{
    MTP_ASSERT(kind != MTP_NO_EXTENT && kind == extent->data.status.kind);
    unindex_by_size(space, extent, kind);
    if ((kind == MTP_PENDING || kind == MTP_PENDING_FOR_ALL) && (*extent->link = extent->next))
        extent->next->link = extent->link;
    unlink_neighbour(extent, MTP_LOW);
    unlink_neighbour(extent, MTP_HIGH);
    unhash_edge(space, extent, MTP_LOW);
    unhash_edge(space, extent, MTP_HIGH);
    space->extents[kind]--;
    count_bytes(space, kind, 0, mtp_extent_data_size(&extent->data));
    log_for_undo(space, extent);
    MTP_PUBLISH(extent->data.status.word, 0);
    extent->next = space->unused_slots;
    space->unused_slots = extent;
}

void mtp_space_remove(struct mtp_space *space, struct mtp_extent *extent)
{
    delete_extent(space, extent, extent->data.status.kind);
}

/* Grows or shrinks an extent by moving its edge on one side. `neighbour` is the extent that touches
 * the new edge, or NULL. `status` replaces the extent's status, except for the `chunk_edges` bit of
 * the other side. */
MTP_ALWAYS_INLINE void move_edge(struct mtp_space *space, struct mtp_extent *extent,
                                 enum mtp_side side, uintptr_t edge, union mtp_extent_status status,
                                 struct mtp_extent *neighbour)
{
    MTP_ASSERT(status.kind == extent->data.status.kind);
    /* This wraps around if the edge moves down, and the byte count is still right. */
    size_t distance = edge - extent->data.edge[side];
    status.chunk_edges =
        (status.chunk_edges & 1 << side) | (extent->data.status.chunk_edges & 1 << !side);
    struct mtp_extent_data moved = {.status = status};
    moved.edge[side] = edge;
    moved.edge[!side] = extent->data.edge[!side];
    unindex_by_size(space, extent, status.kind);
    unlink_neighbour(extent, side);
    unhash_edge(space, extent, side);
    log_for_undo(space, extent);
    MTP_PUBLISH(extent->data.edge[side], edge);
    MTP_PUBLISH(extent->data.status.word, status.word);
    count_bytes(space, status.kind, side == MTP_HIGH ? distance : 0,
                side == MTP_LOW ? distance : 0);
    hash_edge(space, extent, side, edge);
    link_neighbour(extent, side, neighbour);
    index_by_size(space, extent, &moved);
}

/* ---- Merging and cutting ---- */

/* Extents merge if they have the same kind and owner. A merged pending extent waits for the later
 * of the two epochs. That delay is worthwhile only if the owner can reuse the extent meanwhile, so
 * MTP_PENDING_FOR_ALL extents merge only within an epoch. */
MTP_ALWAYS_INLINE bool merges_with(const struct mtp_extent_data *data,
                                   const struct mtp_extent *neighbour)
{
    return mtp_extent_is(neighbour, data->status.kind) &&
           (data->status.kind == MTP_HOLE || neighbour->data.owner == data->owner) &&
           (data->status.kind != MTP_PENDING_FOR_ALL ||
            neighbour->data.status.epoch == data->status.epoch);
}

/* Extends a neighbour over the new addresses if one can merge, and otherwise inserts an extent. The
 * merged extent takes the new data's epoch. That is safe, because a new pending extent is in its
 * owner's open epoch, so no neighbour's epoch is later. */
MTP_ALWAYS_INLINE void add_and_merge(struct mtp_space *space, const struct mtp_extent_data *data)
{
    /* An extent with one of the same edges would mean that these addresses were freed twice. */
    MTP_ASSERT(!mtp_space_find(space, MTP_LOW, data->edge[MTP_LOW]));
    MTP_ASSERT(!mtp_space_find(space, MTP_HIGH, data->edge[MTP_HIGH]));
    struct mtp_extent *lower = find_neighbour(space, data, MTP_LOW);
    struct mtp_extent *upper = find_neighbour(space, data, MTP_HIGH);
    union mtp_extent_status status = data->status;
    uintptr_t end = data->edge[MTP_HIGH];
    if (merges_with(data, lower)) {
        if (merges_with(data, upper)) {
            struct mtp_extent *beyond = upper->neighbour[MTP_HIGH];
            end = mtp_extent_end(upper);
            status.chunk_edges = upper->data.status.chunk_edges;
            delete_extent(space, upper, status.kind);
            upper = beyond;
        }
        move_edge(space, lower, MTP_HIGH, end, status, upper);
    } else if (merges_with(data, upper)) {
        move_edge(space, upper, MTP_LOW, data->edge[MTP_LOW], status, lower);
    } else {
        insert_extent(space, data, lower, upper);
    }
}

void mtp_space_add_hole(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                        uint8_t chunk_use, uint16_t chunk_edges)
{
    add_and_merge(
        space, &(const struct mtp_extent_data){
                   {range.start, range.end}, {{MTP_HOLE, chunk_use, chunk_edges, 0}}, chunk, NULL});
}

void mtp_space_add_other(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                         union mtp_extent_status status, struct mtp_owner *owner)
{
    /* This lets the compiler drop the code for holes. */
    if (status.kind == MTP_HOLE)
        __builtin_unreachable();
    add_and_merge(space,
                  &(const struct mtp_extent_data){{range.start, range.end}, status, chunk, owner});
}

/* Moves one edge of an extent inwards. A hole loses its decay mark, since part of it is in use. */
MTP_ALWAYS_INLINE void shorten(struct mtp_space *space, struct mtp_extent *extent, uint8_t kind,
                               enum mtp_side side, uintptr_t edge)
{
    MTP_ASSERT(mtp_extent_start(extent) < edge && edge < mtp_extent_end(extent));
    union mtp_extent_status status = {.kind = kind,
                                      .chunk_use = extent->data.status.chunk_use,
                                      .epoch = kind == MTP_HOLE ? 0 : extent->data.status.epoch};
    move_edge(space, extent, side, edge, status, NULL);
}

void mtp_space_cut_front(struct mtp_space *space, struct mtp_extent *extent, uintptr_t address)
{
    /* The first call is compiled for holes alone, which are the common case. */
    if (mtp_extent_is(extent, MTP_HOLE))
        shorten(space, extent, MTP_HOLE, MTP_LOW, address);
    else
        shorten(space, extent, extent->data.status.kind, MTP_LOW, address);
}

/* Removes the part of an extent that overlaps `range`, which may leave a front, a back or both. */
static void cut_from(struct mtp_space *space, struct mtp_extent *extent, struct mtp_range range)
{
    struct mtp_extent_data rest = extent->data;
    bool keeps_back = mtp_extent_end(extent) > range.end;
    if (mtp_extent_start(extent) < range.start) {
        shorten(space, extent, rest.status.kind, MTP_HIGH, range.start);
        rest.edge[MTP_LOW] = range.end;
        rest.status.chunk_edges &= 1 << MTP_HIGH;
        if (keeps_back)
            insert_extent(space, &rest, NULL, find_neighbour(space, &rest, MTP_HIGH));
    } else if (keeps_back) {
        mtp_space_cut_front(space, extent, range.end);
    } else {
        mtp_space_remove(space, extent);
    }
}

struct mtp_cut mtp_space_cut(struct mtp_space *space, const struct mtp_site *site)
{
    MTP_ASSERT(mtp_space_can_cut(space, site));
    struct mtp_cut cut = {.range = site->range, .chunk = site->first->data.chunk};
    struct mtp_extent *extent = site->first;
    for (uintptr_t reached = cut.range.start; reached < cut.range.end;) {
        MTP_ASSERT(extent && mtp_extent_start(extent) <= reached &&
                   reached < mtp_extent_end(extent));
        struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
        uintptr_t end = min_size(mtp_extent_end(extent), cut.range.end);
        if (mtp_extent_data_is_pending(&extent->data))
            cut.owner = extent->data.owner;
        if (mtp_extent_is(extent, MTP_DECOMMITTED_EXTENT))
            cut.decommitted_bytes += end - reached;
        cut_from(space, extent, cut.range);
        reached = end;
        extent = upper;
    }
    return cut;
}

void mtp_space_set_epoch(struct mtp_space *space, struct mtp_extent *extent, uint32_t epoch)
{
    union mtp_extent_status status = extent->data.status;
    status.epoch = epoch;
    log_for_undo(space, extent);
    MTP_PUBLISH(extent->data.status.word, status.word);
}

void mtp_space_adopt_slot(struct mtp_space *space, size_t slot)
{
    struct mtp_extent *extent = &space->slots[slot];
    const struct mtp_extent_data *data = &extent->data;
    if (data->status.kind != MTP_NO_EXTENT) {
        add_to_tables(space, extent, data, find_neighbour(space, data, MTP_LOW),
                      find_neighbour(space, data, MTP_HIGH));
    } else {
        extent->next = space->unused_slots;
        space->unused_slots = extent;
    }
}
