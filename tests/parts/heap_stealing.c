/* Stealing an arena from a thread that has stalled while it holds it. */
#include "parts/heap_fixture.h"

/* Holds the arena and takes a unit from it, but does not end the hold. This imitates a thread that
 * is preempted in the middle of an allocation. */
static struct mtp_hold stall_in_an_allocation(struct mtp_arena *arena)
{
    struct mtp_hold hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
    struct mtp_site site;
    CHECK(mtp_fit_backed(hold.space, &(struct mtp_shape){.size = UNIT, .alignment = UNIT},
                         MTP_LOCAL, &site));
    mtp_space_cut(hold.space, &site);
    return hold;
}

static void a_thief_undoes_what_the_holder_has_done_and_gets_none_of_its_later_stores(void)
{
    open_heap();
    struct mtp_hold stalled = stall_in_an_allocation(arenas[0]);
    struct mtp_span *all = take(UNITS, NULL, MTP_LOCAL);
    CHECK(all);
    give(all, NULL);
    mtp_space_remove(stalled.space, mtp_index_largest(&stalled.space->holes));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    check_invariants();
    CHECK(take(UNITS, NULL, MTP_LOCAL));
}

static struct mtp_span *take_units(size_t count)
{
    mtp_heap_gather(&heap, NULL);
    return mtp_heap_take(&heap, &(struct mtp_shape){.size = count * UNIT, .alignment = UNIT},
                         MTP_EXHAUSTIVE);
}

static void a_large_arena_is_stolen_only_when_no_other_will_do(void)
{
    const struct mtp_shape one = {.size = UNIT, .alignment = UNIT};
    open_heap_of_many_holes();
    struct mtp_hold stalled = stall_in_an_allocation(arenas[0]);
    mtp_heap_give(&heap, between_holes[0], NULL);
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK_EQ(arenas[0]->word, stalled.word);
    CHECK((between_holes[0] = mtp_heap_take(&heap, &one, MTP_THOROUGH)));
    CHECK(!mtp_end_hold(arenas[0], stalled));

    assign_to_arena(between_holes[1], arenas[1]);
    mtp_heap_give(&heap, between_holes[1], NULL);
    heap.has_cuts = true;
    stalled = stall_in_an_allocation(arenas[0]);
    CHECK((between_holes[1] = mtp_heap_take(&heap, &one, MTP_THOROUGH)));
    CHECK_EQ(arenas[0]->word, stalled.word);
    for (size_t i = 0; i < MANY_HOLES; i++)
        mtp_heap_give(&heap, between_holes[i], NULL);
    check_invariants();
    CHECK(take_units((size_t)2 * MANY_HOLES));
}

static void threads_leave_a_large_arena_that_stalls_and_take_what_they_need(void)
{
    const struct mtp_shape one = {.size = UNIT, .alignment = UNIT};
    open_heap_of_many_holes();
    struct mtp_hold stalled = stall_in_an_allocation(arenas[0]);
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_heap_take(&heap, &one, MTP_THOROUGH));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    CHECK(mtp_arena_home(&heap) == arenas[0]); /* since no other thread was waiting */

    stalled = stall_in_an_allocation(arenas[0]);
    arenas[0]->sleepers = MTP_SLEEPERS_TO_LEAVE;
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_heap_take(&heap, &one, MTP_THOROUGH));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    CHECK(mtp_arena_home(&heap) != arenas[0] && !mtp_arena_is_large(mtp_arena_home(&heap)));
    check_invariants();

    stalled = stall_in_an_allocation(arenas[0]);
    for (size_t i = 0; i < 100; i++)
        CHECK(mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_end_hold(arenas[0], stalled));
}

static void a_search_frees_the_finished_pending_extents_of_a_stalled_arena(void)
{
    open_heap_of_many_holes();
    mtp_heap_give(&heap, between_holes[7], &owners[0]);
    struct mtp_hold stalled = stall_in_an_allocation(arenas[0]);
    finish_open_epoch(&owners[0]);
    CHECK_EQ(arenas[0]->word, stalled.word);
    CHECK(take_units(3));
}

/* Steals arenas[0] from `count` holders in turn, who all stay stalled until the last theft. */
static void steal_from_stalled_holders(size_t count)
{
    static struct mtp_hold stalled[MTP_MOST_COPIES];
    CHECK_LE(count, countof(stalled));
    for (size_t i = 0; i < count; i++) {
        mtp_end_hold(arenas[0], mtp_hold(arenas[0], MTP_ALWAYS_STEAL));
        stalled[i] = stall_in_an_allocation(arenas[0]);
    }
    check_invariants();
    for (size_t i = 0; i < count; i++)
        CHECK(!mtp_end_hold(arenas[0], stalled[i]));
}

static void abandoned_and_oversized_copies_of_an_arena_are_freed(void)
{
    open_heap_of_many_holes();
    size_t with_one_copy = meta.bytes;
    steal_from_stalled_holders(8);
    CHECK_LE(meta.bytes, 2 * with_one_copy);

    for (size_t i = 0; i < MANY_HOLES; i++)
        mtp_heap_give(&heap, between_holes[i], NULL);
    mtp_heap_take_unused(&heap, MTP_UNUSED_ANY, &(struct mtp_unused){0});
    CHECK_EQ(mtp_arena_peek(arenas[0])->capacity, MTP_FEWEST_SLOTS);
    check_invariants();
}

static void an_arena_can_grow_and_be_stolen_however_many_copies_it_has_had(void)
{
    struct mtp_span *spans[4 * MTP_FEWEST_SLOTS];
    chunk.usable.end = BASE + 2 * countof(spans) * UNIT;
    open_heap();
    steal_from_stalled_holders(MTP_MOST_COPIES - 2);
    for (size_t i = 0; i < countof(spans); i++)
        CHECK((spans[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
    for (size_t i = 0; i < countof(spans); i += 2)
        mtp_heap_give(&heap, spans[i], NULL);
    CHECK_EQ(mtp_arena_peek(arenas[0])->extents[MTP_HOLE], countof(spans) / 2 + 1);
    steal_from_stalled_holders(MTP_MOST_COPIES - 2);
}

TAP_MAIN(TAP_CASE(a_thief_undoes_what_the_holder_has_done_and_gets_none_of_its_later_stores),
         TAP_CASE(a_large_arena_is_stolen_only_when_no_other_will_do),
         TAP_CASE(threads_leave_a_large_arena_that_stalls_and_take_what_they_need),
         TAP_CASE(a_search_frees_the_finished_pending_extents_of_a_stalled_arena),
         TAP_CASE(abandoned_and_oversized_copies_of_an_arena_are_freed),
         TAP_CASE(an_arena_can_grow_and_be_stolen_however_many_copies_it_has_had))
