/* Memory that cannot be swapped out. */
#include "support/checks.h"
#include "support/process.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Gives up this process's capabilities too, since CAP_IPC_LOCK overrides the limit. */
static void allow_locking_only(size_t bytes)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers ignore mlock");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) != 0 ||
        syscall(SYS_capset, &header, none) != 0)
        tap_skip("RLIMIT_MEMLOCK cannot be set");
}

static void blocks_are_locked_until_released(void)
{
    allow_locking_only(4 * MIB);
    mtpool *pool = MUST(mtpool_create("host-locked", NULL));
    void *block = memset(MUST(mtpool_alloc(pool, MIB)), 1, MIB);
    CHECK_EQ(process_figure("VmLck") * KIB, STATS_AT_REST(pool).reserved);
    CHECK_OK(mtpool_free(pool, block));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(process_figure("VmLck"), 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void a_refused_lock_names_the_limit(void)
{
    allow_locking_only(MIB);
    mtpool *pool = MUST(mtpool_create("host-locked", NULL));
    CHECK_NULL(mtpool_alloc(pool, 2 * MIB), MTPOOL_OUT_OF_MEMORY, "RLIMIT_MEMLOCK");
    CHECK_NULL(mtpool_create("host-locked", "reserve=2M"), MTPOOL_OUT_OF_MEMORY, "RLIMIT_MEMLOCK");
    CHECK_EQ(STATS_AT_REST(pool).reserved, 0);
    MUST(mtpool_alloc(pool, 100));
    CHECK_OK(mtpool_destroy(pool));
}

TAP_MAIN(TAP_CASE(blocks_are_locked_until_released), TAP_CASE(a_refused_lock_names_the_limit))
