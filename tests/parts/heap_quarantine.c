/* The heap's quarantine, which keeps the free memory in a drain's window from being allocated. */
#include "parts/heap_fixture.h"

#include <pthread.h>
#include <sched.h>

static void a_span_freed_in_a_window_is_quarantined_at_once(void)
{
    open_heap();
    struct mtp_span *inside = take(UNITS / 2, NULL, MTP_LOCAL);
    struct mtp_span *outside = take(UNITS / 2, NULL, MTP_LOCAL);
    uintptr_t outside_base = outside->base;
    mtp_heap_set_window(&heap, (struct mtp_range){inside->base, mtp_span_end(inside)});
    give(inside, NULL);
    give(outside, NULL);
    check_invariants();

    outside = take(UNITS / 2, NULL, MTP_EXHAUSTIVE);
    CHECK(outside && outside->base == outside_base);
    CHECK(!take(1, NULL, MTP_EXHAUSTIVE));

    give(outside, NULL);
    mtp_heap_set_window(&heap, (struct mtp_range){0, 0});
    mtp_heap_end_quarantine(&heap);
    CHECK(take(UNITS, NULL, MTP_EXHAUSTIVE));
}

/* Ends the drain while the main thread is waiting for the stalled holder, and then resumes. */
static void *end_drain_during_wait(void *hold)
{
    const struct mtp_hold *stalled = hold;
    while (!arenas[0]->sleepers && arenas[0]->word == stalled->word)
        sched_yield();
    mtp_heap_set_window(&heap, (struct mtp_range){0, 0});
    mtp_heap_end_quarantine(&heap);
    mtp_end_hold(arenas[0], *stalled);
    return NULL;
}

static size_t pending_bytes(void)
{
    struct mtp_heap_stats stats = {0};
    mtp_heap_add_stats(&heap, &stats);
    return stats.pending;
}

static void a_delayed_free_does_not_stay_quarantined_after_the_drain(void)
{
    open_heap_of_many_holes();
    mtp_heap_set_window(&heap, chunk.usable);
    struct mtp_hold stalled = mtp_hold(arenas[0], MTP_ALWAYS_STEAL);
    mtp_heap_give(&heap, between_holes[0], NULL);
    CHECK(!mtp_mpsc_stack_is_empty(&arenas[0]->delayed_frees));

    pthread_t drain;
    CHECK_EQ(pthread_create(&drain, NULL, end_drain_during_wait, &stalled), 0);
    mtp_heap_settle(&heap, MTP_ALWAYS_STEAL);
    CHECK_EQ(pthread_join(drain, NULL), 0);
    CHECK_EQ(pending_bytes(), 0);
    check_invariants();
}

static size_t unused_bytes(enum mtp_unused_choice choice)
{
    struct mtp_unused unused = {.wanted = SIZE_MAX};
    mtp_heap_take_unused(&heap, choice, &unused);
    check_invariants();
    size_t found = unused.found;
    mtp_heap_restore_unused(&unused);
    return found;
}

static void a_quarantined_chunk_is_unused_once_it_is_whole(void)
{
    open_heap();
    struct mtp_span *first = take(UNITS / 2, NULL, MTP_LOCAL);
    struct mtp_span *second = take(UNITS / 2, NULL, MTP_LOCAL);
    mtp_heap_set_window(&heap, chunk.usable);
    give(first, NULL);
    CHECK_EQ(unused_bytes(MTP_UNUSED_ANY), 0);
    CHECK(!take(1, NULL, MTP_EXHAUSTIVE));
    give(second, NULL);
    CHECK_EQ(unused_bytes(MTP_UNUSED_STALE), 0);
    CHECK_EQ(unused_bytes(MTP_UNUSED_ANY), CHUNK_SIZE);
    check_invariants();
}

static void a_chunk_added_in_a_gap_is_no_part_of_the_window(void)
{
    static struct mtp_chunk added = {.usable = {BASE + CHUNK_SIZE, BASE + 2 * CHUNK_SIZE}};
    const struct mtp_range window = {BASE, BASE + 3 * CHUNK_SIZE};
    const struct mtp_shape whole = {.size = CHUNK_SIZE, .alignment = UNIT};
    open_heap();
    CHECK(take(UNITS, NULL, MTP_LOCAL));
    mtp_heap_set_window(&heap, window);
    add_chunk(&added);
    mtp_heap_give(&heap, mtp_heap_take(&heap, &whole, MTP_LOCAL), NULL);
    struct mtp_span *span = mtp_heap_take(&heap, &whole, MTP_LOCAL);
    CHECK(span);

    mtp_heap_set_window(&heap, window);
    mtp_heap_give(&heap, span, NULL);
    CHECK(!mtp_heap_take(&heap, &whole, MTP_EXHAUSTIVE));
}

TAP_MAIN(TAP_CASE(a_span_freed_in_a_window_is_quarantined_at_once),
         TAP_CASE(a_delayed_free_does_not_stay_quarantined_after_the_drain),
         TAP_CASE(a_chunk_added_in_a_gap_is_no_part_of_the_window),
         TAP_CASE(a_quarantined_chunk_is_unused_once_it_is_whole))
