/* A trim is stopped at each of its race points in turn, in a full pool whose only free memory is in
 * one slab. A request must wait for what the trim has in its hands, and not fail. */
#include "rival.h"
#include "support/rig.h"
#include "support/threads.h"

static struct rig rig;

static void trim(void *skip, size_t index)
{
    (void)index;
    race_points_stop_self_after(*(uint64_t *)skip);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    race_points_stop_self_after(UINT64_MAX);
}

static void ask(void *unused, size_t index)
{
    (void)unused, (void)index;
    rig_alloc(&rig, SMALL);
}

static void a_trim_hides_no_slab_from_a_request(void)
{
    race_points_stop_yielding();
    bool stopped = true;
    for (uint64_t skip = 0; stopped; skip++) {
        rig = rig_open("limit=2M,cache=0");
        void *first = rig_alloc(&rig, SMALL);
        while (mtpool_alloc(rig.pool, SMALL))
            continue;
        CHECK_OK(mtpool_free(rig.pool, first));

        stopped = run_beside_stopped_thread(trim, ask, &skip, 20);
        rig_close(&rig);
    }
}

TAP_MAIN(ON_FAKES(a_trim_hides_no_slab_from_a_request))
