/* Places, and their process-wide pools. */
#include "support/checks.h"
#include "support/threads.h"

#include <stdlib.h>

static void get_host(void *pools, size_t index)
{
    mtpool *pool = ((mtpool **)pools)[index] = MUST(mtpool_get("host"));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 1))));
}

static void racing_first_uses_get_one_pool(void)
{
    mtpool *pools[16];
    run_threads(COUNT_OF(pools), get_host, (void *)pools);
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        CHECK(pools[i] == mtpool_get("host"));
}

static void other_places_and_created_pools_are_separate(void)
{
    mtpool *created = MUST(mtpool_create("host", NULL));
    CHECK(MUST(mtpool_get("host")) != created);
    CHECK(MUST(mtpool_get("host-locked")) != mtpool_get("host"));
    CHECK_OK(mtpool_destroy(created));
}

static void a_process_wide_pool_cannot_be_destroyed(void)
{
    mtpool *pool = MUST(mtpool_get("host"));
    void *block = MUST(mtpool_alloc(pool, 100));
    CHECK_FAILS(mtpool_destroy(pool), MTPOOL_INVALID_ARGUMENT, "destroy");
    CHECK_OK(mtpool_free(pool, block));
}

static void bad_places_are_named(void)
{
    static const char *const places[] = {"",      "hos",     "hostile", "host:0",
                                         "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999999999999",
                                         "%s%s%n"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        CHECK_NULL(mtpool_get(places[i]), MTPOOL_INVALID_ARGUMENT, places[i]);
        CHECK_NULL(mtpool_create(places[i], NULL), MTPOOL_INVALID_ARGUMENT, places[i]);
    }
    CHECK_NULL(mtpool_get(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_create(NULL, NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
}

static void the_environment_sets_each_places_options_once(void)
{
    setenv("MTPOOL_HOST", "limit=3M", 1);
    setenv("MTPOOL_HOST_LOCKED", "limit=1M", 1);
    CHECK_EQ(stats_of(MUST(mtpool_get("host"))).limit, 3 * MIB);
    CHECK_EQ(stats_of(MUST(mtpool_get("host-locked"))).limit, MIB);
    CHECK_EQ(stats_of(MUST(mtpool_create("host", NULL))).limit, SIZE_MAX);
    setenv("MTPOOL_HOST", "limit=5M", 1);
    CHECK_EQ(stats_of(mtpool_get("host")).limit, 3 * MIB);
}

static void a_bad_variable_is_named_and_can_be_mended(void)
{
    setenv("MTPOOL_HOST", "limmit=3M", 1);
    CHECK_NULL(mtpool_get("host"), MTPOOL_INVALID_ARGUMENT, "limmit");
    CHECK_CONTAINS(mtpool_last_error(), "MTPOOL_HOST");
    unsetenv("MTPOOL_HOST");
    MUST(mtpool_get("host"));
}

TAP_MAIN(TAP_CASE(racing_first_uses_get_one_pool),
         TAP_CASE(other_places_and_created_pools_are_separate),
         TAP_CASE(a_process_wide_pool_cannot_be_destroyed), TAP_CASE(bad_places_are_named),
         TAP_CASE(the_environment_sets_each_places_options_once),
         TAP_CASE(a_bad_variable_is_named_and_can_be_mended))
