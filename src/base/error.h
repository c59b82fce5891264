/* The calling thread's latest failure.
 *
 * A public call that succeeds must leave that failure alone, even if a step failed on the way. So
 * lower parts only note a cause, and the public call that gives up turns it into the failure. */
#ifndef MTP_BASE_ERROR_H
#define MTP_BASE_ERROR_H

#include <mtpool/mtpool.h>

enum {
    MTP_CAUSE_SIZE = 384
};

/* Sets mtpool_last_status() and mtpool_last_error(), forgets the cause, and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_fail(mtpool_status status,
                                                                   const char *format, ...);

/* Notes why a step failed, such as "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY", and returns `status`. */
__attribute__((cold, format(printf, 2, 3))) mtpool_status mtp_note_cause(mtpool_status status,
                                                                         const char *format, ...);

/* The noted cause, or "" for none. */
const char *mtp_cause(void);
void mtp_forget_cause(void);

#endif
