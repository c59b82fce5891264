/* Every variable here is either set once or only grows, so no thread waits for another. At worst, a
 * fork in the middle of an update leaves a group that has no processor. */
#include "base/topology.h"

#include "base/assert.h"
#include "base/os.h"

enum {
    MOST_PROCESSORS = 2048,
    MOST_NODES = 64,
    /* Groups are sized so that all processors fit in GROUPS_TO_FILL of them. The last
     * RESERVED_GROUPS go only to nodes that have no group yet. */
    GROUPS_TO_FILL = MTP_GROUPS * 3 / 4,
    RESERVED_GROUPS = MTP_GROUPS / 8
};

_Atomic bool mtp_has_seen_second_node MTP_OWN_LINE;

static _Atomic uint8_t group_plus_one[MOST_PROCESSORS] MTP_OWN_LINE;
static _Atomic uint8_t node_of_group[MTP_GROUPS];
static _Atomic mtp_group_set groups_of_node[MOST_NODES];
static _Atomic unsigned groups_opened;

static unsigned processors_per_group(void)
{
    static _Atomic unsigned width;
    if (!load_relaxed(&width))
        store_relaxed(&width,
                      (unsigned)(mtp_os_processor_count() + GROUPS_TO_FILL - 1) / GROUPS_TO_FILL);
    return load_relaxed(&width);
}

void mtp_topology_prepare(void)
{
    processors_per_group();
}

static bool find_neighbours_group(unsigned processor, mtp_group_set of_node, unsigned *group)
{
    unsigned width = processors_per_group();
    for (unsigned offset = 0; offset < width; offset++) {
        unsigned neighbour = processor - processor % width + offset;
        *group = load_acquire(&group_plus_one[neighbour % MOST_PROCESSORS]) - 1U;
        if (*group < MTP_GROUPS && mtp_group_is_in(of_node, *group))
            return true;
    }
    return false;
}

static bool open_group(unsigned node, unsigned most, unsigned *group)
{
    *group = load_relaxed(&groups_opened);
    do {
        if (*group >= most)
            return false;
    } while (!compare_swap(&groups_opened, group, *group + 1));
    store_relaxed(&node_of_group[*group], (uint8_t)node);
    atomic_fetch_or(&groups_of_node[node], UINT64_C(1) << *group);
    for (unsigned other = 0; other < MOST_NODES; other++)
        if (other != node && atomic_load(&groups_of_node[other]))
            atomic_store(&mtp_has_seen_second_node, true);
    return true;
}

static unsigned pick_group(mtp_group_set groups, unsigned processor)
{
    MTP_ASSERT(groups);
    for (unsigned skip = processor % (unsigned)__builtin_popcountll(groups); skip; skip--)
        groups &= groups - 1;
    return lowest_bit(groups);
}

/* Assigns the current processor to a neighbour's group, or else to a new group, or else to an
 * existing group, on its own node if possible. */
static MTP_NOINLINE unsigned join_a_group(void)
{
    struct mtp_whereabouts here = mtp_os_whereabouts();
    unsigned node = here.node % MOST_NODES;
    mtp_group_set of_node = atomic_load(&groups_of_node[node]);
    unsigned group;
    if (!find_neighbours_group(here.processor, of_node, &group) &&
        !open_group(node, MTP_GROUPS - (of_node ? RESERVED_GROUPS : 0), &group))
        group = pick_group(of_node ? of_node : MTP_EVERY_GROUP, here.processor);
    /* Pairs with the load in mtp_current_group(), whose caller may ask for the group's node. */
    store_release(&group_plus_one[here.processor % MOST_PROCESSORS], (uint8_t)(group + 1));
    return group;
}

unsigned mtp_current_group(void)
{
    unsigned known = load_acquire(&group_plus_one[mtp_os_current_cpu() % MOST_PROCESSORS]);
    return likely(known) ? known - 1 : join_a_group();
}

mtp_group_set mtp_groups_beside(unsigned group)
{
    MTP_ASSERT(group < MTP_GROUPS);
    return load_relaxed(&groups_of_node[load_relaxed(&node_of_group[group])]) | UINT64_C(1)
                                                                                    << group;
}

unsigned mtp_group_on_this_node(unsigned group)
{
    mtp_group_set near = mtp_groups_beside(mtp_current_group());
    return mtp_group_is_in(near, group) ? group : lowest_bit(near);
}

bool mtp_group_open_beside(unsigned group, unsigned *opened)
{
    mtp_current_group(); /* makes sure that group 0 goes to a processor */
    return open_group(load_relaxed(&node_of_group[group]), MTP_GROUPS - RESERVED_GROUPS, opened);
}
