/* Linked between the command and the pool, this makes the one mistake that $FAULT names, so that
 * `mtpool stress` has something to find. */
#include <mtpool/mtpool.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

void *__real_mtpool_alloc(mtpool *pool, size_t size);
mtpool_status __real_mtpool_free(mtpool *pool, void *block);
size_t __real_mtpool_usable_size(mtpool *pool, const void *block);

/* The block that the command admitted last. */
static _Thread_local char *admitted;

static bool strikes(const char *fault)
{
    static atomic_bool struck;
    const char *wanted = getenv("FAULT");
    return wanted && strcmp(wanted, fault) == 0 && !atomic_exchange(&struck, true);
}

void *__wrap_mtpool_alloc(mtpool *pool, size_t size)
{
    size_t room = admitted ? __real_mtpool_usable_size(pool, admitted) : 0;
    if (room > 0 && strikes("scribble"))
        admitted[room - 1] ^= 1;
    if (room >= size && strikes("twice"))
        return admitted;
    return __real_mtpool_alloc(pool, size);
}

mtpool_status __wrap_mtpool_free(mtpool *pool, void *block)
{
    if (block == admitted)
        admitted = NULL;
    return strikes("lose") ? MTPOOL_OK : __real_mtpool_free(pool, block);
}

size_t __wrap_mtpool_usable_size(mtpool *pool, const void *block)
{
    size_t size = __real_mtpool_usable_size(pool, block);
    bool touches_next = admitted && (const char *)block + size == admitted &&
                        __real_mtpool_usable_size(pool, admitted) > 0;
    admitted = (char *)block;
    return size + (touches_next && strikes("overlap"));
}
