/* Reads the memory limits of the process's control group. */
#ifndef MTP_BASE_CGROUP_H
#define MTP_BASE_CGROUP_H

#include <stddef.h>

enum mtp_cgroup_limit {
    MTP_CGROUP_MAX, /* the hard limit, above which the kernel kills */
    MTP_CGROUP_HIGH /* the lower of the hard limit and the one for throttling */
};

/* Returns the lowest limit of the process's group and its ancestors, in either version of cgroups,
 * or SIZE_MAX if there is none. It reads files, but allocates nothing. The environment variable
 * MTPOOL_CGROUP overrides the path /sys/fs/cgroup. */
size_t mtp_cgroup_memory_limit(enum mtp_cgroup_limit which);

/* The same for a hierarchy mounted at `root`, where `groups` is the text of /proc/self/cgroup. */
size_t mtp_cgroup_limit_under(const char *root, const char *groups, enum mtp_cgroup_limit which);

#endif
