/* What the public calls cannot steer: spans that pass between two arenas while owners' epochs
 * end. The chunk's addresses are made up. */
#include "heap/arenas.h"
#include "support/random.h"
#include "support/tap.h"
#include "support/threads.h"

#include <pthread.h>
#include <sched.h>

#define BASE ((uintptr_t)1 << 40)

enum {
    UNIT = 4096,
    UNITS = 2048,
    CHUNK_SIZE = UNITS * UNIT,
    SLOTS = 192,
    STEPS = 40000,
    OWNERS = 2,
    EPOCHS_IN_FLIGHT = 2
};

static struct mtp_meta meta;
static struct mtp_store store = {.meta = &meta};
static struct mtp_heap heap;
static struct mtp_chunk chunk = {.usable = {BASE, BASE + CHUNK_SIZE}};
static struct mtp_owner owners[OWNERS] = {{.reuses = true}, {.reuses = false}};
static struct mtp_arena *arenas[2];

/* The model: what has become of each unit. */
static struct unit {
    bool taken;
    struct mtp_owner *owner;
    uint32_t epoch;
} units[UNITS];

static void add_chunk(struct mtp_chunk *added)
{
    struct mtp_link *spares = NULL;
    struct mtp_commit commit;
    CHECK(mtp_map_cover(&store.map, &meta, added->usable.start, added->usable.end, NULL));
    CHECK(mtp_heap_prepare_for_chunk(&heap, &spares));
    mtp_heap_add(&heap, spares, added, NULL, NULL, &commit);
}

static void open_heap(void)
{
    /* A thread that keeps colliding moves to its processor's arena, which is the first arena only
     * as long as the thread stays on one processor. */
    pin_to_one_processor();
    mtp_map_init(&store.map);
    CHECK(mtp_heap_init(&heap, &store, (struct mtp_heap_settings){.alignment = UNIT}));
    add_chunk(&chunk);
    arenas[0] = mtp_arena_at(&heap, 0);
    arenas[1] = mtp_arena_open(&heap, 1);
}

static void finish_open_epoch(struct mtp_owner *owner)
{
    mtp_heap_finish_epoch(&heap, owner, mtp_owner_close_epoch(owner));
}

/* The device lags, so that spans of several epochs lie side by side. */
static void advance(struct mtp_owner *owner)
{
    uint32_t closed = mtp_owner_close_epoch(owner);
    if (closed >= EPOCHS_IN_FLIGHT)
        mtp_heap_finish_epoch(&heap, owner, closed - EPOCHS_IN_FLIGHT);
}

static bool serves(const struct unit *unit, const struct mtp_owner *owner)
{
    return !unit->taken &&
           (!unit->owner || unit->owner == owner || unit->epoch < unit->owner->first_undone_epoch);
}

static size_t longest_run(const struct mtp_owner *owner)
{
    size_t longest = 0;
    for (size_t i = 0, run = 0; i < UNITS; i++) {
        run = serves(&units[i], owner) ? run + 1 : 0;
        longest = max_size(longest, run);
    }
    return longest;
}

static struct unit *first_unit(const struct mtp_span *span)
{
    CHECK(span->base >= chunk.usable.start && mtp_span_end(span) <= chunk.usable.end);
    return &units[(span->base - BASE) / UNIT];
}

static struct mtp_span *take(size_t count, struct mtp_owner *owner, enum mtp_effort effort)
{
    const struct mtp_shape shape = {.size = count * UNIT, .alignment = UNIT, .owner = owner};
    struct mtp_span *span = mtp_heap_take(&heap, &shape, effort);
    if (!span)
        return NULL;
    CHECK_EQ(span->size, shape.size);
    for (struct unit *unit = first_unit(span); count--; unit++) {
        CHECK(serves(unit, span->owner));
        unit->taken = true;
    }
    CHECK(!span->owner || span->owner == owner);
    return span;
}

static void give(struct mtp_span *span, struct mtp_owner *owner)
{
    struct unit *unit = first_unit(span);
    for (size_t count = span->size / UNIT; count--; unit++)
        *unit = (struct unit){.owner = owner, .epoch = owner ? owner->open_epoch : 0};
    mtp_heap_give(&heap, span, owner);
}

static void check_invariants(void)
{
    const char *broken = mtp_heap_check(&heap);
    if (broken)
        tap_fail(__FILE__, __LINE__, "it no longer holds that %s", broken);
}

/* As a pool that has run out does. The longest run must be there to take, and nothing longer. */
static void check_longest_run(struct mtp_owner *owner)
{
    mtp_heap_gather(&heap, &(struct mtp_shape){.owner = owner});
    size_t longest = longest_run(owner);
    CHECK(!take(longest + 1, owner, MTP_EXHAUSTIVE));
    if (longest) {
        struct mtp_span *span = take(longest, owner, MTP_EXHAUSTIVE);
        CHECK(span);
        give(span, span->owner);
    }
}

static void two_arenas_follow_a_brute_force_model(void)
{
    static struct mtp_span *slots[SLOTS];
    uint64_t random = random_seed(0);
    size_t steps_with_a_cut = 0;
    open_heap();
    for (size_t step = 1; step <= STEPS; step++) {
        mtp_chosen_group = arenas[random_below(&random, 2)]->number;
        size_t choice = random_below(&random, OWNERS + 1);
        struct mtp_owner *owner = choice < OWNERS ? &owners[choice] : NULL;
        struct mtp_owner *taker = owner && owner->reuses ? owner : NULL;

        struct mtp_span **slot = &slots[random_below(&random, SLOTS)];
        if (*slot)
            give(*slot, owner);
        *slot = *slot ? NULL : take(random_size(&random, 1, 48), taker, MTP_THOROUGH);

        if (owner && random_below(&random, 16) == 0)
            advance(owner);
        /* For others the model is too hopeful: a pending extent that merges, or moves to another
         * arena, may wait for a later epoch. */
        if (step % 400 == 0) {
            finish_open_epoch(&owners[1]);
            check_longest_run(&owners[0]);
        }
        if (step % 16 == 0)
            check_invariants();
        steps_with_a_cut += mtp_arena_free_bytes(arenas[0]) && mtp_arena_free_bytes(arenas[1]);
    }
    CHECK_GE(steps_with_a_cut, STEPS / 4);

    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i])
            give(slots[i], NULL);
    for (size_t i = 0; i < OWNERS; i++)
        finish_open_epoch(&owners[i]);
    CHECK_EQ(longest_run(NULL), UNITS);
    check_longest_run(NULL);
    CHECK_EQ(mtp_heap_taken_bytes(&heap), 0);
}

/* As a thread that has been preempted in the middle of an operation. */
static struct mtp_hold stall_after_cutting(struct mtp_arena *arena)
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
    struct mtp_hold stalled = stall_after_cutting(arenas[0]);
    struct mtp_span *all = take(UNITS, NULL, MTP_LOCAL);
    CHECK(all);
    give(all, NULL);
    mtp_space_remove(stalled.space, mtp_index_largest(&stalled.space->holes));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    check_invariants();
    CHECK(take(UNITS, NULL, MTP_LOCAL));
}

enum {
    MANY_HOLES = 2 * MTP_MOST_SLOTS_TO_STEAL_AT_ONCE
};

static struct mtp_span *between_holes[MANY_HOLES];

static void open_heap_of_many_holes(void)
{
    static struct mtp_span *holes[MANY_HOLES];
    chunk.usable.end = BASE + (size_t)2 * MANY_HOLES * UNIT;
    open_heap();
    for (size_t i = 0; i < MANY_HOLES; i++) {
        CHECK((holes[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
        CHECK((between_holes[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
    }
    for (size_t i = 0; i < MANY_HOLES; i++)
        mtp_heap_give(&heap, holes[i], NULL);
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
    struct mtp_hold stalled = stall_after_cutting(arenas[0]);
    mtp_heap_give(&heap, between_holes[0], NULL);
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK_EQ(arenas[0]->word, stalled.word);
    CHECK((between_holes[0] = mtp_heap_take(&heap, &one, MTP_THOROUGH)));
    CHECK(!mtp_end_hold(arenas[0], stalled));

    between_holes[1]->arena = arenas[1]->number + 1;
    mtp_heap_give(&heap, between_holes[1], NULL);
    heap.has_cuts = true;
    stalled = stall_after_cutting(arenas[0]);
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
    struct mtp_hold stalled = stall_after_cutting(arenas[0]);
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_heap_take(&heap, &one, MTP_THOROUGH));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    CHECK(mtp_arena_home(&heap) == arenas[0]); /* since no other thread was waiting */

    stalled = stall_after_cutting(arenas[0]);
    arenas[0]->sleepers = MTP_SLEEPERS_TO_LEAVE;
    CHECK(!mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_heap_take(&heap, &one, MTP_THOROUGH));
    CHECK(!mtp_end_hold(arenas[0], stalled));
    CHECK(mtp_arena_home(&heap) != arenas[0] && !mtp_arena_is_large(mtp_arena_home(&heap)));
    check_invariants();

    stalled = stall_after_cutting(arenas[0]);
    for (size_t i = 0; i < 100; i++)
        CHECK(mtp_heap_take(&heap, &one, MTP_LOCAL));
    CHECK(mtp_end_hold(arenas[0], stalled));
}

static void pending_extents_in_a_stalled_arena_pass_on_when_they_are_needed(void)
{
    open_heap_of_many_holes();
    mtp_heap_give(&heap, between_holes[7], &owners[0]);
    struct mtp_hold stalled = stall_after_cutting(arenas[0]);
    finish_open_epoch(&owners[0]);
    CHECK_EQ(arenas[0]->word, stalled.word);
    CHECK(take_units(3));
}

static void copies_that_are_abandoned_or_too_large_go_back(void)
{
    open_heap_of_many_holes();
    size_t with_one_copy = meta.bytes;
    struct mtp_hold stalled[8];
    for (size_t i = 0; i < countof(stalled); i++) {
        mtp_end_hold(arenas[0], mtp_hold(arenas[0], MTP_ALWAYS_STEAL));
        stalled[i] = stall_after_cutting(arenas[0]);
    }
    check_invariants();
    for (size_t i = 0; i < countof(stalled); i++)
        CHECK(!mtp_end_hold(arenas[0], stalled[i]));
    CHECK_LE(meta.bytes, 2 * with_one_copy);

    for (size_t i = 0; i < MANY_HOLES; i++)
        mtp_heap_give(&heap, between_holes[i], NULL);
    mtp_heap_take_unused(&heap, MTP_UNUSED_ANY, &(struct mtp_unused){0});
    CHECK_EQ(mtp_arena_peek(arenas[0])->capacity, MTP_FEWEST_SLOTS);
    check_invariants();
}

static void rob_many_holders(void)
{
    static struct mtp_hold stalled[MTP_MOST_COPIES - 2];
    for (size_t i = 0; i < countof(stalled); i++) {
        mtp_end_hold(arenas[0], mtp_hold(arenas[0], MTP_ALWAYS_STEAL));
        stalled[i] = stall_after_cutting(arenas[0]);
    }
    check_invariants();
    for (size_t i = 0; i < countof(stalled); i++)
        CHECK(!mtp_end_hold(arenas[0], stalled[i]));
}

static void an_arena_can_grow_and_be_stolen_however_many_copies_it_has_had(void)
{
    struct mtp_span *spans[4 * MTP_FEWEST_SLOTS];
    chunk.usable.end = BASE + 2 * countof(spans) * UNIT;
    open_heap();
    rob_many_holders();
    for (size_t i = 0; i < countof(spans); i++)
        CHECK((spans[i] = mtp_heap_take_simple(&heap, UNIT, NULL)));
    for (size_t i = 0; i < countof(spans); i += 2)
        mtp_heap_give(&heap, spans[i], NULL);
    CHECK_EQ(mtp_arena_peek(arenas[0])->extents[MTP_HOLE], countof(spans) / 2 + 1);
    rob_many_holders();
}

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

static uintptr_t page_of(const struct mtp_span *descriptor)
{
    return (uintptr_t)descriptor / mtp_os_page_size();
}

/* Two threads begin in one arena, and then one takes its blocks to another. */
static void arenas_soon_share_no_page_of_descriptors(void)
{
    struct mtp_span *kept[40];
    struct mtp_span *moved[40];
    open_heap();
    for (size_t i = 0; i < countof(kept); i++)
        kept[i] = take(1, NULL, MTP_LOCAL);
    for (size_t i = 0; i < countof(moved); i++)
        moved[i] = take(1, NULL, MTP_LOCAL);
    for (size_t i = 0; i < countof(moved); i++)
        moved[i]->arena = arenas[1]->number + 1;

    mtp_chosen_group = arenas[1]->number;
    for (size_t i = 0; i < countof(moved); i++)
        give(moved[i], NULL);
    check_invariants();
    for (size_t i = 0; i < countof(moved); i++) {
        struct mtp_span *span = take(1, NULL, MTP_LOCAL);
        CHECK(span);
        for (size_t j = 0; j < countof(kept); j++)
            CHECK_NE(page_of(span), page_of(kept[j]));
    }
}

static void arenas_in_turn_do_not_each_keep_their_descriptors(void)
{
    static struct mtp_span *spans[4 * MTP_SPARES_TO_SWEEP];
    open_heap();
    for (unsigned origin = 0; origin < MTP_MAX_ARENAS; origin++) {
        for (size_t i = 0; i < countof(spans); i++)
            CHECK((spans[i] = mtp_span_create(&heap.descriptors, origin)));
        for (size_t i = 0; i < countof(spans); i++)
            mtp_span_destroy(&heap.descriptors, spans[i]);
    }
    CHECK_LE(heap.descriptors.spare_count, countof(spans) + (size_t)2 * MTP_SPARES_TO_SWEEP);
}

static void collide_often(void *context, const struct mtp_heap_entry *entry)
{
    (void)entry;
    static uint64_t version;
    for (int i = 0; i < MTP_COLLISIONS_TO_MOVE; i++)
        mtp_home_note_collision(context, ++version);
}

static void a_thread_does_not_leave_its_arena_because_of_a_report(void)
{
    open_heap();
    struct mtp_span *span = take(1, NULL, MTP_LOCAL);
    span->arena = arenas[1]->number + 1;
    give(span, NULL);
    mtp_chosen_group = arenas[1]->number;
    mtp_arena_visit(arenas[1], collide_often, arenas[1]);
    CHECK_EQ(mtp_chosen_group, arenas[1]->number);
    collide_often(arenas[1], NULL);
    CHECK_NE(mtp_chosen_group, arenas[1]->number);
}

static void occasional_collisions_do_not_move_a_thread(void)
{
    open_heap();
    mtp_chosen_group = arenas[1]->number;
    for (uint64_t i = 1; i <= 100; i++)
        mtp_home_note_collision(arenas[1], i * 10000);
    CHECK_EQ(mtp_chosen_group, arenas[1]->number);
}

TAP_MAIN(TAP_CASE(occasional_collisions_do_not_move_a_thread),
         TAP_CASE(a_thread_does_not_leave_its_arena_because_of_a_report),
         TAP_CASE(arenas_soon_share_no_page_of_descriptors),
         TAP_CASE(arenas_in_turn_do_not_each_keep_their_descriptors),
         TAP_CASE(a_thief_undoes_what_the_holder_has_done_and_gets_none_of_its_later_stores),
         TAP_CASE(a_large_arena_is_stolen_only_when_no_other_will_do),
         TAP_CASE(threads_leave_a_large_arena_that_stalls_and_take_what_they_need),
         TAP_CASE(pending_extents_in_a_stalled_arena_pass_on_when_they_are_needed),
         TAP_CASE(copies_that_are_abandoned_or_too_large_go_back),
         TAP_CASE(an_arena_can_grow_and_be_stolen_however_many_copies_it_has_had),
         TAP_CASE(a_span_freed_in_a_window_is_quarantined_at_once),
         TAP_CASE(a_delayed_free_does_not_stay_quarantined_after_the_drain),
         TAP_CASE(a_chunk_added_in_a_gap_is_no_part_of_the_window),
         TAP_CASE(a_quarantined_chunk_is_unused_once_it_is_whole),
         TAP_CASE(two_arenas_follow_a_brute_force_model))
