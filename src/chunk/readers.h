/* Protects the chunk descriptors that mtpool_query() and mtpool_owner() read, with RCU.
 *
 * Allocating and freeing retire descriptors, but must not call liburcu, because its registration
 * may call malloc and its grace periods block. Each reader therefore also increments a count, on a
 * cache line that it seldom shares. While all the counts are 0, which is the usual case, a retired
 * descriptor can be reused at once. Otherwise it waits for a grace period, which a reader, a trim
 * or a destroy runs later. */
#ifndef MTP_CHUNK_READERS_H
#define MTP_CHUNK_READERS_H

#include <stdbool.h>

void mtp_read_lock(void);
void mtp_read_unlock(void);

/* If either returns true, no reader can still have a descriptor that was unlinked before the call.
 * The first never waits. The second waits, and returns false only if liburcu cannot be used. */
bool mtp_there_are_no_readers(void);
bool mtp_wait_for_grace_period(void);

/* Called in the child of a fork. The parent's other threads may have left liburcu locked, so the
 * child uses only the counts. */
void mtp_readers_after_fork(void);

/* Has the effect of a grace period without liburcu, by waiting for each count to be 0. It is slow
 * while readers are busy. */
void mtp_poll_until_no_readers(void);

#endif
