/* The memory that the process's control group allows it. */
#ifndef MTP_BASE_CGROUP_H
#define MTP_BASE_CGROUP_H

#include <stddef.h>

enum mtp_cgroup_limit {
    MTP_CGROUP_MAX, /* above which the kernel kills */
    MTP_CGROUP_HIGH /* above which it throttles, if that is lower */
};

/* The lowest limit from its group up to the root, in either version of cgroups; SIZE_MAX for none.
 * It reads files, and allocates nothing. MTPOOL_CGROUP may stand in for /sys/fs/cgroup. */
size_t mtp_cgroup_memory_limit(enum mtp_cgroup_limit which);

/* The same, from the text of /proc/self/cgroup. */
size_t mtp_cgroup_limit_under(const char *root, const char *groups, enum mtp_cgroup_limit which);

#endif
