/* The table of a pool's chunks, which inspectors read under RCU while chunks come and go.
 *
 * Allocating and freeing must not call liburcu, whose registration may call malloc and whose grace
 * periods wait. So a retired descriptor is recycled at once when no inspector is active, which is
 * the usual case; otherwise it waits for the last inspector to leave, or for a grace period run by
 * an inspector, a trim or the background thread. */
#ifndef MTP_CHUNK_TABLE_H
#define MTP_CHUNK_TABLE_H

#include "base/meta.h"
#include "chunk/chunk.h"

struct mtp_table {
    struct mtp_meta *meta;
    struct mtp_roster pages; /* of slots */
    struct mtp_inbox retired;
    _Atomic size_t retired_count;
    _Atomic unsigned inspectors MTP_OWN_LINE;
};

struct mtp_table_cursor {
    struct mtp_link *page;
    size_t slot;
};

/* A zeroed descriptor with a slot set aside for it, or NULL for lack of metadata. */
struct mtp_chunk *mtp_table_new_chunk(struct mtp_table *table);
void mtp_table_publish(struct mtp_chunk *chunk);
/* Hides a chunk from readers that have yet to find it. */
void mtp_table_withdraw(struct mtp_chunk *chunk);
/* For any descriptor from mtp_table_new_chunk(), published or not. */
void mtp_table_retire(struct mtp_table *table, struct mtp_chunk *chunk);

/* Between these, a descriptor that was published when the reader found it stays readable. */
void mtp_table_read_lock(struct mtp_table *table);
void mtp_table_read_unlock(struct mtp_table *table);

/* For readers, and for a thread that has shut out all others. NULL ends the walk. */
struct mtp_table_cursor mtp_table_begin(struct mtp_table *table);
struct mtp_chunk *mtp_table_next(struct mtp_table_cursor *cursor);

/* Recycles retired descriptors, waiting for a grace period if it must. */
void mtp_table_reclaim(struct mtp_table *table);

/* Vanished threads may have left liburcu locked, so the child counts inspectors and no more. */
void mtp_table_after_fork(struct mtp_table *table);

#endif
