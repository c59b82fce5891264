/* Allocating and retiring the copies of an arena's space.
 *
 * A thief may still be reading a copy after it is retired, so a copy stays mapped and keeps its
 * capacity and layout for good. Its pages are discarded instead, and it is reused for the same
 * capacity.
 *
 * The arena's word names a copy by a small number. A copy has a number only while it is in use, so
 * retired copies of other capacities can never use up the numbers. */
#include "arena/arena.h"

#include "base/os.h"

static size_t size_of_copy(size_t capacity)
{
    return sizeof(struct mtp_copy) + mtp_space_tables_size(capacity);
}

/* The bytes that count as metadata. The log is left out, since little of it is ever touched. */
static size_t resident_size(const struct mtp_copy *copy)
{
    return (size_t)((const char *)copy->space.log - (const char *)copy);
}

static struct mtp_stack *unused_copies(struct mtp_arena *arena, size_t capacity)
{
    return &arena->unused_copies[highest_bit(capacity)];
}

/* Gives the pages of a copy's tables back to the kernel, and keeps the copy for reuse. */
static void discard(struct mtp_copy *copy)
{
    size_t capacity = copy->space.capacity;
    mtp_os_discard_zeroes(copy + 1, size_of_copy(capacity) - sizeof *copy);
    sub_relaxed(&copy->arena->settings.meta->bytes, resident_size(copy));
    mtp_stack_push(unused_copies(copy->arena, capacity), &copy->link);
}

static struct mtp_copy *map_copy(struct mtp_arena *arena, size_t capacity)
{
    struct mtp_copy *copy = mtp_meta_alloc_sparse(arena->settings.meta, size_of_copy(capacity));
    if (copy) {
        copy->arena = arena;
        mtp_space_init(&copy->space, capacity, &arena->settings);
    }
    return copy;
}

/* Tries the resident copy, then a discarded one, then a new mapping. Returns NULL for lack of
 * metadata. */
static struct mtp_copy *find_empty_copy(struct mtp_arena *arena, size_t capacity)
{
    struct mtp_copy *copy = atomic_exchange(&arena->resident_copy, NULL);
    if (copy && copy->space.capacity == capacity) {
        mtp_space_clear(&copy->space);
        return copy;
    }
    if (copy)
        discard(copy);
    struct mtp_link *link = mtp_stack_pop(unused_copies(arena, capacity));
    copy = link ? container_of(link, struct mtp_copy, link) : map_copy(arena, capacity);
    if (link)
        mtp_space_clear(&copy->space);
    if (copy)
        add_relaxed(&arena->settings.meta->bytes, resident_size(copy));
    return copy;
}

/* Claims the lowest free number. Returns MTP_MOST_COPIES if all are in use. */
static size_t take_number(struct mtp_arena *arena)
{
    size_t number = 0;
    while (number < MTP_MOST_COPIES && (load_relaxed(&arena->is_in_use[number]) ||
                                        atomic_exchange(&arena->is_in_use[number], true)))
        number++;
    return number;
}

static void return_number(struct mtp_arena *arena, size_t number)
{
    /* Pairs with the exchange in take_number(). */
    store_release(&arena->is_in_use[number], false);
}

struct mtp_space *mtp_arena_take_copy(struct mtp_arena *arena, size_t capacity)
{
    size_t number = take_number(arena);
    if (number == MTP_MOST_COPIES)
        return NULL;
    struct mtp_copy *copy = find_empty_copy(arena, capacity);
    if (!copy) {
        return_number(arena, number);
        return NULL;
    }
    copy->number = number;
    store_release(&arena->copies[number], copy); /* pairs with the load in mtp_arena_space() */
    return &copy->space;
}

static struct mtp_copy *release_number_and_indexes(struct mtp_space *space)
{
    struct mtp_copy *copy = mtp_copy_of(space);
    MTP_ASSERT(load_relaxed(&copy->arena->is_in_use[copy->number]));
    mtp_space_free_indexes(space);
    return_number(copy->arena, copy->number);
    return copy;
}

void mtp_arena_discard_copy(struct mtp_space *space)
{
    discard(release_number_and_indexes(space));
}

/* The most recently retired small copy keeps its pages, which saves the next thief page faults. */
void mtp_arena_retire(struct mtp_space *space)
{
    struct mtp_copy *copy = release_number_and_indexes(space);
    if (space->capacity <= MTP_MOST_SLOTS_TO_STEAL_AT_ONCE)
        copy = atomic_exchange(&copy->arena->resident_copy, copy);
    if (copy)
        discard(copy);
}
