/* What the library's own clients need to know about pools and streams. */
#ifndef MTP_POOL_ATTACHMENT_H
#define MTP_POOL_ATTACHMENT_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

/* Something that ends with its pool. `end` must not call the pool. */
struct mtp_attachment {
    struct mtp_attachment *next;
    void (*end)(struct mtp_attachment *attachment);
};

void mtp_pool_attach(mtpool *pool, struct mtp_attachment *attachment);
void mtp_pool_detach(mtpool *pool, struct mtp_attachment *attachment);
void mtp_pool_end_attachments(mtpool *pool);

const char *mtp_pool_place(const mtpool *pool);
bool mtp_pool_has_cpu_access(const mtpool *pool);

mtpool *mtp_stream_pool(const mtpool_stream *stream);
bool mtp_stream_is_capturing(const mtpool_stream *stream);
/* Never repeats within a pool, though stream objects do; 0 once detached. */
uint64_t mtp_stream_serial(const mtpool_stream *stream);

#endif
