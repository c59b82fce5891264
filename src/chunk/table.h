/* A pool's table of chunk descriptors. It allocates them, lists the published ones, and recycles
 * each once no reader can still have it (see readers.h). */
#ifndef MTP_CHUNK_TABLE_H
#define MTP_CHUNK_TABLE_H

#include "base/meta.h"
#include "chunk/chunk.h"
#include "chunk/readers.h"

struct mtp_table {
    struct mtp_meta *meta;
    /* The program sees the chunks of a graph pool as belonging to the parent pool. */
    bool is_of_graph_pool;
    struct mtp_append_list slots;
    struct mtp_stack spare_slots;
    struct mtp_mpsc_stack retired;
    _Atomic size_t retired_count;
};

struct mtp_table_cursor {
    struct mtp_link *slot;
};

/* Returns a zeroed descriptor, with a slot reserved so that publishing cannot fail, or NULL for
 * lack of metadata. */
struct mtp_chunk *mtp_table_new_chunk(struct mtp_table *table);
void mtp_table_publish(struct mtp_chunk *chunk);
void mtp_table_withdraw(struct mtp_chunk *chunk);
/* Frees a descriptor as soon as that is safe. It must be neither published nor in the directory. */
void mtp_table_retire(struct mtp_table *table, struct mtp_chunk *chunk);

/* Walks the published chunks; mtp_table_next() returns NULL at the end. No other thread may publish
 * or withdraw a chunk meanwhile. */
struct mtp_table_cursor mtp_table_begin(struct mtp_table *table);
struct mtp_chunk *mtp_table_next(struct mtp_table_cursor *cursor);

/* Recycles the retired descriptors, waiting for a grace period if necessary. */
void mtp_table_reclaim(struct mtp_table *table);
/* The same, but only if many have accumulated. Readers call this after mtp_read_unlock(). */
void mtp_table_reclaim_if_due(struct mtp_table *table);

/* Removes the remaining chunks from the directory and waits for readers. Call it before the pool's
 * metadata is unmapped. */
void mtp_table_close(struct mtp_table *table);

#endif
