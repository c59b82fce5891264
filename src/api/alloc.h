/* Allocation calls for use inside the library, which accept flags that are not public. */
#ifndef MTP_API_ALLOC_H
#define MTP_API_ALLOC_H

#include <mtpool/mtpool.h>

/* Like mtpool_alloc_with() without a stream, but the caller vouches for the pool and `options`. */
void *mtp_alloc_with_options(mtpool *pool, size_t size, const mtpool_request *options);

/* Like mtpool_alloc(), or mtpool_alloc_async() if `stream` is given, for a caller that has a
 * fallback. A failure neither changes the thread's last error nor runs the pressure callback. */
void *mtp_try_alloc(mtpool *pool, mtpool_stream *stream, size_t size);

#endif
