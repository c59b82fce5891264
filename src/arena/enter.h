/* The way into the section, and the undoing of whatever was cut short there before. */
#ifndef MTP_ARENA_ENTER_H
#define MTP_ARENA_ENTER_H

#include "arena/operations.h"

enum {
    MTP_HOLD_COMMITS_SHIFT = 24 /* the rest of the word is heap/hold.c's */
};

struct mtp_hold {
    struct mtp_arena *arena;
    uint64_t word; /* while it is ours */
};

/* Makes the kernel abort the thread if it is preempted or signalled in the section. */
struct mtp_arming {
    volatile uint64_t *place;
    uint64_t value;
};

MTP_REVOCABLE enum mtp_result mtp_arena_enter(struct mtp_hold hold, struct mtp_arming arming,
                                              mtp_operation *operation, void *arguments);

/* An operation on two arenas, all of whose changes go to the log of the first. */
struct mtp_joint {
    struct mtp_hold second;
    mtp_operation *operation;
    void *arguments;
};

MTP_REVOCABLE mtp_operation mtp_arena_join;
MTP_REVOCABLE mtp_operation mtp_arena_do_nothing;

/* Whether the build has verified the section: see check.sh. */
extern const bool mtp_section_is_closed;

#endif
