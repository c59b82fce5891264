#include "arena/enter.h"

/* A log that bears the present count of commits is that of an operation which never committed. Any
 * step here may itself be cut short, and is then repeated. */
MTP_ALWAYS_INLINE bool recover(struct mtp_hold hold)
{
    if (unlikely(load_relaxed(&hold.arena->hold) != hold.word))
        return false;
    struct mtp_log *log = &hold.arena->own_log;
    uint64_t commits = hold.word >> MTP_HOLD_COMMITS_SHIFT;
    if (unlikely(log->commits == commits)) {
        for (volatile struct mtp_log_entry *entry = log->end; entry-- > log->entries;
             mtp_log_set_end(log, entry))
            *entry->place = entry->old;
    }
    mtp_log_set_end(log, log->entries);
    log->commits = commits;
    hold.arena->log = log;
    return true;
}

/* The word is read after the arming. So a thief that changed it later also aborts us. */
MTP_REVOCABLE enum mtp_result mtp_arena_enter(struct mtp_hold hold, struct mtp_arming arming,
                                              mtp_operation *operation, void *arguments)
{
    *arming.place = arming.value;
    compiler_barrier(); /* pairs with the membarrier in mtp_restart_others() */
    return recover(hold) ? operation(hold.arena, arguments) : MTP_ROBBED;
}

MTP_REVOCABLE enum mtp_result mtp_arena_join(struct mtp_arena *arena, void *arguments)
{
    const struct mtp_joint *joint = arguments;
    if (!recover(joint->second))
        return MTP_SECOND_IS_LOST;
    joint->second.arena->log = arena->log;
    return joint->operation(arena, joint->arguments);
}

MTP_REVOCABLE enum mtp_result mtp_arena_do_nothing(struct mtp_arena *arena, void *arguments)
{
    (void)arena, (void)arguments;
    return MTP_DONE;
}
