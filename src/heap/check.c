/* The heap checker, which tests every invariant of each arena's space. */
#include "heap/arenas.h"

#define REQUIRE(condition, invariant)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return invariant;                                                                      \
    } while (0)

static const char *check_neighbours(const struct mtp_space *space, const struct mtp_extent *extent)
{
    const struct mtp_extent_data *data = &extent->data;
    for (enum mtp_side side = MTP_LOW; side <= MTP_HIGH; side++) {
        REQUIRE(mtp_space_find(space, side, data->edge[side]) == extent,
                "an extent is found by its edges");
        const struct mtp_extent *touching = mtp_space_find(space, !side, data->edge[side]);
        REQUIRE(extent->neighbour[side] ==
                    (mtp_extent_data_ends_chunk(data, side) ? NULL : touching),
                "an extent knows its neighbours");
    }
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    REQUIRE(!upper || upper->data.chunk == data->chunk, "neighbours are in one chunk");
    REQUIRE(!mtp_extent_is(upper, data->status.kind) || data->status.kind == MTP_PENDING_FOR_ALL ||
                upper->data.owner != data->owner,
            "neighbours that are alike have merged");
    return NULL;
}

static const char *check_memory(const struct mtp_space *space, const struct mtp_extent_data *data)
{
    if (!space->settings.granule || data->status.chunk_use != MTP_CHUNK_SHARED)
        return NULL;
    size_t decommitted =
        mtp_chunk_bytes_in(data->chunk, MTP_DECOMMITTED, mtp_extent_data_range(data));
    if (data->status.kind != MTP_DECOMMITTED_EXTENT) {
        REQUIRE(!decommitted, "other extents have memory behind all of them");
        return NULL;
    }
    REQUIRE(decommitted == mtp_extent_data_size(data),
            "a decommitted extent has no memory behind it");
    REQUIRE((data->edge[MTP_LOW] | data->edge[MTP_HIGH]) % space->settings.granule == 0,
            "a decommitted extent is whole granules");
    return NULL;
}

static const char *check_extent(const struct mtp_arena *arena, const struct mtp_space *space,
                                const struct mtp_extent *extent)
{
    const struct mtp_extent_data *data = &extent->data;
    REQUIRE(data->edge[MTP_LOW] < data->edge[MTP_HIGH] &&
                (data->edge[MTP_LOW] | data->edge[MTP_HIGH]) % space->settings.alignment == 0,
            "an extent is aligned, and not empty");
    REQUIRE(extent->index ||
                (data->status.kind != MTP_HOLE && data->status.kind != MTP_DECOMMITTED_EXTENT),
            "holes and decommitted extents are indexed");
    REQUIRE(!extent->index ||
                (extent->key == mtp_extent_key(extent) &&
                 mtp_index_from(extent->index, extent->key, mtp_extent_start(extent)) == extent),
            "an extent is indexed under its key");
    REQUIRE(!mtp_extent_data_is_pending(data) ||
                (*extent->link == extent && mtp_arena_may_have_pending(arena, data->owner)),
            "a pending extent can be found from its owner");
    REQUIRE(data->status.kind != MTP_FREED_DIRECT || mtp_extent_data_is_whole_chunk(data),
            "a freed direct chunk is one extent");
    const char *broken = check_neighbours(space, extent);
    return broken ? broken : check_memory(space, data);
}

static size_t extents_in(const struct mtp_index *index)
{
    size_t count = 0;
    for (const struct mtp_extent *extent = mtp_index_smallest(index, 0); extent;
         extent = mtp_index_next(extent))
        count++;
    return count;
}

static const char *check_space(const struct mtp_arena *arena, const struct mtp_space *space)
{
    size_t extents[MTP_EXTENT_KINDS] = {0};
    size_t bytes[MTP_EXTENT_KINDS] = {0};
    for (size_t slot = 0; slot < space->slots_used; slot++) {
        const struct mtp_extent *extent = &space->slots[slot];
        unsigned kind = extent->data.status.kind;
        REQUIRE((space->returnable[slot / 64] >> slot % 64 & 1) ==
                    (kind != MTP_NO_EXTENT &&
                     mtp_extent_data_is_returnable(&space->settings, &extent->data)),
                "what is returnable is marked");
        if (kind == MTP_NO_EXTENT)
            continue;
        const char *broken = check_extent(arena, space, extent);
        REQUIRE(!broken, broken);
        extents[kind]++;
        bytes[kind] += mtp_extent_data_size(&extent->data);
    }
    for (unsigned kind = 0; kind < MTP_EXTENT_KINDS; kind++)
        REQUIRE(space->extents[kind] == extents[kind] && space->bytes[kind] == bytes[kind],
                "the counts are right");
    REQUIRE(extents_in(&space->holes) == extents[MTP_HOLE] &&
                extents_in(&space->decommitted_extents) == extents[MTP_DECOMMITTED_EXTENT],
            "the indexes hold nothing else");
    return NULL;
}

const char *mtp_heap_check(struct mtp_heap *heap)
{
    const char *broken = NULL;
    /* check_memory() reads the bitmaps of chunks, even after the arena has been stolen. */
    atomic_fetch_add(&heap->range_readers, 1);
    MTP_FOR_EACH_ARENA (arena, heap) {
        for (bool is_checked = broken != NULL; !is_checked;) {
            struct mtp_hold hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
            broken = check_space(arena, hold.space);
            is_checked = mtp_end_hold(arena, hold);
        }
    }
    atomic_fetch_sub(&heap->range_readers, 1);
    return broken;
}
