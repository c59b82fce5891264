/* Throws and catches C++ exceptions from C, using whichever C++ runtime the program has loaded. */
#ifndef MTP_PRELOAD_CXX_RUNTIME_H
#define MTP_PRELOAD_CXX_RUNTIME_H

#include <stddef.h>

/* Calls the program's new_handler and returns, or throws std::bad_alloc if there is no handler.
 * `caller` is an address in the code that called operator new. */
void mtp_run_new_handler_or_throw(const void *caller);

/* The equivalent of: try { return allocate(size, alignment); } catch (...) { return NULL; } */
void *mtp_null_if_throws(void *(*allocate)(size_t, size_t), size_t size, size_t alignment);

#endif
