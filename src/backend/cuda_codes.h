/* Translates CUDA's result codes, which HIP also uses. */
#ifndef MTP_BACKEND_CUDA_CODES_H
#define MTP_BACKEND_CUDA_CODES_H

#include <mtpool/mtpool.h>

/* Notes why `call` failed, and returns the status for `code`. `name` is the code's name, or
 * NULL. */
mtpool_status mtp_note_cuda_code(const char *call, unsigned code, const char *name);

/* Filters the error from querying an event. An error about a capture becomes MTPOOL_NOT_READY
 * elsewhere, but an event that is part of a capture never finishes, so the caller must not keep
 * polling it. */
static inline mtpool_status mtp_never_pending(mtpool_status status)
{
    return status == MTPOOL_NOT_READY ? MTPOOL_DRIVER_ERROR : status;
}

#endif
