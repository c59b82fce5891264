/* Groups of processors, and their NUMA nodes.
 *
 * Whatever threads would fight over is kept once for each group. A group is one processor, or a few
 * neighbours on a machine with more than there are groups, and it never spans nodes.
 *
 * A guest may not read /sys, and a service manager may kill it for calling mbind(). So a processor
 * joins a group when a thread is first seen on it, and pages come from the right node only because
 * the kernel takes them from that of the thread which first touches them. */
#ifndef MTP_BASE_TOPOLOGY_H
#define MTP_BASE_TOPOLOGY_H

#include "base/atomic.h"

enum {
    MTP_GROUPS = 64
};

/* A bit for each. */
typedef uint64_t mtp_group_set;
#define MTP_EVERY_GROUP UINT64_MAX

extern _Atomic bool mtp_has_seen_second_node;

static inline bool mtp_has_nodes(void)
{
    return unlikely(load_relaxed(&mtp_has_seen_second_node));
}

static inline bool mtp_group_is_in(mtp_group_set set, size_t group)
{
    return set >> group & 1;
}

/* Counts the processors, before the program can pin its threads. */
void mtp_topology_prepare(void);

/* Of the calling thread, a moment ago. The first processor to be seen gets group 0. */
unsigned mtp_current_group(void);

/* Those on the same node, itself included. */
mtp_group_set mtp_groups_beside(unsigned group);

/* `group` if it is on the calling thread's node, or else the first one that is. */
unsigned mtp_group_on_this_node(unsigned group);

/* Opens a group on the same node that has no processor. False if too few numbers are left. */
bool mtp_group_open_beside(unsigned group, unsigned *opened);

#endif
