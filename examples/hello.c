#include <mtpool/mtpool.h>
#include <stdio.h>

int main(void)
{
    mtpool *pool = mtpool_get("host"); /* or "cuda", "cuda-pinned", ... */
    void *block = mtpool_alloc(pool, 1 << 20);
    printf("%zu bytes at %p\n", mtpool_usable_size(pool, block), block);
    return !block || mtpool_free(pool, block) != MTPOOL_OK;
}
