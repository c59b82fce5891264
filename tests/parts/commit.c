/* A heap over virtual memory, whose commits and decommits fail at random, under its checker. The
 * range's addresses are made up. */
#include "heap/heap.h"
#include "support/random.h"
#include "support/tap.h"

#define BASE ((uintptr_t)1 << 40)

enum {
    UNIT = 256,
    GRANULE_BITS = 12,
    GRANULE = 1 << GRANULE_BITS,
    GRANULES = 1024,
    RANGE_SIZE = GRANULES * GRANULE,
    SLOTS = 64
};

static struct mtp_meta meta;
static struct mtp_store store = {.meta = &meta};
static struct mtp_heap heap;
static _Atomic uint64_t bitmaps[3][GRANULES / 64];
static struct mtp_chunk chunk = {.base = BASE,
                                 .size = RANGE_SIZE,
                                 .usable = {BASE, BASE + RANGE_SIZE},
                                 .granule_bits = GRANULE_BITS,
                                 .warm = bitmaps[0],
                                 .committed = bitmaps[1],
                                 .joined = bitmaps[2]};
static uint64_t random_state;

static bool one_in(size_t cases)
{
    return random_below(&random_state, cases) == 0;
}

static void open_heap(void)
{
    const struct mtp_heap_settings settings = {.alignment = UNIT, .granularity = GRANULE};
    struct mtp_link *spares = NULL;
    struct mtp_commit commit;
    mtp_map_init(&store.map);
    CHECK(mtp_map_cover(&store.map, &meta, BASE, BASE + RANGE_SIZE, NULL));
    CHECK(mtp_heap_init(&heap, &store, settings));
    CHECK(mtp_heap_prepare_for_chunk(&heap, &spares));
    mtp_heap_add(&heap, spares, &chunk, NULL, NULL, &commit);
}

static struct mtp_span *take_or_commit(const struct mtp_shape *shape)
{
    struct mtp_span *span = mtp_heap_take(&heap, shape, MTP_THOROUGH);
    const struct mtp_commit_options terms = {.room = random_below(&random_state, 32) * GRANULE,
                                             .ahead = random_below(&random_state, 4) * GRANULE,
                                             .ahead_alignment = 1};
    struct mtp_commit commit;
    if (span ||
        mtp_heap_begin_commit(&heap, shape, &terms, MTP_THOROUGH, &commit) != MTP_COMMIT_BEGUN)
        return span;
    CHECK_LE(mtp_chunk_bytes_in(&chunk, MTP_DECOMMITTED, commit.range), terms.room);
    bool committed = true;
    for (struct mtp_range run;
         committed && mtp_chunk_find_run(&chunk, MTP_DECOMMITTED, commit.range, &run);)
        if ((committed = !one_in(4)))
            mtp_chunk_set_committed(&chunk, run, true);
    mtp_heap_end_commit(&heap, &commit, committed);
    return committed ? commit.span : NULL;
}

static void decommit(enum mtp_unused_choice choice, size_t wanted, bool may_fail)
{
    struct mtp_unused unused = {.wanted = wanted};
    mtp_heap_take_unused(&heap, choice, &unused);
    for (struct mtp_link *link = unused.spans; link; link = link->next)
        if (!may_fail || !one_in(4))
            mtp_chunk_set_committed(
                &chunk, mtp_span_range(container_of(link, struct mtp_span, link)), false);
    mtp_heap_restore_unused(&unused);
}

static void move_window(void)
{
    uintptr_t start = BASE + random_below(&random_state, RANGE_SIZE / 2);
    mtp_heap_set_window(&heap, (struct mtp_range){0, 0});
    mtp_heap_end_quarantine(&heap);
    mtp_heap_set_window(&heap, (struct mtp_range){start, start + RANGE_SIZE / 4});
}

static void check_heap(void)
{
    const char *broken = mtp_heap_check(&heap);
    if (broken)
        tap_fail(__FILE__, __LINE__, "it no longer holds that %s", broken);
    struct mtp_heap_stats figures = {0};
    mtp_heap_add_stats(&heap, &figures);
    CHECK_EQ(figures.in_flight, 0);
    CHECK_EQ(figures.taken + figures.free + figures.pending, chunk.committed_bytes);
}

static void pages_come_and_go_without_loss(void)
{
    static struct mtp_owner owner = {.reuses = true};
    struct mtp_span *slots[SLOTS] = {0};
    random_state = random_seed(0);
    open_heap();
    for (int step = 0; step < 20000; step++) {
        struct mtp_span **slot = &slots[random_below(&random_state, SLOTS)];
        const struct mtp_shape shape = {.size = random_size(&random_state, 1, 256) * UNIT,
                                        .alignment = one_in(4) ? 4 * GRANULE : UNIT,
                                        .owner = one_in(2) ? &owner : NULL};
        if (*slot)
            mtp_heap_give(&heap, *slot, shape.owner);
        if ((*slot = *slot ? NULL : take_or_commit(&shape))) {
            CHECK((*slot)->size == shape.size && (*slot)->base % shape.alignment == 0);
            CHECK_EQ(mtp_chunk_bytes_in(&chunk, MTP_DECOMMITTED, mtp_span_range(*slot)), 0);
        }
        if (one_in(8))
            mtp_heap_finish_epoch(&heap, &owner, mtp_owner_close_epoch(&owner));
        if (one_in(64))
            move_window();
        if (one_in(8))
            decommit(one_in(2) ? MTP_UNUSED_STALE : MTP_UNUSED_ANY,
                     random_size(&random_state, 1, RANGE_SIZE), true);
        check_heap();
    }
    mtp_heap_set_window(&heap, (struct mtp_range){0, 0});
    mtp_heap_end_quarantine(&heap);
    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i])
            mtp_heap_give(&heap, slots[i], NULL);
    mtp_heap_finish_epoch(&heap, &owner, mtp_owner_close_epoch(&owner));
    decommit(MTP_UNUSED_ANY, SIZE_MAX, false);
    CHECK_EQ(chunk.committed_bytes, 0);
    check_heap();
}

/* Every other block stays, and each is a granule and a half. */
static void quarantined_granules_are_unused(void)
{
    const struct mtp_shape shape = {.size = 3 * GRANULE / 2, .alignment = UNIT};
    struct mtp_span *spans[SLOTS];
    random_state = random_seed(0);
    open_heap();
    for (size_t i = 0; i < SLOTS; i++)
        while (!(spans[i] = take_or_commit(&shape)))
            continue;
    decommit(MTP_UNUSED_ANY, SIZE_MAX, false);
    size_t committed = chunk.committed_bytes;
    mtp_heap_set_window(&heap, chunk.usable);
    for (size_t i = 0; i < SLOTS; i += 2)
        mtp_heap_give(&heap, spans[i], NULL);
    decommit(MTP_UNUSED_ANY, SIZE_MAX, false);
    CHECK_EQ(committed - chunk.committed_bytes, SLOTS / 2 * GRANULE);
    CHECK(!mtp_heap_take(&heap, &(struct mtp_shape){.size = UNIT, .alignment = UNIT},
                         MTP_EXHAUSTIVE));
    check_heap();
}

static void the_checker_names_what_is_broken(void)
{
    random_state = random_seed(0);
    open_heap();
    struct mtp_span *span = NULL;
    while (!span)
        span = take_or_commit(&(struct mtp_shape){.size = UNIT, .alignment = UNIT});
    check_heap();
    struct mtp_space *space = mtp_arena_space(heap.arenas[0], heap.arenas[0]->word);
    space->bytes[MTP_HOLE] += UNIT;
    CHECK_CONTAINS(mtp_heap_check(&heap), "the counts");
    space->bytes[MTP_HOLE] -= UNIT;
    mtp_chunk_set_committed(&chunk, (struct mtp_range){BASE, BASE + GRANULE}, false);
    CHECK_CONTAINS(mtp_heap_check(&heap), "have memory behind");
}

TAP_MAIN(TAP_CASE(pages_come_and_go_without_loss), TAP_CASE(quarantined_granules_are_unused),
         TAP_CASE(the_checker_names_what_is_broken))
