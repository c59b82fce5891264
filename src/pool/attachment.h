/* An interface for the parts that are built on top of pools, such as regions and sleep. It lets
 * them tie an object's life to a pool's, and ask about pools and streams without including
 * pool.h. */
#ifndef MTP_POOL_ATTACHMENT_H
#define MTP_POOL_ATTACHMENT_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

/* An object that is destroyed with its pool. `end` destroys it, and must not call the pool. */
struct mtp_attachment {
    struct mtp_attachment *next;
    void (*end)(struct mtp_attachment *attachment);
};

/* These two take the pool's control lock. Only an attached object may be detached, and its `end` is
 * not called. */
void mtp_pool_attach(mtpool *pool, struct mtp_attachment *attachment);
void mtp_pool_detach(mtpool *pool, struct mtp_attachment *attachment);
/* Calls `end` for every attachment, newest first, while the pool is being destroyed. */
void mtp_pool_end_attachments(mtpool *pool);

/* Returns the name of the pool's place, such as "cuda:0". */
const char *mtp_pool_place(const mtpool *pool);
bool mtp_pool_has_cpu_access(const mtpool *pool);

mtpool *mtp_stream_pool(const mtpool_stream *stream);
bool mtp_stream_is_capturing(const mtpool_stream *stream);
/* Returns a number that is unique within the pool, even though stream objects are reused. It is 0
 * once the stream has been detached. */
uint64_t mtp_stream_serial(const mtpool_stream *stream);

#endif
