/* A query is stopped at each of its race points in turn, while its chunk goes back to the back end
 * and others come. Without a grace period, one of those gets the descriptor that it is reading. */
#include "hooks.h"
#include "support/rig.h"
#include "support/threads.h"

static struct rig rig;

struct query {
    uint64_t skip;
    const void *address;
    mtpool_status status;
    mtpool_block_info info;
};

static void ask(void *context, size_t index)
{
    (void)index;
    struct query *query = context;
    race_points_stop_self_after(query->skip);
    query->status = mtpool_query(rig.pool, query->address, &query->info, sizeof query->info);
    race_points_stop_self_after(UINT64_MAX);
}

static void a_reader_keeps_its_chunk_descriptor(void)
{
    race_points_stop_yielding();
    size_t answers_from_retired_chunks = 0;
    bool stopped = true;
    for (uint64_t skip = 0; stopped; skip++) {
        rig = rig_open("direct_above=1M");
        void *block = rig_alloc(&rig, 2 * MIB);
        mtpool_block_info before;
        CHECK_OK(mtpool_query(rig.pool, block, &before, sizeof before));
        struct query query = {.skip = skip, .address = block};
        struct sleeper *reader = sleeper_start(ask, &query);
        CHECK_EVENTUALLY(race_points_have_stopped_a_thread() || sleeper_is_asleep(reader));
        stopped = race_points_have_stopped_a_thread();

        CHECK_OK(mtpool_free(rig.pool, block));
        for (int count = 0; count < 4; count++)
            rig_alloc(&rig, 8 * MIB);
        race_points_resume();
        sleeper_join(reader);
        if (query.status == MTPOOL_OK && query.info.size == before.size) {
            CHECK(query.info.chunk_base == before.chunk_base);
            CHECK_EQ(query.info.chunk_size, before.chunk_size);
            answers_from_retired_chunks += stopped;
        }
        rig_close(&rig);
    }
    CHECK_GE(answers_from_retired_chunks, 1);
}

TAP_MAIN(ON_FAKES(a_reader_keeps_its_chunk_descriptor))
