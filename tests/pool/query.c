/* Finding the block and the pool around an address. */
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <string.h>

static void check_found(mtpool *pool, char *block, size_t offset)
{
    mtpool_block_info info;
    CHECK_OK(mtpool_query(pool, block + offset, &info, sizeof info));
    CHECK_EQ(info.base, block);
    CHECK_EQ(info.size, mtpool_usable_size(pool, block));
    CHECK_LE(info.chunk_base, block);
    CHECK_LE(block + info.size, (char *)info.chunk_base + info.chunk_size);
    CHECK(!info.chunk_cookie);
    CHECK(mtpool_owner(block + offset) == pool);
}

static void any_address_finds_its_block(void)
{
    struct rig rig = rig_open(NULL);
    struct rig other = rig_open(NULL);
    for (size_t size = 1; size < 64 * MIB; size += size / 3 + 1) {
        char *block = rig_alloc(&rig, size);
        check_found(other.pool, rig_alloc(&other, size), 0);
        size_t usable = mtpool_usable_size(rig.pool, block);
        for (size_t offset = 0; offset < usable; offset += offset / 2 + 1)
            check_found(rig.pool, block, offset);
        check_found(rig.pool, block, usable - 1);
    }
    rig_close(&other);
    rig_close(&rig);
}

static void free_and_foreign_addresses_find_nothing(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_block_info info;
    CHECK_FAILS(mtpool_query(rig.pool, NULL, &info, sizeof info), MTPOOL_BAD_POINTER, "");
    CHECK_FAILS(mtpool_query(rig.pool, &rig, &info, sizeof info), MTPOOL_BAD_POINTER, "");
    CHECK(!mtpool_owner(NULL) && !mtpool_owner(&rig));
    char *block = NULL;
    for (SMALL_AND_LARGE(size)) {
        rig_warm(&rig, size);
        block = rig_alloc(&rig, size);
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK_STATUS(mtpool_query(rig.pool, block + 1, &info, sizeof info), MTPOOL_BAD_POINTER);
        CHECK(mtpool_owner(block) == rig.pool);
    }
    rig_close(&rig);
    CHECK(!mtpool_owner(block));
}

static void a_chunk_ends_at_its_last_byte(void)
{
    struct rig rig = rig_open_bounded(64 * MIB, "min_chunk=1M,growth=0,cache=0");
    char *first = rig_alloc(&rig, MIB);
    char *second = rig_alloc(&rig, MIB);
    CHECK(!mtpool_owner(first - 1) && !mtpool_owner(second + MIB));
    check_found(rig.pool, first, MIB - 1);
    check_found(rig.pool, second, 0);
    CHECK_OK(mtpool_free(rig.pool, first));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK(!mtpool_owner(second - 1));
    check_found(rig.pool, second, 0);
    rig_close(&rig);
}

static void answers_fit_older_and_newer_callers(void)
{
    struct rig rig = rig_open(NULL);
    void *block = rig_alloc(&rig, LARGE);
    mtpool_block_info infos[2];
    memset(infos, 0xff, sizeof infos);
    CHECK_OK(mtpool_query(rig.pool, block, infos, offsetof(mtpool_block_info, chunk_base)));
    CHECK_EQ(infos[0].size, LARGE);
    CHECK_EQ(infos[0].chunk_base, UINTPTR_MAX);
    CHECK_OK(mtpool_query(rig.pool, block, infos, sizeof infos));
    CHECK(!infos[1].base && !infos[1].chunk_cookie);
    rig_close(&rig);
}

struct race {
    struct rig rig;
    char *steady;
    _Atomic(char *) recent;
    atomic_bool done;
};

static void come_and_go(struct race *race, uint64_t random)
{
    for (int round = 0; round < 5000; round++) {
        char *block = rig_alloc(&race->rig, random_size(&random, 256, 8 * MIB));
        race->recent = block;
        CHECK_OK(mtpool_free(race->rig.pool, block));
        if (round % 4 == 0)
            CHECK_OK(mtpool_trim(race->rig.pool, 0));
    }
    race->done = true;
}

static void look_on(struct race *race, uint64_t random)
{
    while (!race->done) {
        check_found(race->rig.pool, race->steady, random_below(&random, LARGE));
        uintptr_t address = (uintptr_t)race->recent + random_below(&random, 64 * KIB);
        mtpool_block_info info;
        if (mtpool_query(race->rig.pool, (void *)address, &info, sizeof info) != MTPOOL_OK)
            continue;
        CHECK(address - (uintptr_t)info.base < info.size);
        CHECK_LE(info.chunk_base, info.base);
        CHECK_LE((char *)info.base + info.size, (char *)info.chunk_base + info.chunk_size);
    }
}

static void race_role(void *race, size_t index)
{
    (index == 0 ? come_and_go : look_on)(race, random_seed(index));
}

static void lookups_run_while_chunks_come_and_go(void)
{
    struct race race = {.rig = rig_open(NULL)};
    race.steady = rig_alloc(&race.rig, LARGE);
    run_threads(3, race_role, &race);
    rig_close(&race.rig);
}

TAP_MAIN(ON_MEMORIES(any_address_finds_its_block),
         ON_MEMORIES(free_and_foreign_addresses_find_nothing),
         ON_PLAIN(a_chunk_ends_at_its_last_byte), ON_PLAIN(answers_fit_older_and_newer_callers),
         ON_MEMORIES(lookups_run_while_chunks_come_and_go))
