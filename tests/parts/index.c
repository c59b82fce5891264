/* The heap's index, against a search of every hole. */
#include "arena/index.h"
#include "support/random.h"
#include "support/tap.h"

enum {
    HOLES = 300,
    STEPS = 10000,
    CROWD = 1 << 16
};

typedef size_t size_picker(uint64_t *random);

static struct mtp_index index_of_holes;
static struct mtp_span holes[CROWD];

static size_t subdivisions_made;
static bool slivers_go_in_lists;
static struct mtp_log changes = {.end = changes.entries};

static bool is_filed(const struct mtp_span *hole)
{
    return hole->status.kind == MTP_SPAN_HOLE;
}

/* The subdivisions last until the case's process ends. */
static void file(struct mtp_span *hole, uintptr_t base, size_t size)
{
    static struct mtp_subdivision subdivisions[MTP_BINS];
    hole->base = base;
    hole->size = size;
    hole->status.kind = MTP_SPAN_HOLE;
    changes.end = changes.entries;
    if (mtp_index_insert(&changes, &index_of_holes, hole, size))
        subdivisions_made += mtp_index_subdivide(
            &changes, &index_of_holes, size, slivers_go_in_lists, &subdivisions[subdivisions_made]);
}

static void unfile(struct mtp_span *hole)
{
    changes.end = changes.entries;
    mtp_index_remove(&changes, &index_of_holes, hole);
    hole->status.kind = MTP_SPAN_TAKEN;
}

static bool precedes(const struct mtp_span *a, const struct mtp_span *b)
{
    return a->size != b->size ? a->size < b->size : a->base < b->base;
}

static const struct mtp_span *best_fit_by_force(size_t size)
{
    const struct mtp_span *best = NULL;
    for (const struct mtp_span *hole = holes; hole < holes + HOLES; hole++)
        if (is_filed(hole) && hole->size >= size && (!best || precedes(hole, best)))
            best = hole;
    return best;
}

static void check_best_fit(size_t size)
{
    const struct mtp_span *found = mtp_index_best_fit(&index_of_holes, size);
    const struct mtp_span *best = best_fit_by_force(size);
    if (found && best && slivers_go_in_lists)
        CHECK(is_filed(found) && found->size == best->size);
    else
        CHECK_EQ(found, best);
}

/* Rising order and the right count together mean that it met every hole once. */
static void check_walk(size_t filed)
{
    const struct mtp_span *previous = NULL;
    size_t met = 0;
    for (const struct mtp_span *hole = mtp_index_best_fit(&index_of_holes, 0); hole;
         hole = mtp_index_next(&index_of_holes, hole)) {
        CHECK(is_filed(hole));
        if (slivers_go_in_lists) {
            CHECK(met < filed && (!previous || previous->size <= hole->size));
        } else {
            CHECK(!previous || precedes(previous, hole));
            CHECK_EQ(mtp_index_previous(&index_of_holes, hole), previous);
        }
        previous = hole;
        met++;
    }
    CHECK_EQ(met, filed);
    const struct mtp_span *largest = mtp_index_largest(&index_of_holes);
    CHECK(largest == previous ||
          (slivers_go_in_lists && largest && previous && largest->size == previous->size));
}

static void check_empty(void)
{
    CHECK_EQ(index_of_holes.rows_used, 0);
    for (size_t row = 0; row < MTP_ROWS; row++)
        CHECK_EQ(index_of_holes.bins_used[row], 0);
    for (size_t bin = 0; bin < MTP_BINS; bin++)
        CHECK(!index_of_holes.bins[bin] || mtp_bin_is_subdivided(index_of_holes.bins[bin]));
}

static void follow_the_model(size_picker *pick_size)
{
    uint64_t random = random_seed(0);
    size_t filed = 0;
    for (size_t step = 0; step < STEPS; step++) {
        /* The number of holes in play rises and falls, so that bins and rows empty too. */
        size_t in_play = 1 + step * 4 * HOLES / STEPS % HOLES;
        for (size_t i = in_play; i < HOLES; i++) {
            if (is_filed(&holes[i])) {
                unfile(&holes[i]);
                filed--;
            }
        }
        size_t i = random_below(&random, in_play);
        if (is_filed(&holes[i])) {
            unfile(&holes[i]);
            filed--;
        } else {
            file(&holes[i], (uint32_t)random_next(&random) * (uintptr_t)HOLES + i,
                 pick_size(&random));
            filed++;
        }
        check_best_fit(holes[i].size);
        check_best_fit(holes[i].size + 1);
        check_best_fit(pick_size(&random));
        check_walk(filed);
    }
    for (size_t i = 0; i < HOLES; i++)
        if (is_filed(&holes[i]))
            unfile(&holes[i]);
    check_empty();
}

static size_t any_size(uint64_t *random)
{
    return random_size(random, 16, (size_t)1 << 42);
}

static size_t one_of_few_sizes(uint64_t *random)
{
    return (size_t)4096 << 3 * random_below(random, 4);
}

static size_t size_in_neighbouring_bins(uint64_t *random)
{
    return (1 << 20) - 16384 + 16 * random_below(random, 3072);
}

static size_t size_at_a_doubling(uint64_t *random)
{
    size_t doubling = (size_t)32 << random_below(random, 36);
    return doubling - 16 + 16 * random_below(random, 3);
}

static void sizes_of_every_scale(void)
{
    follow_the_model(any_size);
}

static void equal_sizes_go_by_address(void)
{
    follow_the_model(one_of_few_sizes);
}

static void sizes_that_share_bins(void)
{
    follow_the_model(size_in_neighbouring_bins);
    CHECK(mtp_bin_is_subdivided(index_of_holes.bins[mtp_index_bin(1 << 20)]));
}

static size_t size_of_a_sliver(uint64_t *random)
{
    return 16 * (1 + random_below(random, 40));
}

static void slivers_go_by_size_alone(void)
{
    slivers_go_in_lists = true;
    follow_the_model(size_of_a_sliver);
    CHECK(mtp_index_has_in_list(&index_of_holes, 256));
}

static void sizes_at_the_ends_of_rows(void)
{
    follow_the_model(size_at_a_doubling);
}

static void bins_rise_with_size_and_skip_none(void)
{
    size_t previous = 0;
    for (size_t size = 0; size < SIZE_MAX / 2; size += max_size(1, size >> 10)) {
        size_t bin = mtp_index_bin(size);
        CHECK_LE(bin - previous, 1);
        previous = bin;
    }
    CHECK_EQ(previous, MTP_BINS - 1);
    CHECK_EQ(mtp_index_bin(SIZE_MAX), MTP_BINS - 1);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static size_t depth_of(const struct mtp_span *tree)
{
    return tree ? 1 + max_size(depth_of(tree->children[0]), depth_of(tree->children[1])) : 0;
}

static size_t greatest_depth(void)
{
    uintptr_t bin = (uintptr_t)index_of_holes.bins[mtp_index_bin(1 << 16)];
    CHECK(bin & MTP_SUBDIVIDED);
    return depth_of(((struct mtp_subdivision *)(bin - MTP_SUBDIVIDED))->roots[0]);
}

/* In order of address, which would make a list of a plain tree. A random tree of 2^16 nodes is
 * about 40 deep. */
static void a_crowded_bin_stays_shallow(void)
{
    for (size_t i = 0; i < CROWD; i++)
        file(&holes[i], i << 17, 1 << 16);
    CHECK_LE(greatest_depth(), 64);
    for (size_t i = 0; i < CROWD; i += 2)
        unfile(&holes[i]);
    CHECK_LE(greatest_depth(), 64);
    check_walk(CROWD / 2);
}

/* Each bin in turn is crowded and then emptied, except that a few keep a hole. */
static void bins_that_were_crowded_once_share_their_subdivisions(void)
{
    enum {
        IN_A_CROWD = 16,
        KEEPERS = 8
    };
    uint64_t random = random_seed(0);
    size_t kept = 0;
    for (size_t round = 0; round < 1000; round++) {
        size_t size = random_size(&random, 1 << 10, (size_t)1 << 36);
        for (size_t i = kept; i < kept + IN_A_CROWD; i++)
            file(&holes[i], (round * HOLES + i) << 12, size);
        check_best_fit(size);
        check_best_fit(size + 1);
        check_walk(kept + IN_A_CROWD);
        size_t end = kept + IN_A_CROWD;
        kept += kept < KEEPERS;
        for (size_t i = kept; i < end; i++)
            unfile(&holes[i]);
    }
    CHECK_LE(subdivisions_made, KEEPERS + 1);
}

TAP_MAIN(TAP_CASE(sizes_of_every_scale), TAP_CASE(equal_sizes_go_by_address),
         TAP_CASE(sizes_that_share_bins), TAP_CASE(slivers_go_by_size_alone),
         TAP_CASE(sizes_at_the_ends_of_rows), TAP_CASE(bins_rise_with_size_and_skip_none),
         TAP_CASE(a_crowded_bin_stays_shallow),
         TAP_CASE(bins_that_were_crowded_once_share_their_subdivisions))
