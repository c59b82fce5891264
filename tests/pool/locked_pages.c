/* Host memory that the program has locked, and frees without unlocking. */
#include "support/process.h"
#include "support/rig.h"

#include <string.h>
#include <sys/mman.h>

static void skip_unless_locked(int result)
{
    if (result != 0 || UNDER_SANITIZER)
        tap_skip("memory cannot be locked here");
}

static void a_freed_locked_page_goes_back_with_the_rest(void)
{
    struct rig rig = rig_open("limit=100M");
    /* A neighbour in the same range, which is therefore never unmapped as a whole. */
    char *neighbour = rig_alloc(&rig, 6 * MIB);
    CHECK_OK(mtpool_resize(rig.pool, neighbour, 2 * MIB));
    char *block = rig_alloc(&rig, 4 * MIB);
    CHECK(block == neighbour + 2 * MIB);
    block[MIB] = 1;
    skip_unless_locked(mlock(block + MIB, 1));
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_GE(rig_exhaust(&rig, 4 * SMALL, 0), 96 * MIB);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 2 * MIB);
    CHECK(rig_alloc(&rig, 4 * MIB) == block);
    CHECK_EQ(block[MIB], 0);
    CHECK_OK(mtpool_free(rig.pool, neighbour));
    rig_close(&rig);
}

static void a_process_that_locks_everything_stays_small(void)
{
    size_t before = process_figure("VmSize") * KIB;
    struct rig rig = rig_open(NULL);
    rig_alloc(&rig, SMALL);
    skip_unless_locked(UNDER_SANITIZER || mlockall(MCL_CURRENT | MCL_FUTURE));
    for (int round = 0; round < 8; round++) {
        void *block = mtpool_alloc(rig.pool, 10 * MIB);
        skip_unless_locked(!block);
        CHECK_LE(process_figure("VmRSS") * KIB, before + 40 * MIB);
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_OK(mtpool_trim(rig.pool, 0));
    }
    CHECK_LE(process_figure("VmRSS") * KIB, before + 30 * MIB);
    rig_close(&rig);
}

TAP_MAIN(TAP_VARIANT(a_freed_locked_page_goes_back_with_the_rest, "host"),
         TAP_VARIANT(a_process_that_locks_everything_stays_small, "host"))
