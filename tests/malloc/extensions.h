/* The functions that the drop-in malloc has and libc may lack. The references are weak, so that the
 * same code links without the library, to be preloaded, and statically, where dlsym() fails. */
#ifndef TESTS_MALLOC_EXTENSIONS_H
#define TESTS_MALLOC_EXTENSIONS_H

#include "preload/glibc.h"

#include <mtpool/mtpool.h>

void free_sized(void *block, size_t size);
void free_aligned_sized(void *block, size_t alignment, size_t size);
void *mallocx(size_t size, int flags);
size_t nallocx(size_t size, int flags);
int mallctl(const char *name, void *old, size_t *old_size, void *value, size_t value_size);

#pragma weak free_aligned_sized
#pragma weak free_sized
#pragma weak mallctl
#pragma weak mallinfo2
#pragma weak malloc_info
#pragma weak malloc_stats
#pragma weak malloc_trim
#pragma weak mallocx
#pragma weak mallopt
#pragma weak mtpool_configure
#pragma weak mtpool_get
#pragma weak mtpool_get_stats
#pragma weak mtpool_on_pressure
#pragma weak nallocx
#pragma weak pvalloc

#endif
