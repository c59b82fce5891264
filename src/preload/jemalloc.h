/* jemalloc's non-standard interface. A program that was built for jemalloc mixes these calls with
 * malloc() and free(), so all of them must use the same heap. */
#ifndef MTP_PRELOAD_JEMALLOC_H
#define MTP_PRELOAD_JEMALLOC_H

#include "preload/heap.h"

MTP_EXPORT void *mallocx(size_t size, int flags);
MTP_EXPORT void *rallocx(void *block, size_t size, int flags);
MTP_EXPORT size_t xallocx(void *block, size_t size, size_t extra, int flags);
MTP_EXPORT size_t sallocx(const void *block, int flags);
MTP_EXPORT void dallocx(void *block, int flags);
MTP_EXPORT void sdallocx(void *block, size_t size, int flags);
MTP_EXPORT size_t nallocx(size_t size, int flags);

MTP_EXPORT int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
MTP_EXPORT int mallctlnametomib(const char *name, size_t *mib, size_t *mib_length);
MTP_EXPORT int mallctlbymib(const size_t *mib, size_t mib_length, void *old, size_t *old_size,
                            void *new, size_t new_size);
MTP_EXPORT void malloc_stats_print(void (*write)(void *context, const char *text), void *context,
                                   const char *options);

#endif
