/* Finding the process's group in each form that /proc/self/cgroup takes. */
#include "base/cgroup.h"
#include "support/tap.h"
#include "support/text.h"

#include <stdint.h>
#include <sys/stat.h>

static size_t max_of(const char *groups)
{
    return mtp_cgroup_limit_under(".", groups, MTP_CGROUP_MAX);
}

static void memory_may_share_a_hierarchy_with_other_controllers(void)
{
    enter_scratch_folder();
    CHECK(mkdir("memory", 0700) == 0 && mkdir("memory/job", 0700) == 0);
    write_file("memory/job/memory.limit_in_bytes", "4096\n");
    CHECK_EQ(max_of("4:memory:/job\n0::/\n"), 4096);
    CHECK_EQ(max_of("5:pids:/\n4:cpu,memory:/job\n"), 4096);
    CHECK_EQ(max_of("4:memory,blkio:/job"), 4096);
    CHECK_EQ(max_of("5:name=memory:/job\n4:memory:/\n"), SIZE_MAX);
    CHECK_EQ(max_of("5:pids:/a:memory:/job\n"), SIZE_MAX);
    CHECK_EQ(max_of(""), SIZE_MAX);
}

static void version_2_has_the_line_with_no_controller(void)
{
    enter_scratch_folder();
    CHECK(mkdir("job", 0700) == 0);
    write_file("job/memory.max", "4096\n");
    CHECK_EQ(max_of("0::/job/step\n"), 4096);
    CHECK_EQ(max_of("1:cpu:/\n0::/job\n"), 4096);
    CHECK_EQ(max_of("1:cpu:/job\n0::/\n"), SIZE_MAX);
}

static void the_high_limit_is_never_above_the_maximum(void)
{
    enter_scratch_folder();
    CHECK(mkdir("job", 0700) == 0 && mkdir("job/step", 0700) == 0);
    write_file("job/step/memory.max", "8192\n");
    write_file("job/memory.high", "max\n");
    CHECK_EQ(mtp_cgroup_limit_under(".", "0::/job/step\n", MTP_CGROUP_HIGH), 8192);
    write_file("job/memory.high", "4096\n");
    CHECK_EQ(mtp_cgroup_limit_under(".", "0::/job/step\n", MTP_CGROUP_HIGH), 4096);
    CHECK_EQ(max_of("0::/job/step\n"), 8192);
}

TAP_MAIN(TAP_CASE(memory_may_share_a_hierarchy_with_other_controllers),
         TAP_CASE(version_2_has_the_line_with_no_controller),
         TAP_CASE(the_high_limit_is_never_above_the_maximum))
