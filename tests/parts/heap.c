/* The heap against a brute-force model. Spans move between two arenas while their owners' epochs
 * finish, in an order that a test cannot control through the public calls. */
#include "parts/heap_fixture.h"
#include "support/random.h"

enum {
    SLOTS = 192,
    STEPS = 40000,
    EPOCHS_IN_FLIGHT = 2
};

/* The device lags, so that spans of several epochs lie side by side. */
static void advance(struct mtp_owner *owner)
{
    uint32_t closed = mtp_owner_close_epoch(owner);
    if (closed >= EPOCHS_IN_FLIGHT)
        mtp_heap_finish_epoch(&heap, owner, closed - EPOCHS_IN_FLIGHT);
}

/* Gathers the free memory into one arena, as a pool does when it runs out. The heap must then be
 * able to allocate the model's longest run, and nothing longer. */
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
    size_t steps_with_memory_in_both_arenas = 0;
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
        /* A pending extent that merges, or moves to another arena, may wait for a later epoch than
         * the model says. So finish the epochs of owners[1], and ask as owners[0], which may take
         * its own extents in any epoch. */
        if (step % 400 == 0) {
            finish_open_epoch(&owners[1]);
            check_longest_run(&owners[0]);
        }
        if (step % 16 == 0)
            check_invariants();
        steps_with_memory_in_both_arenas +=
            mtp_arena_free_bytes(arenas[0]) && mtp_arena_free_bytes(arenas[1]);
    }
    CHECK_GE(steps_with_memory_in_both_arenas, STEPS / 4);

    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i])
            give(slots[i], NULL);
    for (size_t i = 0; i < OWNERS; i++)
        finish_open_epoch(&owners[i]);
    CHECK_EQ(longest_run(NULL), UNITS);
    check_longest_run(NULL);
    CHECK_EQ(mtp_heap_taken_bytes(&heap), 0);
}

TAP_MAIN(TAP_CASE(two_arenas_follow_a_brute_force_model))
