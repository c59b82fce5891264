#include "tool/id_map.h"

#include "support/random.h"
#include "support/tap.h"

enum {
    IDS = 3000
};

static void agrees_with_an_array(void)
{
    uint64_t random = random_seed(0);
    uint64_t ids[IDS] = {0, UINT64_MAX};
    for (size_t i = 2; i < IDS; i++)
        ids[i] = i % 2 ? random_next(&random) : (uint64_t)i << 40;

    uint32_t model[IDS] = {0};
    struct id_map map = {0};
    for (uint32_t step = 1; step < 500000; step++) {
        size_t i = random_below(&random, IDS);
        CHECK_EQ(id_map_find(&map, ids[i]), model[i]);
        if (model[i] || random_below(&random, 4) == 0) {
            CHECK_EQ(id_map_remove(&map, ids[i]), model[i]);
            model[i] = 0;
        } else {
            id_map_add(&map, ids[i], step);
            model[i] = step;
        }
    }
    id_map_clear(&map);
    for (size_t i = 0; i < IDS; i++)
        CHECK_EQ(id_map_find(&map, ids[i]), 0);
}

TAP_MAIN(TAP_CASE(agrees_with_an_array))
