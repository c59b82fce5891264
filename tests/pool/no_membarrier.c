/* A sandbox may deny membarrier, from the start or once the process is running. */
#include "support/churn.h"
#include "support/seccomp.h"
#include "support/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DENIED_MARK "TEST_MEMBARRIER_DENIED"

/* Runs this case again, in a process whose libraries start without the call. */
static void restart_denied(const char *test)
{
    if (getenv(DENIED_MARK))
        return;
    char name[128];
    snprintf(name, sizeof name, "%s/%s", test, tap_variant());
    deny_system_call(SYS_membarrier);
    setenv(DENIED_MARK, "1", 1);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* its TAP lines are not ours */
    execl("/proc/self/exe", "no_membarrier", name, (char *)NULL);
    tap_skip("the test cannot run itself");
}

static const struct churn_plan busy = {
    .threads = 4, .steps = 3000, .slots = 32, .largest = 2 * MIB, .trim_every = 64};

static void warm_both(void *rig, size_t index)
{
    (void)index;
    for (SMALL_AND_LARGE(size))
        rig_warm(rig, size);
}

static void denied_from_the_start(void)
{
    restart_denied(__func__);
    struct rig rig = rig_open(NULL);
    churn(&rig, busy);
    CHECK_OK(mtpool_configure(rig.pool, "limit=16M"));
    struct sleeper *sleeper = sleeper_start(warm_both, &rig);
    sleeper_await(sleeper);
    rig_alloc(&rig, 16 * MIB);
    sleeper_join(sleeper);
    rig_close(&rig);
}

static void denied_later(void)
{
    struct rig rig = rig_open(NULL);
    struct sleeper *sleeper = sleeper_start(warm_both, &rig);
    sleeper_await(sleeper);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    deny_system_call(SYS_membarrier);
    churn(&rig, busy);
    sleeper_join(sleeper);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_MEMORIES(denied_from_the_start), ON_GPUS(denied_from_the_start),
         ON_MEMORIES(denied_later), ON_GPUS(denied_later))
