/* Which arena a thread tries first. Arenas only spread contention, and keep NUMA nodes apart. Every
 * thread of a node starts in the same one, so uncontended use is true best fit. */
#ifndef MTP_ARENA_HOME_H
#define MTP_ARENA_HOME_H

#include "arena/arena.h"
#include "arena/fit.h"
#include "base/topology.h"

/* Each group of processors has a home in each heap, which at first is the arena of its number. */
extern MTP_THREAD_LOCAL uint8_t mtp_chosen_group;

static inline bool mtp_keeps_to_nodes(const struct mtp_arena_settings *settings)
{
    return mtp_has_nodes() && settings->is_on_nodes;
}

static inline unsigned mtp_home_group(const struct mtp_arena_settings *settings)
{
    return mtp_keeps_to_nodes(settings) ? mtp_group_on_this_node(mtp_chosen_group)
                                        : mtp_chosen_group;
}

/* The groups that a thread of this one may borrow from. */
static inline mtp_group_set mtp_groups_within(const struct mtp_arena_settings *settings,
                                              unsigned group, enum mtp_effort effort)
{
    return mtp_keeps_to_nodes(settings) && effort < MTP_ON_ANY_NODE ? mtp_groups_beside(group)
                                                                    : MTP_EVERY_GROUP;
}

/* For a thread that has found an arena held, after so many commits there. */
void mtp_home_note_collision(const struct mtp_arena *arena, uint64_t version);

#endif
