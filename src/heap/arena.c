#include "heap/arena.h"

#include "base/os.h"
#include "base/tuning.h"

enum {
    /* The rest are spares, for when these are stalled. */
    HOME_ARENAS = MTP_MAX_ARENAS - 32,
    PATIENCE = MTP_ROUNDS_OF_SPINNING + MTP_ROUNDS_OF_YIELDING + 20,
    PATIENCE_WITH_FORK = PATIENCE + 200
};

MTP_THREAD_LOCAL uint8_t mtp_home_arena;
static MTP_THREAD_LOCAL uint8_t collisions;
static MTP_THREAD_LOCAL bool is_forking;

/* NULL for lack of metadata. */
static struct mtp_arena *open_arena(struct mtp_heap *heap, size_t number)
{
    struct mtp_arena *arena = mtp_arena_at(heap, number);
    if (arena)
        return arena;
    struct mtp_arena *fresh = mtp_meta_alloc(heap->meta, sizeof *fresh);
    if (!fresh)
        return NULL;
    fresh->heap = heap;
    fresh->number = (uint8_t)number;
    mtp_list_push(&fresh->claims, &fresh->parked.link);
    if (compare_swap(&heap->arenas[number], &arena, fresh))
        return fresh;
    mtp_meta_free(heap->meta, fresh, sizeof *fresh);
    return arena;
}

bool mtp_heap_init(struct mtp_heap *heap, struct mtp_meta *meta, size_t alignment,
                   size_t granularity)
{
    heap->meta = meta;
    heap->alignment = alignment;
    /* Pages are committed in units that keep every span aligned. */
    heap->granule = granularity ? max_size(granularity, alignment) : 0;
    heap->listed_below = granularity ? 2 * heap->granule : SIZE_MAX;
    return open_arena(heap, 0) != NULL;
}

struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, size_t *number)
{
    while (*number < MTP_MAX_ARENAS) {
        struct mtp_arena *arena = mtp_arena_at(heap, (*number)++);
        if (arena)
            return arena;
    }
    return NULL;
}

bool mtp_arena_lock(struct mtp_arena *arena, mtp_deadline deadline)
{
    for (unsigned round = 0;; mtp_os_back_off(&round)) {
        uint32_t state = load_relaxed(&arena->state);
        /* Other fork handlers may allocate, and must not wait for their own thread. */
        if (state == MTP_ARENA_FORKING && is_forking &&
            compare_swap(&arena->state, &state, MTP_ARENA_OPEN))
            state = MTP_ARENA_OPEN;
        if (state == MTP_ARENA_OPEN && mtp_arena_try_lock(arena))
            return true;
        if (state == MTP_ARENA_ABANDONED)
            return false;
        if (!mtp_deadline_has_passed(deadline))
            continue;
        if (state == MTP_ARENA_STALLED || round > PATIENCE_WITH_FORK)
            return false;
        if (state == MTP_ARENA_HELD && round > PATIENCE) {
            store_relaxed(&arena->stalled_since, mtp_os_coarse_time());
            compare_swap(&arena->state, &state, MTP_ARENA_STALLED);
            return false;
        }
    }
}

struct mtp_arena *mtp_arena_lock_after_collision(struct mtp_heap *heap)
{
    if (++collisions % MTP_COLLISIONS_TO_MOVE == 0) {
        size_t number = mtp_os_current_cpu() % HOME_ARENAS;
        if (open_arena(heap, number))
            mtp_home_arena = (uint8_t)number;
    }
    struct mtp_arena *home = mtp_arena_home(heap);
    if (mtp_arena_lock(home, MTP_AT_ONCE))
        return home;
    /* Spares count down from the end, so that they seldom are another processor's home. */
    for (size_t number = MTP_MAX_ARENAS - 1;; number = (number - 1) % MTP_MAX_ARENAS) {
        struct mtp_arena *arena = open_arena(heap, number);
        if (arena && mtp_arena_lock(arena, MTP_AT_ONCE))
            return arena;
    }
}

bool mtp_heap_outwait_preemption(struct mtp_heap *heap)
{
    unsigned round = 0;
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        while (atomic_load(&arena->state) == MTP_ARENA_STALLED &&
               mtp_os_coarse_time() - load_relaxed(&arena->stalled_since) < MTP_LONGEST_PREEMPTION)
            mtp_os_back_off(&round);
    return round > 0;
}

size_t mtp_heap_taken_bytes(struct mtp_heap *heap)
{
    size_t bytes = 0;
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        bytes += load_relaxed(&arena->taken_bytes);
    return bytes;
}

size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap)
{
    size_t bytes = 0;
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));)
        bytes += load_relaxed(&arena->bytes_ever_freed);
    return bytes;
}

/* Holding the arenas is what lets the child keep them. It is only an attempt, so that a fork
 * cannot deadlock: an arena that some other thread does hold at that moment is abandoned. */
void mtp_heap_before_fork(struct mtp_heap *heap)
{
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        for (unsigned round = 0; round < PATIENCE_WITH_FORK; mtp_os_back_off(&round)) {
            uint32_t state = MTP_ARENA_OPEN;
            if (compare_swap(&arena->state, &state, MTP_ARENA_FORKING) ||
                state == MTP_ARENA_ABANDONED)
                break;
        }
    }
    is_forking = true;
}

static void after_fork(struct mtp_heap *heap, bool in_child)
{
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        uint32_t state = MTP_ARENA_FORKING;
        if (!compare_swap(&arena->state, &state, MTP_ARENA_OPEN) && in_child &&
            state != MTP_ARENA_OPEN)
            atomic_store(&arena->state, MTP_ARENA_ABANDONED);
    }
}

void mtp_heap_after_fork_in_parent(struct mtp_heap *heap)
{
    is_forking = false;
    after_fork(heap, false);
}

void mtp_heap_after_fork_in_child(struct mtp_heap *heap)
{
    after_fork(heap, true);
}

void mtp_heap_end_forking(void)
{
    is_forking = false;
}
