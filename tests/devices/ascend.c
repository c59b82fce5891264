/* What only Ascend has: one aclInit for the whole process, whoever calls it. */
#include "devices/places.h"

enum {
    ALREADY_INITIALIZED = 100002
};

int aclInit(const char *configuration);

static void a_pool_follows_the_programs_init(void)
{
    CHECK_EQ(aclInit("acl.json"), 0);
    CHECK(sim_can_reach(0, MUST(mtpool_alloc(MUST(mtpool_get("ascend")), MIB)), MIB));
}

static void a_pool_that_comes_first_takes_the_init(void)
{
    MUST(mtpool_get("ascend"));
    CHECK_EQ(aclInit("acl.json"), ALREADY_INITIALIZED);
}

TAP_MAIN(TAP_CASE(a_pool_follows_the_programs_init),
         TAP_CASE(a_pool_that_comes_first_takes_the_init))
