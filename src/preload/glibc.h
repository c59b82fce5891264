/* glibc's extensions to <malloc.h>. The drop-in malloc provides them under every libc, because a
 * program may declare them itself or look them up. This header declares those that libc does not.
 */
#ifndef MTP_PRELOAD_GLIBC_H
#define MTP_PRELOAD_GLIBC_H

#include "base/compiler.h"

#include <malloc.h>
#include <stdio.h>

/* A library that is built under an older glibc may run under a newer one, which has mallinfo2(). */
#if !MTP_HAS_GLIBC(2, 33)
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
struct mallinfo2 mallinfo2(void);
#endif

#ifndef __GLIBC__
#define M_TRIM_THRESHOLD (-1)
#define M_MMAP_MAX (-4)
#define M_ARENA_MAX (-8)

struct mallinfo {
    int arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
struct mallinfo mallinfo(void);
int mallopt(int parameter, int value);
int malloc_trim(size_t keep);
int malloc_info(int options, FILE *file);
void malloc_stats(void);
void *pvalloc(size_t size);
#endif

#endif
