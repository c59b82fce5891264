/* Allocating on behalf of another pool, whose options may have flags that are not public. */
#ifndef MTP_API_ALLOC_H
#define MTP_API_ALLOC_H

#include <mtpool/mtpool.h>

/* As mtpool_alloc_with(), with no stream, for options that need no checking. */
void *mtp_alloc_with_options(mtpool *pool, size_t size, const mtpool_request *options);

/* As mtpool_alloc() or, with a stream, mtpool_alloc_async(), for a caller that has another way to
 * go. A failure leaves no trace, and the pressure callback is not called. */
void *mtp_try_alloc(mtpool *pool, mtpool_stream *stream, size_t size);

#endif
