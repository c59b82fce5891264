/* The process-wide directory of chunks, which finds the chunks of any pool that contain an address.
 *
 * Chunks have any size, and the chunks of different pools may overlap. The directory is therefore a
 * hash table of *cells*, which are aligned ranges of addresses whose sizes are powers of four. A
 * chunk uses the smallest size of cell that is at least its own size, and is entered in the one or
 * two such cells that it touches. A lookup tries each size that is in use.
 *
 * A lookup takes no lock, and may find a chunk that is being removed. That is safe because buckets
 * are never freed (base/slots.h), and a descriptor is not reused while a reader may have it
 * (readers.h). */
#ifndef MTP_CHUNK_DIRECTORY_H
#define MTP_CHUNK_DIRECTORY_H

#include "chunk/chunk.h"

/* Returns false for lack of metadata. */
bool mtp_directory_add(struct mtp_chunk *chunk);
void mtp_directory_remove(struct mtp_chunk *chunk);

/* Returns the table of a pool with a chunk that contains `address`, or NULL, and sets
 * `*has_several` if more than one pool has such a chunk. Graph pools are ignored. The caller must
 * hold mtp_read_lock(). */
struct mtp_table *mtp_directory_find(uintptr_t address, bool *has_several);

#endif
