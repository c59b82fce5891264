/* The argument checks that public calls share. `call` is the name of the public function, for the
 * message. Unless a comment says otherwise, a failure sets the thread's last error. */
#ifndef MTP_API_ARGUMENTS_H
#define MTP_API_ARGUMENTS_H

#include "api/process.h"
#include "pool/pool.h"

/* These report why a pool or stream failed the checks below, and return the status. */
mtpool_status mtp_refuse_pool(const mtpool *pool, const char *call);
mtpool_status mtp_refuse_stream(const struct mtp_queue *queue, const char *call);

/* Recovers from a fork if necessary, and checks that the pool is usable in this process. */
static inline mtpool_status mtp_check_pool(const mtpool *pool, const char *call)
{
    mtp_notice_fork();
    return likely(pool && !pool->is_lost_to_fork) ? MTPOOL_OK : mtp_refuse_pool(pool, call);
}

/* The same check for a stream, which must also still be attached. */
static inline mtpool_status mtp_check_stream(const struct mtp_queue *queue, const char *call)
{
    mtp_notice_fork();
    return likely(queue && load_relaxed(&queue->serial) && !mtp_pool_of(queue)->is_lost_to_fork)
               ? MTPOOL_OK
               : mtp_refuse_stream(queue, call);
}

/* If `status` is a failure, sets the thread's last error from the noted cause, prefixed with the
 * call and the pool's name. Returns `status`. */
mtpool_status mtp_set_last_error(const mtpool *pool, const char *call, mtpool_status status);

/* Fails a call on a pool whose address lies in a chunk of one of its private pools. */
mtpool_status mtp_refuse_lent_block(const mtpool *pool, const void *address, const char *call);

/* Finds the live block that starts at `address`, or fails with MTPOOL_BAD_POINTER. */
mtpool_status mtp_find_live_block(mtpool *pool, const void *address, const char *call,
                                  struct mtp_block *block);

/* Copies a caller's struct that starts with struct_size, and may come from older or newer headers.
 * Fails if the struct sets a member that this version does not know. A failure only notes its
 * cause. */
mtpool_status mtp_read_struct(void *ours, size_t our_size, const void *theirs, const char *type);
/* Copies as much of our struct as fits in the caller's, and zeroes the rest of the caller's. */
void mtp_write_struct(void *theirs, size_t their_size, const void *ours, size_t our_size);

#endif
