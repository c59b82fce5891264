/* A program that uses the same flavour of liburcu as the library. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <urcu/urcu-bp.h>

static atomic_bool done;

static void use_and_look(const struct rig *rig, size_t size)
{
    mtpool_block_info info;
    void *block = rig_alloc(rig, size);
    CHECK_OK(mtpool_query(rig->pool, block, &info, sizeof info));
    CHECK(mtpool_owner(block) == rig->pool);
    CHECK_OK(mtpool_free(rig->pool, block));
}

static void read_or_update(void *context, size_t index)
{
    const struct rig *rig = context;
    for (int round = 0; index == 0 && round < 50; round++) {
        urcu_bp_synchronize_rcu();
        CHECK_OK(mtpool_trim(rig->pool, 0));
    }
    if (index == 0)
        done = true;
    while (!done) {
        urcu_bp_read_lock();
        for (SMALL_AND_LARGE(size))
            use_and_look(rig, size);
        urcu_bp_read_unlock();
    }
}

/* Direct blocks retire a chunk at every free. A grace period inside a section would never end. */
static void the_programs_readers_allocate_and_look(void)
{
    struct rig rig = rig_open("direct_above=512K");
    run_threads(3, read_or_update, &rig);
    CHECK_LE(stats_of(rig.pool).metadata, 4 * MIB);
    rig_close(&rig);
}

static void stay_in_a_section(void *context, size_t index)
{
    (void)index;
    urcu_bp_read_lock();
    *(atomic_bool *)context = true;
    CHECK_EVENTUALLY(done);
    urcu_bp_read_unlock();
}

static void a_long_reader_holds_up_no_allocation(void)
{
    struct rig rig = rig_open("limit=8M");
    atomic_bool inside = false;
    struct sleeper *reader = sleeper_start(stay_in_a_section, &inside);
    CHECK_EVENTUALLY(atomic_load(&inside));
    size_t early = 0;
    for (size_t round = 0; round < 1000; round++) {
        CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, (5 + round % 4) * MIB)));
        if (round == 100)
            early = stats_of(rig.pool).metadata;
    }
    CHECK_LE(stats_of(rig.pool).metadata, 2 * early);
    done = true;
    sleeper_join(reader);
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(the_programs_readers_allocate_and_look),
         ON_MEMORIES(a_long_reader_holds_up_no_allocation))
