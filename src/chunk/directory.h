/* The chunk map of the process: from an address to the chunks around it, whatever their pool.
 *
 * Chunks have any size, and those of different pools may overlap. So this is a hash table of
 * *cells*, which come in sizes that go up by four. A chunk is entered in the one or two cells that
 * it touches, of the smallest size that is not below its own. A lookup tries each size that is in
 * use.
 *
 * A lookup takes no lock, and may meet a chunk that is being removed. Buckets are never freed
 * (base/slots.h), and a descriptor is not recycled while a reader may have it (readers.h). */
#ifndef MTP_CHUNK_DIRECTORY_H
#define MTP_CHUNK_DIRECTORY_H

#include "chunk/chunk.h"

/* False for lack of metadata. */
bool mtp_directory_add(struct mtp_chunk *chunk);
void mtp_directory_remove(struct mtp_chunk *chunk);

/* For a reader: the table of some chunk around the address, or NULL. */
struct mtp_table *mtp_directory_find(uintptr_t address, bool *has_several);

#endif
