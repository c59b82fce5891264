/* The index of extents by size, against a search through all of them. */
#include "arena/index.h"
#include "support/random.h"
#include "support/tap.h"

#include <stdlib.h>

enum {
    EXTENTS = 600,
    STEPS = 20000
};

static struct mtp_extent extents[EXTENTS]; /* those in the index point to it */

static bool precedes(const struct mtp_extent *extent, size_t key, uintptr_t start)
{
    return extent->key < key || (extent->key == key && mtp_extent_start(extent) < start);
}

/* The first that does not precede them, or else the last that does. */
static const struct mtp_extent *nearest(size_t key, uintptr_t start, bool is_before)
{
    const struct mtp_extent *best = NULL;
    for (const struct mtp_extent *each = extents; each < extents + EXTENTS; each++)
        if (each->index && precedes(each, key, start) == is_before &&
            (!best || precedes(each, best->key, mtp_extent_start(best)) != is_before))
            best = each;
    return best;
}

/* Many are equal, and some are beyond the last bin. */
static size_t random_key(uint64_t *random)
{
    return random_below(random, 2) ? 4096 * random_size(random, 1, 8)
                                   : random_size(random, 1, (size_t)1 << 40);
}

static void follow_a_brute_force_model(unsigned row_bits)
{
    uint64_t random = random_seed(row_bits);
    struct mtp_index index;
    void *table = calloc(1, mtp_index_table_size(row_bits));
    CHECK(table);
    mtp_index_init(&index, row_bits, table);
    for (size_t i = 0; i < EXTENTS; i++)
        extents[i] = (struct mtp_extent){.data.edge = {1 + i * 7919 % EXTENTS}};
    for (size_t step = 0; step < STEPS; step++) {
        /* It starts nearly empty, when searches cross many bins. */
        struct mtp_extent *extent =
            &extents[random_below(&random, 2 + step * (EXTENTS - 2) / STEPS)];
        if (extent->index) {
            CHECK(mtp_index_next(extent) ==
                  nearest(extent->key, mtp_extent_start(extent) + 1, false));
            CHECK(mtp_index_previous(extent) ==
                  nearest(extent->key, mtp_extent_start(extent), true));
            mtp_index_remove(&index, extent);
        } else {
            mtp_index_insert(&index, extent, random_key(&random));
        }
        extent->index = extent->index ? NULL : &index;

        size_t key = random_key(&random);
        const struct mtp_extent *best = nearest(key, 0, false);
        CHECK(mtp_index_smallest(&index, key) == best);
        CHECK(!best || mtp_index_may_reach(&index, key));
        CHECK(mtp_index_largest(&index) == nearest(SIZE_MAX, 0, true));
    }
    free(table);
}

static void searches_find_what_brute_force_does(void)
{
    follow_a_brute_force_model(2);
    follow_a_brute_force_model(6);
    follow_a_brute_force_model(MTP_MOST_ROW_BITS);
}

TAP_MAIN(TAP_CASE(searches_find_what_brute_force_does))
