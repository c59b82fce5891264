/* Chunk descriptors are read under RCU, by mtpool_query() and mtpool_owner().
 *
 * Allocating and freeing retire descriptors, but must not call liburcu: its registration may call
 * malloc, and its grace periods wait. So each reader also keeps a count, on a line of its own.
 * While all of those are 0, which is the usual case, a retired descriptor needs no grace period.
 * Otherwise it waits for one that a reader, a trim or a destroy runs. */
#ifndef MTP_CHUNK_READERS_H
#define MTP_CHUNK_READERS_H

#include <stdbool.h>

void mtp_read_lock(void);
void mtp_read_unlock(void);

/* Both are true if no reader can still have what was unlinked before the call. The second fails
 * where liburcu cannot be used. */
bool mtp_there_are_no_readers(void);
bool mtp_wait_for_grace_period(void);

/* Vanished threads may have left liburcu locked, so the child goes by the counts alone. */
void mtp_readers_after_fork(void);

/* The same as a grace period, by the counts. It is slow while readers are busy. */
void mtp_poll_until_no_readers(void);

#endif
