/* A space is the set of an arena's free extents, as an ordinary single-threaded data structure. The
 * extents are stored in an array of slots, and can be found in three ways:
 *
 *   by size      an index of the holes, one of the decommitted extents, and one for each
 *                owner's pending extents
 *   by address   a hash table for each edge, and links between adjacent extents
 *   by owner     lists of pending extents
 *
 * Extents never overlap, and adjacent extents that can merge have always been merged. heap/check.c
 * tests all the invariants.
 *
 * Only one thread at a time writes a space, but a thief may be copying it meanwhile: see arena.h.
 * For the thief's sake, the writer saves an extent's data in an undo log before changing it. */
#ifndef MTP_ARENA_SPACE_H
#define MTP_ARENA_SPACE_H

#include "arena/index.h"
#include "base/meta.h"

/* A release store and an acquire load, for fields that one thread writes and others read. The
 * fields are not _Atomic, so that their writer can read them with plain loads. */
#define MTP_PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define MTP_OBSERVE(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* The settings that all arenas of a heap share. */
struct mtp_arena_settings {
    struct mtp_meta *meta;
    size_t alignment;       /* of both edges of every extent */
    size_t granule;         /* the unit of committing and decommitting; 0 without virtual memory */
    size_t large_hole_size; /* see mtp_extent_data_is_returnable() */
    bool is_on_nodes;       /* a page lies on the NUMA node of the thread that first touches it */
};

/* The data that a slot had before a change. The log is never cleared: an operation writes its
 * records from the start of the log, and a record counts only if it has that operation's number. */
struct mtp_undo_record {
    uint64_t operation;
    const struct mtp_extent *slot;
    struct mtp_extent_data data;
};

/* The pending extents of all owners with the same hash: one list, and an index for each owner. */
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
    /* Sizes the undo log. An operation may change every slot once, and make at most this many
     * further changes. */
    MTP_MOST_REPEATED_CHANGES = 256
};

struct mtp_space {
    /* These fields are set once, so any thread may read them. */
    size_t capacity; /* the number of slots; a power of two */
    size_t hash_shift;
    struct mtp_extent *slots;
    struct mtp_undo_record *log;
    struct mtp_extent **by_edge[2]; /* hash tables of the extents' starts and ends */
    uint64_t *returnable;           /* a bit for each slot: see mtp_extent_data_is_returnable() */
    struct mtp_arena_settings settings;

    /* The remaining fields belong to the writer. Others may read those marked "published". */
    uint64_t operation; /* the number of the operation in progress */
    struct mtp_undo_record *log_end;
    struct mtp_extent *unused_slots;  /* a free list of slots below `slots_used` */
    size_t slots_used;                /* slots from here on have never been used; published */
    size_t extents[MTP_EXTENT_KINDS]; /* the number of extents of each kind */
    size_t bytes[MTP_EXTENT_KINDS];   /* their total size; published */
    size_t bytes_ever_freed; /* published; a hint, since a steal may count one free twice */

    struct mtp_index holes;
    struct mtp_index decommitted_extents;
    struct mtp_pending_list pending_lists[1 << MTP_OWNER_HASH_BITS];
};

/* Stores extent data that a thief may be reading. The copy as a whole is not atomic. */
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

/* ---- Creating and copying: space_setup.c ---- */

/* Returns the number of bytes that must follow a space for its tables, slots and log. */
size_t mtp_space_tables_size(size_t capacity);
/* Initializes an empty space in zeroed memory. `capacity` is a power of two, and at least 64. */
void mtp_space_init(struct mtp_space *space, size_t capacity,
                    const struct mtp_arena_settings *settings);
/* Empties a space. It does not free the indexes of pending extents. */
void mtp_space_clear(struct mtp_space *space);

/* Creates the index of an owner that has none. Returns NULL for lack of metadata; the owner's new
 * extent then stays unindexed, so no search by size finds it until its epoch is done. */
struct mtp_index *mtp_space_open_pending_index(struct mtp_space *space,
                                               const struct mtp_owner *owner);
/* Frees the indexes of pending extents, when the space is no longer used. */
void mtp_space_free_indexes(struct mtp_space *space);

/* Fills the slots of an empty space with the extent data of `from`, as it was before `operation`
 * began there. Another thread may be writing `from`, so the result is valid only if the arena's
 * word still equals `operation` afterwards. */
void mtp_space_copy_extents(struct mtp_space *space, const struct mtp_space *from,
                            uint64_t operation);
/* Fills the slots of an empty space from a space that the caller holds, omitting unused slots. */
void mtp_space_pack_extents(struct mtp_space *space, const struct mtp_space *from);
/* Adds a slot that one of the two functions above has filled to the lookup tables. Call it for
 * every slot below `slots_used` before using the space. */
void mtp_space_adopt_slot(struct mtp_space *space, size_t slot);

/* Starts a new undo log. `operation` must differ from that of every earlier change to the arena. */
static inline void mtp_space_begin_operation(struct mtp_space *space, uint64_t operation)
{
    /* Orders the change of the arena's word before the plain stores to the indexes. Pairs with the
     * fence in mtp_arena_surely_lacks_hole(). */
    ck_pr_fence_release();
    space->operation = operation;
    space->log_end = space->log;
}

/* Whether a slot is free. One is enough, because no operation adds more than one extent. */
static inline bool mtp_space_has_room(const struct mtp_space *space)
{
    return space->unused_slots || space->slots_used < space->capacity;
}

/* ---- Finding extents ---- */

/* Returns the head of the hash chain for an edge, by Fibonacci hashing. */
MTP_ALWAYS_INLINE struct mtp_extent **mtp_space_edge_chain(const struct mtp_space *space,
                                                           enum mtp_side side, uintptr_t address)
{
    return &space->by_edge[side][address * UINT64_C(0x9e3779b97f4a7c15) >> space->hash_shift];
}

/* Returns the extent whose edge on `side` is `address`, or NULL. */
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

/* Returns the index of an owner's pending extents, or NULL if it has none or `owner` is NULL. */
MTP_ALWAYS_INLINE struct mtp_index *mtp_space_pending_index(struct mtp_space *space,
                                                            const struct mtp_owner *owner)
{
    struct mtp_pending_index *entry = owner ? mtp_space_pending_list(space, owner)->indexes : NULL;
    while (entry && entry->owner != owner)
        entry = entry->next;
    return entry ? &entry->index : NULL;
}

/* Whether an extent has its bit set in `returnable`.
 *
 * A pool at its limit looks for memory to release on every miss, so that search must not walk the
 * heap. A hole of `large_hole_size`, which is normally two granules, always contains a whole
 * granule, and the index finds those holes. The bitmap marks the few other candidates:
 *
 *   - a whole chunk that is decommitted, or is a freed direct chunk;
 *   - without virtual memory, a hole that is a whole shared chunk;
 *   - with virtual memory, a smaller hole in a shared chunk that contains a whole granule. */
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

/* Returns the size under which an extent is indexed. That is its own size, with one exception.
 *
 * A pending extent does not merge with the hole after it, because a stalled stream would then keep
 * the hole from everyone else. But the owner may use both, and should place its blocks as if they
 * were one hole. So the key of a pending extent includes the hole that follows it:
 *
 *   | block |  pending extent  |   hole   | block |
 *           '----------- key -------------' */
MTP_ALWAYS_INLINE size_t mtp_extent_key(const struct mtp_extent *extent)
{
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    if (upper && extent->data.status.kind == MTP_PENDING && upper->data.status.kind == MTP_HOLE)
        return mtp_extent_end(upper) - mtp_extent_start(extent);
    return mtp_extent_data_size(&extent->data);
}

/* ---- Changing a space: space.c ---- */

/* The two cases of mtp_space_add(). They take the data in registers, because loading a struct that
 * the caller has only just stored would stall. */
void mtp_space_add_hole(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                        uint8_t chunk_use, uint16_t chunk_edges);
void mtp_space_add_other(struct mtp_space *space, struct mtp_range range, struct mtp_chunk *chunk,
                         union mtp_extent_status status, struct mtp_owner *owner);

/* Adds a range of free addresses, merging it with the adjacent extents where possible. The space
 * must have room. */
MTP_ALWAYS_INLINE void mtp_space_add(struct mtp_space *space, const struct mtp_extent_data *data)
{
    if (data->status.kind == MTP_HOLE)
        mtp_space_add_hole(space, mtp_extent_data_range(data), data->chunk, data->status.chunk_use,
                           data->status.chunk_edges);
    else
        mtp_space_add_other(space, mtp_extent_data_range(data), data->chunk, data->status,
                            data->owner);
}

/* Removes a whole extent. */
void mtp_space_remove(struct mtp_space *space, struct mtp_extent *extent);
/* Removes the part of an extent below `address`, which must be strictly inside it. */
void mtp_space_cut_front(struct mtp_space *space, struct mtp_extent *extent, uintptr_t address);
/* Changes only the `epoch` field of an extent. */
void mtp_space_set_epoch(struct mtp_space *space, struct mtp_extent *extent, uint32_t epoch);

/* The free addresses chosen for a request. They lie in one extent or in several adjacent ones. */
struct mtp_site {
    struct mtp_extent *first; /* the extent that contains range.start */
    struct mtp_range range;
};

/* Describes the addresses that were removed from a space. */
struct mtp_cut {
    struct mtp_range range;
    struct mtp_chunk *chunk;
    struct mtp_owner *owner; /* of the pending extents among them; NULL if there were none */
    size_t decommitted_bytes;
};

/* Whether mtp_space_cut() can succeed. Cutting the middle out of an extent needs a free slot. */
static inline bool mtp_space_can_cut(const struct mtp_space *space, const struct mtp_site *site)
{
    return mtp_space_has_room(space) || site->range.start == mtp_extent_start(site->first) ||
           site->range.end >= mtp_extent_end(site->first);
}

/* Removes a site's addresses from the space. mtp_space_can_cut() must be true. */
struct mtp_cut mtp_space_cut(struct mtp_space *space, const struct mtp_site *site);

#endif
