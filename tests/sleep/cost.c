/* What sleeping and waking cost, besides the time that the copies take. */
#include "sleep/contents.h"

#include <stdio.h>

struct cost {
    size_t driver_nanoseconds;
    size_t synchronizations;
};

static struct cost cost_of(mtpool_status (*call)(mtpool *pool), mtpool *pool)
{
    struct cost before = {sim_driver_nanoseconds(), sim_calls(SIM_SYNCHRONIZE)};
    CHECK_OK(call(pool));
    return (struct cost){sim_driver_nanoseconds() - before.driver_nanoseconds,
                         sim_calls(SIM_SYNCHRONIZE) - before.synchronizations};
}

/* The simulator adds up the time that an H100's driver would have spent in each call. The bound
 * holds even if none of those calls overlaps with a copy. */
static void the_drivers_calls_cost_under_a_tenth_of_the_copy(void)
{
    const size_t size = 400 * MIB;
    const size_t copy_nanoseconds = size / 46; /* at 46 GB/s */
    sim_machine()->device_memory = 80 * GIB;
    sim_machine()->copy_limit = 0;
    mtpool *pool = open_pool(NULL);
    MUST(mtpool_alloc(pool, size));
    CHECK_OK(save(pool));
    CHECK_LE(sim_pinned_bytes(), size + size / 4);
    CHECK_OK(mtpool_wake(pool));

    size_t pinned = sim_pinned_bytes();
    const struct cost costs[] = {cost_of(save, pool), cost_of(mtpool_wake, pool)};
    CHECK_EQ(sim_pinned_bytes(), pinned);
    for (size_t i = 0; i < COUNT_OF(costs); i++) {
        printf("# %s: %zu us in the driver, beside %zu us of copying; %zu MiB pinned\n",
               i ? "wake" : "sleep", costs[i].driver_nanoseconds / 1000, copy_nanoseconds / 1000,
               pinned / MIB);
        CHECK_LE(costs[i].driver_nanoseconds, copy_nanoseconds / 10);
        CHECK_LE(costs[i].synchronizations, 2);
    }
}

struct overlap {
    char *block;
    size_t size;
    size_t changes_beside_copies;
};

static void note_overlap(void *context, void *base, size_t size, int is_backed)
{
    (void)base, (void)size, (void)is_backed;
    struct overlap *overlap = context;
    overlap->changes_beside_copies += sim_is_busy(overlap->block, overlap->size);
}

static void copies_run_while_other_pieces_are_mapped_and_unmapped(void)
{
    enum {
        PIECES = 10
    };
    mtpool *pool = open_pool(NULL);
    struct overlap overlap = {MUST(mtpool_alloc(pool, PIECES * PIECE)), PIECES * PIECE, 0};
    CHECK_OK(mtpool_on_backing(pool, note_overlap, &overlap));
    CHECK_OK(save(pool));
    CHECK_EQ(overlap.changes_beside_copies, PIECES - 1);
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(overlap.changes_beside_copies, 2 * (PIECES - 1));
}

TAP_MAIN(TAP_CASE(the_drivers_calls_cost_under_a_tenth_of_the_copy),
         TAP_CASE(copies_run_while_other_pieces_are_mapped_and_unmapped))
