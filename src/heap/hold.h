/* Running operations on arenas, so that a stalled thread holds up nobody. */
#ifndef MTP_HEAP_HOLD_H
#define MTP_HEAP_HOLD_H

#include "arena/operations.h"

/* The arena that the calling thread tries first, in any heap. */
extern MTP_THREAD_LOCAL uint8_t mtp_home_arena;

/* Runs an operation until it has been committed, which may take more than one try. */
enum mtp_result mtp_hold_and_run(struct mtp_arena *arena, mtp_operation *operation,
                                 void *arguments);
/* The same with two arenas. The operation gets either. */
enum mtp_result mtp_hold_both_and_run(struct mtp_arena *a, struct mtp_arena *b,
                                      mtp_operation *operation, void *arguments);

/* For code that is outside the section, and changes nothing. Others wait until the end. */
void mtp_hold_irrevocably(struct mtp_arena *arena);
void mtp_end_irrevocable_hold(struct mtp_arena *arena);

/* In the child of a fork, for every arena of a heap before any is used. The next operation on each
 * undoes what a vanished thread left half done. */
void mtp_hold_forget(struct mtp_arena *arena);

#endif
