/* Tells whether a function is still running on the calling thread. A flag cannot tell that, because
 * a callback may have left the function by longjmp() or an exception. */
#ifndef MTP_BASE_FRAME_H
#define MTP_BASE_FRAME_H

#include "base/compiler.h"

/* Identifies one call of a function. A zeroed struct identifies no call. */
struct mtp_frame {
    uintptr_t address;
    uintptr_t return_address;
};

/* The frame of the current function, which must not be inlined. */
#define MTP_THIS_FRAME()                                                                           \
    ((struct mtp_frame){(uintptr_t)__builtin_frame_address(0),                                     \
                        (uintptr_t)__builtin_return_address(0)})

/* Loads the unwinder. This uses dlopen(), so it must not be called from inside malloc. */
void mtp_frames_prepare(void);

/* Returns false if `frame` is certainly no longer on the calling thread's stack. */
bool mtp_frame_may_be_live(struct mtp_frame frame);

#endif
