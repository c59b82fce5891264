/* A space is the free memory of an arena, as single-threaded code: an array of slots with the facts
 * of the extents, and what finds those quickly.
 *
 *   by size       an index of the holes, one of the decommitted extents, and one of each owner's
 * pending extents by address    a hash table for each edge, and links between neighbours by owner
 * lists of pending extents
 *
 * Its one concession to other threads is that it saves each fact in a log before an operation
 * changes it, so that a thief can read the facts as they were: see arena.h. */
#ifndef MTP_ARENA_SPACE_H
#define MTP_ARENA_SPACE_H

#include "arena/index.h"
#include "base/meta.h"

/* For the fields that other threads read. Their writer reads them plainly. */
#define MTP_PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define MTP_OBSERVE(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* The same in all arenas of a heap. */
struct mtp_arena_settings {
    struct mtp_meta *meta;
    size_t alignment;       /* of every extent's edges */
    size_t granule;         /* in which pages come and go; 0 without virtual memory */
    size_t large_hole_size; /* see mtp_extent_data_is_returnable() */
    bool is_on_nodes;       /* a page lies on the NUMA node of the thread that first touches it */
};

struct mtp_undo_record {
    uint64_t operation;
    const struct mtp_extent *slot;
    struct mtp_extent_data data;
};

/* For the owners that have one hash. */
struct mtp_pending_list {
    struct mtp_extent *list;
    struct mtp_pending_index {
        struct mtp_pending_index *next;
        const struct mtp_owner *owner;
        struct mtp_index index;
    } * indexes;
};

enum {
    MTP_OWNER_HASH_BITS = 6,
    /* An operation changes each slot once, and makes at most this many further changes. */
    MTP_MOST_REPEATED_CHANGES = 256
};

struct mtp_space {
    /* These never change. */
    size_t capacity;
    size_t hash_shift;
    struct mtp_extent *slots;
    struct mtp_undo_record *log;
    struct mtp_extent **by_edge[2];
    uint64_t *returnable; /* a bit for each slot */
    struct mtp_arena_settings settings;

    uint64_t operation; /* the number of the one that is under way */
    struct mtp_undo_record *log_end;
    struct mtp_extent *unused_slots;
    size_t slots_used; /* the rest have never been; published */
    size_t extents[MTP_EXTENT_KINDS];
    size_t bytes[MTP_EXTENT_KINDS]; /* published */
    size_t bytes_ever_freed;        /* published; a hint, since a steal may count one free twice */

    struct mtp_index holes;
    struct mtp_index decommitted_extents;
    struct mtp_pending_list pending_lists[1 << MTP_OWNER_HASH_BITS];
};

MTP_ALWAYS_INLINE void mtp_extent_data_publish(struct mtp_extent_data *to,
                                               struct mtp_extent_data data)
{
    MTP_PUBLISH(to->edge[MTP_LOW], data.edge[MTP_LOW]);
    MTP_PUBLISH(to->edge[MTP_HIGH], data.edge[MTP_HIGH]);
    MTP_PUBLISH(to->status.word, data.status.word);
    MTP_PUBLISH(to->chunk, data.chunk);
    MTP_PUBLISH(to->owner, data.owner);
}

static inline size_t mtp_log_capacity(size_t capacity)
{
    return capacity + MTP_MOST_REPEATED_CHANGES;
}

/* ---- Making one: making.c ---- */

/* The capacity is a power of two. The tables lie right after the space. */
size_t mtp_space_tables_size(size_t capacity);
/* Makes an empty one in zeroed memory. */
void mtp_space_init(struct mtp_space *space, size_t capacity,
                    const struct mtp_arena_settings *settings);
/* Makes it empty again. */
void mtp_space_clear(struct mtp_space *space);

/* For lack of metadata it gives NULL, and the pending extent is then as good as parked. */
struct mtp_index *mtp_space_open_pending_index(struct mtp_space *space,
                                               const struct mtp_owner *owner);
void mtp_space_free_indexes(struct mtp_space *space);

/* Fills an empty space with another's facts, as they were before an operation that may be under way
 * there. They are worthless unless that is still the latest afterwards. */
void mtp_space_copy_extents(struct mtp_space *space, const struct mtp_space *from,
                            uint64_t operation);
/* The same from the caller's own, leaving out the unused slots. */
void mtp_space_pack_extents(struct mtp_space *space, const struct mtp_space *from);
/* For each of those slots, before anything else is asked of the space. */
void mtp_space_adopt_slot(struct mtp_space *space, size_t slot);

static inline void mtp_space_begin_operation(struct mtp_space *space, uint64_t operation)
{
    ck_pr_fence_release(); /* for whoever peeks at the indexes, and then at the word */
    space->operation = operation;
    space->log_end = space->log;
}

/* No operation adds more than one extent. */
static inline bool mtp_space_has_room(const struct mtp_space *space)
{
    return space->unused_slots || space->slots_used < space->capacity;
}

/* ---- Finding extents ---- */

MTP_ALWAYS_INLINE struct mtp_extent **mtp_space_edge_chain(const struct mtp_space *space,
                                                           enum mtp_side side, uintptr_t address)
{
    return &space->by_edge[side][address * UINT64_C(0x9e3779b97f4a7c15) >> space->hash_shift];
}

/* The extent that has this address as that edge, or NULL. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_space_find(const struct mtp_space *space,
                                                    enum mtp_side side, uintptr_t address)
{
    struct mtp_extent *extent = *mtp_space_edge_chain(space, side, address);
    while (extent && extent->data.edge[side] != address)
        extent = extent->next_in_chain[side];
    return extent;
}

MTP_ALWAYS_INLINE size_t mtp_owner_hash(const struct mtp_owner *owner)
{
    return (uintptr_t)owner * UINT64_C(0x9e3779b97f4a7c15) >> (64 - MTP_OWNER_HASH_BITS);
}

MTP_ALWAYS_INLINE struct mtp_pending_list *mtp_space_pending_list(struct mtp_space *space,
                                                                  const struct mtp_owner *owner)
{
    return &space->pending_lists[mtp_owner_hash(owner)];
}

/* NULL if the owner has none, or is NULL. */
MTP_ALWAYS_INLINE struct mtp_index *mtp_space_pending_index(struct mtp_space *space,
                                                            const struct mtp_owner *owner)
{
    struct mtp_pending_index *entry = owner ? mtp_space_pending_list(space, owner)->indexes : NULL;
    while (entry && entry->owner != owner)
        entry = entry->next;
    return entry ? &entry->index : NULL;
}

/* A pool at its limit looks at every miss for memory that can go back to the back end, so it must
 * not have to walk the heap. A hole of two granules or more always has a whole one in it, and the
 * index leads to those. The few other extents that will do are marked in `returnable`. */
MTP_ALWAYS_INLINE bool mtp_extent_data_is_returnable(const struct mtp_arena_settings *settings,
                                                     const struct mtp_extent_data *data)
{
    bool is_whole = mtp_extent_data_is_whole_chunk(data);
    if (likely(!is_whole && mtp_extent_data_size(data) >= settings->large_hole_size))
        return false;
    if (data->status.kind != MTP_HOLE)
        return is_whole && !mtp_extent_data_is_pending(data);
    size_t granule = settings->granule;
    return data->status.chunk_use == MTP_CHUNK_SHARED &&
           (!granule || (mtp_extent_data_size(data) < settings->large_hole_size &&
                         align_up(data->edge[MTP_LOW], granule) + granule <= data->edge[MTP_HIGH]));
}

/* A pending extent does not merge with the hole after it, or a stalled stream would hold that up
 * too. Yet a stream should place blocks as a plain thread would, for which the two are one. So the
 * pending extent is indexed under the size of both: its *offer*.
 *
 *   | block |  pending extent  |   hole   | block |
 *           '------ offer -------'                                                              */
MTP_ALWAYS_INLINE size_t mtp_extent_key(const struct mtp_extent *extent)
{
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    if (upper && extent->data.status.kind == MTP_PENDING && upper->data.status.kind == MTP_HOLE)
        return mtp_extent_end(upper) - mtp_extent_start(extent);
    return mtp_extent_data_size(&extent->data);
}

/* ---- Changing it ---- */

/* A fact in memory would be slow to read so soon after it was written, so these take its parts. */
void mtp_space_add_hole(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                        uint8_t chunk_use, uint16_t chunk_edges);
void mtp_space_add_other(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                         union mtp_extent_status status, struct mtp_owner *owner);

/* Adds free addresses, and merges them with the neighbours that are alike. */
MTP_ALWAYS_INLINE void mtp_space_add(struct mtp_space *space, const struct mtp_extent_data *data)
{
    if (data->status.kind == MTP_HOLE)
        mtp_space_add_hole(space, mtp_extent_data_range(data), data->chunk, data->status.chunk_use,
                           data->status.chunk_edges);
    else
        mtp_space_add_other(space, mtp_extent_data_range(data), data->chunk, data->status,
                            data->owner);
}

void mtp_space_remove(struct mtp_space *space, struct mtp_extent *extent);
/* Takes away the addresses below one that is inside the extent. */
void mtp_space_cut_front(struct mtp_space *space, struct mtp_extent *extent, uintptr_t address);
void mtp_space_set_epoch(struct mtp_space *space, struct mtp_extent *extent, uint32_t epoch);

/* Free addresses that a request has chosen, in one extent or in several neighbours. */
struct mtp_site {
    struct mtp_extent *first; /* holds range.start */
    struct mtp_range range;
};

/* What was in a site. */
struct mtp_cut {
    struct mtp_range range;
    struct mtp_chunk *chunk;
    struct mtp_owner *owner; /* of any pending extent among it */
    size_t decommitted_bytes;
};

/* A site inside one extent leaves two, so that needs room. */
static inline bool mtp_space_can_cut(const struct mtp_space *space, const struct mtp_site *site)
{
    return mtp_space_has_room(space) || site->range.start == mtp_extent_start(site->first) ||
           site->range.end >= mtp_extent_end(site->first);
}

struct mtp_cut mtp_space_cut(struct mtp_space *space, const struct mtp_site *site);

#endif
