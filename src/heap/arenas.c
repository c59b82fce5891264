/* Creating a heap and its arenas, and assigning a home arena to each group of processors. */
#include "heap/arenas.h"

struct mtp_arena *mtp_arena_open(struct mtp_heap *heap, size_t number)
{
    struct mtp_arena *arena = mtp_arena_at(heap, number);
    if (arena)
        return arena;
    if (!(arena = mtp_meta_alloc(heap->settings.meta, sizeof *arena)))
        return mtp_arena_at(heap, 0);
    arena->settings = heap->settings;
    arena->number = (uint8_t)number;
    store_relaxed(&arena->group, arena->number);
    arena->number_in_pool = (uint8_t)(number * MTP_MOST_HEAPS + heap->number);
    struct mtp_arena *earlier = NULL;
    if (mtp_arena_init(arena)) {
        /* Set the bit first, so that a walk cannot miss an arena that is already in use. */
        atomic_fetch_or(&heap->open_arenas, UINT64_C(1) << number);
        mtp_race_point();
        if (compare_swap(&heap->arenas[number], &earlier, arena))
            return arena;
    }
    /* If another thread won the race, this arena's first copy is leaked until the pool ends. */
    mtp_meta_free(heap->settings.meta, arena, sizeof *arena);
    return earlier ? earlier : mtp_arena_at(heap, 0);
}

struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, const struct mtp_arena *arena)
{
    /* Pairs with the update in mtp_arena_open(). */
    uint64_t later =
        atomic_load(&heap->open_arenas) & (arena ? (UINT64_MAX - 1) << arena->number : UINT64_MAX);
    struct mtp_arena *next = NULL;
    for (; later && !next; later &= later - 1)
        next = atomic_load(&heap->arenas[lowest_bit(later)]);
    return next;
}

/* ---- Homes ---- */

struct mtp_arena *mtp_arena_open_home(struct mtp_heap *heap, unsigned group)
{
    struct mtp_arena *home = mtp_arena_open(heap, group);
    struct mtp_arena *none = NULL;
    /* For lack of metadata this may be arena 0, which must not become the group's home. */
    if (home->number == group)
        compare_swap(&heap->homes[group], &none, home);
    return home;
}

/* Whether the arena has several times as many slots as all the others together. */
static bool has_most_extents(struct mtp_heap *heap, struct mtp_arena *arena)
{
    size_t elsewhere = 0;
    MTP_FOR_EACH_ARENA (other, heap)
        elsewhere += other == arena ? 0 : mtp_arena_slots_used(other);
    return elsewhere < mtp_arena_slots_used(arena) / MTP_LOPSIDED_DIVISOR;
}

/* Returns a small arena on the same node that is no group's home, or NULL. */
static struct mtp_arena *find_new_home(struct mtp_heap *heap, const struct mtp_arena *old)
{
    for (mtp_group_set rest = mtp_groups_beside(old->number); rest; rest &= rest - 1) {
        struct mtp_arena *arena = mtp_arena_open(heap, lowest_bit(rest));
        if (!mtp_arena_is_large(arena) && !mtp_arena_is_a_home(heap, arena))
            return arena;
    }
    unsigned number;
    return mtp_group_open_beside(old->number, &number) ? mtp_arena_open(heap, number) : NULL;
}

/* A heap that was filled before its threads began to collide lies in one large arena, where every
 * stall holds up all of them. So the threads move to a small arena, which borrows only what they
 * turn out to need. A group moves only once, and only if the other arenas are much smaller, because
 * otherwise a move would not help. */
void mtp_arena_leave_stalled_home(struct mtp_heap *heap, struct mtp_arena *home)
{
    unsigned group = mtp_home_group(&heap->settings);
    /* Require several waiters: one worker and a monitor are better off sharing one arena. */
    if (home->number != group || load_relaxed(&home->sleepers) < MTP_SLEEPERS_TO_LEAVE ||
        !has_most_extents(heap, home))
        return;
    struct mtp_arena *successor = find_new_home(heap, home);
    if (successor && compare_swap(&heap->homes[group], &home, successor))
        store_relaxed(&successor->group, (uint8_t)group);
}

/* ---- The heap ---- */

bool mtp_heap_init(struct mtp_heap *heap, struct mtp_store *store,
                   struct mtp_heap_settings settings)
{
    heap->store = store;
    heap->settings.meta = heap->descriptors.meta = store->meta;
    heap->number = settings.number;
    heap->settings.alignment = settings.alignment;
    heap->settings.is_on_nodes = settings.is_on_nodes;
    if (settings.granularity) {
        /* Pages are committed in units that keep every span aligned. */
        heap->settings.granule = max_size(settings.granularity, settings.alignment);
        /* A reserve has large holes that cannot be released, so a search by size would keep finding
         * them. With a reserve, every hole that can be released is marked in the bitmap instead. */
        heap->settings.large_hole_size =
            settings.has_reserve ? SIZE_MAX : 2 * heap->settings.granule;
    }
    return mtp_arena_open(heap, 0) != NULL;
}

void mtp_heap_after_fork(struct mtp_heap *heap)
{
    MTP_FOR_EACH_ARENA (arena, heap)
        mtp_arena_after_fork(arena);
    store_relaxed(&heap->window_size, 0);
    store_relaxed(&heap->range_readers, 0);
    /* A thread of the parent may have pushed a delayed free without marking its arena yet. */
    store_relaxed(&heap->overdue_arenas, load_relaxed(&heap->open_arenas));
    heap->handing_over = heap->descriptors.sweeping = (struct mtp_lock){0};
}
