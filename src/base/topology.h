/* Groups of processors, and their NUMA nodes.
 *
 * Data that threads would contend for is kept once for each group. A group is one processor, or a
 * few neighbouring processors if the machine has more processors than there are groups. A group
 * does not span nodes.
 *
 * A sandbox may forbid reading /sys, or kill the process for calling mbind(). A processor is
 * therefore assigned to a group when a thread is first seen running on it. Placing pages is left to
 * the kernel, which takes each from the node of the thread that first touches it. */
#ifndef MTP_BASE_TOPOLOGY_H
#define MTP_BASE_TOPOLOGY_H

#include "base/atomic.h"

enum {
    MTP_GROUPS = 64
};

/* A set of groups, in which bit n stands for group n. */
typedef uint64_t mtp_group_set;
#define MTP_EVERY_GROUP UINT64_MAX

extern _Atomic bool mtp_has_seen_second_node;

/* Whether threads have been seen on more than one NUMA node. */
static inline bool mtp_has_nodes(void)
{
    return unlikely(load_relaxed(&mtp_has_seen_second_node));
}

static inline bool mtp_group_is_in(mtp_group_set set, size_t group)
{
    return set >> group & 1;
}

/* Counts the processors. Call it at load time, before the program can pin its threads. */
void mtp_topology_prepare(void);

/* Returns the group of the calling thread's processor; the thread may migrate at any time. The
 * first processor to be seen gets group 0. */
unsigned mtp_current_group(void);

/* Returns the groups on the same node as `group`, including `group`. */
mtp_group_set mtp_groups_beside(unsigned group);

/* Returns `group` if it is on the calling thread's node, and otherwise that node's first group. */
unsigned mtp_group_on_this_node(unsigned group);

/* Creates a group that has no processor, on the same node as `group`. Returns false if too few
 * group numbers are left. */
bool mtp_group_open_beside(unsigned group, unsigned *opened);

#endif
