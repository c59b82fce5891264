/* Exporting and importing virtual memory. One process plays both sides. */
#include "devices/places.h"

enum {
    ROOM = 8
};

static mtpool *open_pool(const char *options)
{
    sim_machine()->device_memory = 80 * GIB;
    return MUST(mtpool_create("cuda:0", options));
}

static void an_import_maps_the_pieces_under_a_block(void)
{
    mtpool *owner = open_pool("virtual=on");
    mtpool *other = open_pool("virtual=on");
    MUST(mtpool_alloc(owner, 3 * MIB));
    char *block = MUST(mtpool_alloc(owner, 100 * MIB));
    mtpool_piece pieces[ROOM];
    size_t count = 0;
    size_t offset;
    CHECK_OK(mtpool_export(owner, block, 100 * MIB, NULL, &count, &offset));
    CHECK_EQ(count, 4);
    CHECK_EQ(offset, 3 * MIB);
    CHECK_OK(mtpool_export(owner, block, 100 * MIB, pieces, &count, &offset));
    size_t handles = sim_live_handles();

    char *base = MUST(mtpool_import(other, pieces, count));
    for (size_t i = 0; i < count; i++)
        CHECK_EQ(close(pieces[i].descriptor), 0);
    sim_launch(sim_stream_create(0), base + offset, 100 * MIB);
    CHECK_OK(mtpool_end_import(other, base, pieces, count));
    CHECK_EQ(sim_live_handles(), handles);
    CHECK_EQ(sim_address_ranges(), 1);
}

static void a_failed_import_leaves_nothing(void)
{
    mtpool *pool = open_pool("virtual=on");
    mtpool_piece pieces[ROOM];
    size_t count = ROOM;
    size_t offset;
    CHECK_OK(mtpool_export(pool, MUST(mtpool_alloc(pool, 100 * MIB)), 100 * MIB, pieces, &count,
                           &offset));
    size_t handles = sim_live_handles();
    const enum sim_call calls[] = {SIM_MAP, SIM_SET_ACCESS};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        sim_fail(calls[i], 2, 1, SIM_UNKNOWN_ERROR);
        CHECK_NULL(mtpool_import(pool, pieces, count), MTPOOL_DRIVER_ERROR, "cuMem");
        CHECK_EQ(sim_live_handles(), handles);
        CHECK_EQ(sim_address_ranges(), 1);
    }
}

static void bad_arguments(void)
{
    mtpool *pool = open_pool("virtual=on");
    char *block = MUST(mtpool_alloc(pool, 100 * MIB));
    mtpool_piece piece = {-1, 1};
    size_t count = 1;
    size_t offset;
    CHECK_FAILS(mtpool_export(pool, block, 100 * MIB, &piece, &count, &offset),
                MTPOOL_INVALID_ARGUMENT, "3 pieces");
    CHECK_FAILS(mtpool_export(pool, block + 1, 100 * MIB, NULL, &count, &offset),
                MTPOOL_BAD_POINTER, "live block");
    CHECK_FAILS(mtpool_export(open_pool(NULL), block, 1, NULL, &count, &offset),
                MTPOOL_INVALID_ARGUMENT, "virtual=on");
    CHECK_NULL(mtpool_import(pool, &piece, 1), MTPOOL_INVALID_ARGUMENT, "piece 0");
}

static void a_device_that_cannot_export_still_allocates(void)
{
    sim_machine()->exportable_memory = false;
    mtpool *pool = open_pool("virtual=on");
    size_t figure = 0;
    CHECK_FAILS(mtpool_export(pool, MUST(mtpool_alloc(pool, MIB)), 1, NULL, &figure, &figure),
                MTPOOL_INVALID_ARGUMENT, "can export");
}

TAP_MAIN(TAP_CASE(an_import_maps_the_pieces_under_a_block),
         TAP_CASE(a_failed_import_leaves_nothing), TAP_CASE(bad_arguments),
         TAP_CASE(a_device_that_cannot_export_still_allocates))
