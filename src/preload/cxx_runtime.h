/* Throwing and catching from C, with whichever C++ runtime the program has brought. */
#ifndef MTP_PRELOAD_CXX_RUNTIME_H
#define MTP_PRELOAD_CXX_RUNTIME_H

#include <stddef.h>

/* Returns once a new_handler has. Without one it throws bad_alloc. `caller` is an address in the
 * code that called operator new. */
void mtp_run_new_handler_or_throw(const void *caller);

/* try { return allocate(size, alignment); } catch (...) { return NULL; } */
void *mtp_null_if_throws(void *(*allocate)(size_t, size_t), size_t size, size_t alignment);

#endif
