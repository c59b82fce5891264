/* Running operations on arenas, so that a stalled thread holds up nobody. */
#ifndef MTP_HEAP_HOLD_H
#define MTP_HEAP_HOLD_H

#include "arena/operations.h"

/* An arena has the number of a group of processors. */
extern MTP_THREAD_LOCAL uint8_t mtp_home_arena;

static inline bool mtp_keeps_to_nodes(const struct mtp_arena_settings *settings)
{
    return mtp_has_nodes() && settings->is_on_nodes;
}

/* The arena that the calling thread tries first. */
static inline unsigned mtp_home_number(const struct mtp_arena_settings *settings)
{
    return mtp_keeps_to_nodes(settings) ? mtp_group_on_this_node(mtp_home_arena) : mtp_home_arena;
}

/* The groups that a thread of this one may borrow from. */
static inline mtp_group_set mtp_groups_within(const struct mtp_arena_settings *settings,
                                              unsigned group, enum mtp_effort effort)
{
    return mtp_keeps_to_nodes(settings) && effort < MTP_ON_ANY_NODE ? mtp_groups_beside(group)
                                                                    : MTP_EVERY_GROUP;
}

/* Runs an operation until it has been committed, which may take more than one try. */
enum mtp_result mtp_hold_and_run(struct mtp_arena *arena, mtp_operation *operation,
                                 void *arguments);
/* The same with two arenas. The operation gets either. */
enum mtp_result mtp_hold_both_and_run(struct mtp_arena *a, struct mtp_arena *b,
                                      mtp_operation *operation, void *arguments);

/* Without a hold: true only if, at some moment during the call, no hole there had this size. */
bool mtp_surely_lacks_hole(struct mtp_arena *arena, size_t size);

/* For code that is outside the section, and changes nothing. Others wait until the end. */
void mtp_hold_irrevocably(struct mtp_arena *arena);
void mtp_end_irrevocable_hold(struct mtp_arena *arena);

/* In the child of a fork, for every arena of a heap before any is used. The next operation on each
 * undoes what a vanished thread left half done. */
void mtp_hold_forget(struct mtp_arena *arena);

#endif
