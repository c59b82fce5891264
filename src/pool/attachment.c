#include "pool/attachment.h"

#include "pool/pool.h"

void mtp_pool_attach(mtpool *pool, struct mtp_attachment *attachment)
{
    pthread_mutex_lock(&pool->control);
    attachment->next = pool->attachments;
    pool->attachments = attachment;
    pthread_mutex_unlock(&pool->control);
}

void mtp_pool_detach(mtpool *pool, struct mtp_attachment *attachment)
{
    pthread_mutex_lock(&pool->control);
    struct mtp_attachment **link = &pool->attachments;
    while (*link != attachment)
        link = &(*link)->next;
    *link = attachment->next;
    pthread_mutex_unlock(&pool->control);
}

void mtp_pool_end_attachments(mtpool *pool)
{
    for (struct mtp_attachment *attachment; (attachment = pool->attachments);) {
        pool->attachments = attachment->next;
        attachment->end(attachment);
    }
}

const char *mtp_pool_place(const mtpool *pool)
{
    return pool->place;
}

bool mtp_pool_has_cpu_access(const mtpool *pool)
{
    return pool->store.backend.flags & MTPOOL_BACKEND_CPU_ACCESS;
}

mtpool *mtp_stream_pool(const mtpool_stream *stream)
{
    return mtp_pool_of(mtp_queue_of(stream));
}

bool mtp_stream_is_capturing(const mtpool_stream *stream)
{
    return load_relaxed(&mtp_queue_of(stream)->capture) != NULL;
}

uint64_t mtp_stream_serial(const mtpool_stream *stream)
{
    return load_relaxed(&mtp_queue_of(stream)->serial);
}
