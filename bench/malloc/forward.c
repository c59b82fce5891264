/* Makes a drop-in malloc of a mimalloc that exports only mi_*. Built with -fno-plt, each function
 * is one jump. */
#include <malloc.h>
#include <stdlib.h>

#define FORWARD(type, name, parameters, arguments)                                                 \
    type mi_##name parameters;                                                                     \
    type name parameters                                                                           \
    {                                                                                              \
        return mi_##name arguments;                                                                \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
FORWARD(void *, malloc, (size_t size), (size))
FORWARD(void, free, (void *block), (block))
FORWARD(void *, calloc, (size_t count, size_t size), (count, size))
FORWARD(void *, realloc, (void *block, size_t size), (block, size))
FORWARD(void *, reallocarray, (void *block, size_t count, size_t size), (block, count, size))
FORWARD(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
FORWARD(void *, memalign, (size_t alignment, size_t size), (alignment, size))
FORWARD(int, posix_memalign, (void **out, size_t alignment, size_t size), (out, alignment, size))
FORWARD(void *, valloc, (size_t size), (size))
FORWARD(void *, pvalloc, (size_t size), (size))
FORWARD(size_t, malloc_usable_size, (void *block), (block))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
