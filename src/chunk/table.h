/* A pool's chunk descriptors: making them, listing them, and recycling them once no reader can have
 * them (see readers.h). */
#ifndef MTP_CHUNK_TABLE_H
#define MTP_CHUNK_TABLE_H

#include "base/meta.h"
#include "chunk/chunk.h"
#include "chunk/readers.h"

struct mtp_table {
    struct mtp_meta *meta;
    bool is_of_graph_pool; /* so to the program, its chunks belong to the parent pool */
    struct mtp_append_list slots;
    struct mtp_stack spare_slots;
    struct mtp_mpsc_stack retired;
    _Atomic size_t retired_count;
};

struct mtp_table_cursor {
    struct mtp_link *slot;
};

/* A zeroed descriptor with a slot set aside for it, or NULL for lack of metadata. */
struct mtp_chunk *mtp_table_new_chunk(struct mtp_table *table);
void mtp_table_publish(struct mtp_chunk *chunk);
void mtp_table_withdraw(struct mtp_chunk *chunk);
/* For a descriptor that is not published, and not in the directory. */
void mtp_table_retire(struct mtp_table *table, struct mtp_chunk *chunk);

/* For a thread that has shut out all who publish or withdraw. NULL ends the walk. */
struct mtp_table_cursor mtp_table_begin(struct mtp_table *table);
struct mtp_chunk *mtp_table_next(struct mtp_table_cursor *cursor);

/* Recycles retired descriptors, waiting for a grace period if it must. */
void mtp_table_reclaim(struct mtp_table *table);
/* The same, only if many have piled up. For a reader that has just left. */
void mtp_table_reclaim_if_due(struct mtp_table *table);

/* Before the descriptors are unmapped. */
void mtp_table_close(struct mtp_table *table);

#endif
