/* Working on host memory by pages, so that those which the program never touched stay untouched.
 * The caller holds the addresses: in a live block, or in free ones that nobody else can take. */
#ifndef MTP_SUPPLY_PAGES_H
#define MTP_SUPPLY_PAGES_H

#include "pool/pool.h"

/* Gives up the whole pages in a range, which stays committed. False if it has none, or the kernel
 * refuses; either way their contents are lost. */
bool mtp_pages_discard(struct mtp_chunk *chunk, struct mtp_range range);

/* As memset() to 0, for a part of the live block at `block`. */
void mtp_pages_zero(mtpool *pool, void *block, struct mtp_range range);

/* For a direct chunk that continues a block of `old_size` bytes: gives it huge pages if that block
 * was full and it is not much larger, since the program is then likely to fill it too. */
void mtp_pages_advise_for_growth(mtpool *pool, struct mtp_chunk *chunk, const void *contents,
                                 size_t old_size);

/* As memcpy() from a live block to a new one, but the first loses its contents. */
void mtp_pages_move(mtpool *pool, void *to, void *from, size_t size);

#endif
