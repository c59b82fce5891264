/* Size classes, and the slabs that the small ones are cut from. */
#include "slab/slab.h"
#include "support/tap.h"

static void every_size_gets_the_first_class_that_holds_it(void)
{
    unsigned wanted = MTP_TINY_CLASS + 1;
    for (size_t size = 1; size <= MTP_MAX_CACHED; size++) {
        wanted += size > mtp_class_size(wanted);
        CHECK_EQ(mtp_class_of(size), wanted);
        CHECK_EQ(mtp_class_is_small(wanted), size <= MTP_MAX_SMALL);
    }
    CHECK_EQ(wanted, MTP_CLASS_COUNT - 1);
    CHECK_EQ(mtp_class_size(wanted), MTP_MAX_CACHED);
}

static void larger_sizes_have_no_class(void)
{
    CHECK_EQ(mtp_class_of(MTP_MAX_CACHED + 1), MTP_NO_CLASS);
    CHECK_EQ(mtp_class_of(SIZE_MAX), MTP_NO_CLASS);
    CHECK(!mtp_class_is_small(MTP_NO_CLASS));
}

static void rounding_wastes_under_a_quantum_or_an_eighth(void)
{
    for (size_t size = 1; size <= MTP_MAX_CACHED; size++) {
        size_t rounded = mtp_class_size(mtp_class_of(size));
        CHECK_ORDER(rounded - size, <, max_size(MTP_QUANTUM, rounded / 8));
    }
}

static void rounding_keeps_every_alignment(void)
{
    for (size_t alignment = MTP_QUANTUM; alignment <= MTP_MAX_CACHED; alignment *= 2)
        for (size_t size = alignment; size <= MTP_MAX_CACHED; size += alignment)
            CHECK_EQ(mtp_class_size(mtp_class_of(size)) % alignment, 0);
}

/* The fast paths index a table by step without looking at the size first. */
static void steps_cover_every_size(void)
{
    for (size_t step = 1; step < MTP_STEP_COUNT - 1; step++) {
        CHECK_EQ(mtp_step_of(mtp_step_size(step)), step);
        CHECK_EQ(mtp_step_of(mtp_step_size(step) + 1), step + 1);
    }
    CHECK_EQ(mtp_step_of(SIZE_MAX), MTP_STEP_COUNT - 1);
    CHECK_EQ(mtp_step_of(0), MTP_STEP_COUNT - 1);
}

static void slabs_are_whole_pages_with_little_left_over(void)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t size = mtp_slab_size(size_class);
        size_t blocks = mtp_slab_blocks(size_class);
        CHECK_EQ(size % MTP_PAGE, 0);
        CHECK_LE(size - blocks * mtp_class_size(size_class), size / 16);
        CHECK_GE(blocks, 2);
        CHECK_LE(blocks, MTP_STATES_PER_LINE << (MTP_SLAB_LAYOUTS - 1));
    }
}

TAP_MAIN(TAP_CASE(every_size_gets_the_first_class_that_holds_it),
         TAP_CASE(larger_sizes_have_no_class),
         TAP_CASE(rounding_wastes_under_a_quantum_or_an_eighth),
         TAP_CASE(rounding_keeps_every_alignment), TAP_CASE(steps_cover_every_size),
         TAP_CASE(slabs_are_whole_pages_with_little_left_over))
