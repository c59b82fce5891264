/* A thread's home is the arena that it tries first. A heap has several arenas only to spread
 * contention and to keep NUMA nodes apart. All threads of a node start with the same home, so a
 * program without contention gets a true best fit. */
#ifndef MTP_ARENA_HOME_H
#define MTP_ARENA_HOME_H

#include "arena/arena.h"
#include "arena/fit.h"
#include "base/topology.h"

/* The group of processors whose home the calling thread uses. It is 0 until the thread meets
 * contention. Each group has a home in each heap, at first the arena with the group's number. */
extern MTP_THREAD_LOCAL uint8_t mtp_chosen_group;

/* Whether the heap keeps the memory of different NUMA nodes apart. */
static inline bool mtp_keeps_to_nodes(const struct mtp_arena_settings *settings)
{
    return mtp_has_nodes() && settings->is_on_nodes;
}

/* Returns the group whose home the calling thread uses now, allowing for the node that it is on. */
static inline unsigned mtp_home_group(const struct mtp_arena_settings *settings)
{
    return mtp_keeps_to_nodes(settings) ? mtp_group_on_this_node(mtp_chosen_group)
                                        : mtp_chosen_group;
}

/* Returns the groups whose arenas a thread of `group` may borrow from at this effort. */
static inline mtp_group_set mtp_groups_within(const struct mtp_arena_settings *settings,
                                              unsigned group, enum mtp_effort effort)
{
    return mtp_keeps_to_nodes(settings) && effort < MTP_ON_ANY_NODE ? mtp_groups_beside(group)
                                                                    : MTP_EVERY_GROUP;
}

/* Records that the calling thread found an arena held. `version` is from the arena's word. */
void mtp_home_note_collision(const struct mtp_arena *arena, uint64_t version);

#endif
