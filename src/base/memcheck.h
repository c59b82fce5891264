/* Tells Valgrind and AddressSanitizer which bytes of host memory the program may touch. The calls
 * for blocks also serve CUDA pools, whose chunks are declared through base/nvtx.h. None of this is
 * compiled without --enable-memcheck. */
#ifndef MTP_BASE_MEMCHECK_H
#define MTP_BASE_MEMCHECK_H

#include "base/compiler.h"

enum {
    /* Bytes added after every block under such a tool, so that an overrun does not land in the next
     * block. */
    MTP_RED_ZONE = 16
};

/* Makes `call` if `condition` holds. Every call below must be wrapped in this, because the
 * functions exist only with --enable-memcheck. */
#ifdef MTP_MEMCHECK
#define MTP_IF_MEMCHECK(condition, call) ((condition) ? (void)(call) : (void)0)
#else
#define MTP_IF_MEMCHECK(condition, call) ((void)sizeof((condition) ? (call, 0) : 0))
#endif

/* Declares a pool, which `owner` identifies. Returns false unless the process runs under one of the
 * tools. */
bool mtp_memcheck_begin(const void *owner);
void mtp_memcheck_end(const void *owner);

/* Declares host memory that has just come from the back end, and so is not yet accessible, or that
 * is about to go back to it. */
void mtp_memcheck_take_range(uintptr_t start, size_t size);
void mtp_memcheck_leave_range(uintptr_t start, size_t size);

void mtp_memcheck_alloc(const void *owner, uintptr_t block, size_t size);
/* `room` is the size of the whole block, including its rounding and red zone. */
void mtp_memcheck_resize(const void *owner, uintptr_t block, size_t size, size_t room);
void mtp_memcheck_free(const void *owner, uintptr_t block, size_t room);

#endif
