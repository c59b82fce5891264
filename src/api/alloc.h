/* Allocating on behalf of another pool, whose wishes may have flags that are not public. */
#ifndef MTP_API_ALLOC_H
#define MTP_API_ALLOC_H

#include <mtpool/mtpool.h>

/* As mtpool_alloc_with(), with no stream, for wishes that need no checking. */
void *mtp_alloc_as_wished(mtpool *pool, size_t size, const mtpool_request *wishes);

#endif
