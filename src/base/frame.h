/* Telling whether a function is still running on the calling thread, when a callback may have left
 * it by longjmp() or an exception. */
#ifndef MTP_BASE_FRAME_H
#define MTP_BASE_FRAME_H

#include "base/compiler.h"

/* All zeroes is none. */
struct mtp_frame {
    uintptr_t address;
    uintptr_t return_address;
};

/* For a function that is not inlined. */
#define MTP_THIS_FRAME()                                                                           \
    ((struct mtp_frame){(uintptr_t)__builtin_frame_address(0),                                     \
                        (uintptr_t)__builtin_return_address(0)})

/* Loads the unwinder, which malloc itself must not do. */
void mtp_frames_prepare(void);

/* False if the frame is surely not among those of the caller's callers. */
bool mtp_frame_may_be_live(struct mtp_frame frame);

#endif
