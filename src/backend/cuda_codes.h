/* The result codes of CUDA, which HIP shares. */
#ifndef MTP_BACKEND_CUDA_CODES_H
#define MTP_BACKEND_CUDA_CODES_H

#include <mtpool/mtpool.h>

/* Notes why `call` failed, and returns what that means to a pool. `name` may be NULL. */
mtpool_status mtp_note_cuda_code(const char *call, unsigned code, const char *name);

/* For an event's errors. One that a capture has swallowed never finishes, so nobody may poll on. */
static inline mtpool_status mtp_never_pending(mtpool_status status)
{
    return status == MTPOOL_NOT_READY ? MTPOOL_DRIVER_ERROR : status;
}

#endif
