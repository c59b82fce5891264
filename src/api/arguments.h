/* What public calls check first. Each failure becomes the thread's latest. */
#ifndef MTP_API_ARGUMENTS_H
#define MTP_API_ARGUMENTS_H

#include "api/process.h"
#include "pool/pool.h"

mtpool_status mtp_refuse_pool(const mtpool *pool, const char *call);
mtpool_status mtp_refuse_stream(const struct mtp_queue *queue, const char *call);

static inline mtpool_status mtp_check_pool(const mtpool *pool, const char *call)
{
    mtp_notice_fork();
    return likely(pool && !pool->is_lost_to_fork) ? MTPOOL_OK : mtp_refuse_pool(pool, call);
}

static inline mtpool_status mtp_check_stream(const struct mtp_queue *queue, const char *call)
{
    mtp_notice_fork();
    return likely(queue && load_relaxed(&queue->serial) && !mtp_pool_of(queue)->is_lost_to_fork)
               ? MTPOOL_OK
               : mtp_refuse_stream(queue, call);
}

/* Makes the noted cause the failure of a call on a pool. Passes MTPOOL_OK through. */
mtpool_status mtp_set_last_error(const mtpool *pool, const char *call, mtpool_status status);

/* Finds the live block that starts at `address`, or fails with MTPOOL_BAD_POINTER. */
mtpool_status mtp_find_live_block(mtpool *pool, const void *address, const char *call,
                                  struct mtp_block *block);

/* Structs that grow at the end. Reading fails, with the cause noted, if the caller's copy sets
 * something beyond ours. */
mtpool_status mtp_read_struct(void *ours, size_t our_size, const void *theirs, const char *type);
void mtp_write_struct(void *theirs, size_t their_size, const void *ours, size_t our_size);

#endif
