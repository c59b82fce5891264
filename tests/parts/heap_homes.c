/* When a thread moves to another home arena, and how arenas share span descriptors. */
#include "parts/heap_fixture.h"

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
        assign_to_arena(moved[i], arenas[1]);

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

static void an_arena_reuses_the_spare_descriptors_of_other_arenas(void)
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
    assign_to_arena(span, arenas[1]);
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
         TAP_CASE(an_arena_reuses_the_spare_descriptors_of_other_arenas))
