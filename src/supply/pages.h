/* Zeroing, copying and discarding host memory page by page, so that pages which the program never
 * touched do not become resident. The caller must own the addresses, either as a live block or as
 * free memory that no other thread can take. */
#ifndef MTP_SUPPLY_PAGES_H
#define MTP_SUPPLY_PAGES_H

#include "pool/pool.h"

/* Gives the whole pages in a range to the kernel. The range stays committed, and reads as zeroes on
 * success. Returns false if there is no whole page, the chunk is plain, or the kernel refuses. The
 * contents may be lost even then. */
bool mtp_pages_discard(struct mtp_chunk *chunk, struct mtp_range range);

/* Zeroes `range`, which is a part of the live block at `block`. */
void mtp_pages_zero(mtpool *pool, void *block, struct mtp_range range);

/* Called for a direct chunk into which realloc() grows a block of `old_size` bytes. The chunk gets
 * huge pages if the old contents are dense and the chunk is not much larger, since the program is
 * then likely to fill it too. */
void mtp_pages_advise_for_growth(mtpool *pool, struct mtp_chunk *chunk, const void *contents,
                                 size_t old_size);

/* Copies a live block to a new one like memcpy(), except that the source loses its contents. */
void mtp_pages_move(mtpool *pool, void *to, void *from, size_t size);

#endif
