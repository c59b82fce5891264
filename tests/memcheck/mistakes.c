/* Makes the mistake that its argument names, or with "none" uses a pool correctly. */
#include <mtpool/mtpool.h>

#include <stdlib.h>
#include <string.h>

static void use_correctly(mtpool *pool, char *block, size_t size)
{
    memset(block, 1, mtpool_usable_size(pool, block));
    if (mtpool_resize(pool, block, 2 * size) == MTPOOL_OK)
        memset(block, 2, 2 * size);
    mtpool_resize(pool, block, size / 2);
    memset(block, 3, size / 2);
    mtpool_free(pool, block);
    mtpool_trim(pool, 0);
    memset(mtpool_alloc(pool, size), 4, size);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    size_t size = strtoul(argv[2], NULL, 10);
    mtpool *pool = mtpool_create("host", NULL);
    /* Warm the caches, and give the block live neighbours. */
    for (int round = 0; round < 20; round++)
        mtpool_free(pool, mtpool_alloc(pool, size));
    mtpool_alloc(pool, size);
    volatile char *block = mtpool_alloc(pool, size);
    if (strcmp(argv[1], "none") != 0)
        mtpool_alloc(pool, size);
    memset((char *)block, 0, size);

    if (strcmp(argv[1], "overrun") == 0) {
        block[size] = 1;
    } else if (strcmp(argv[1], "use-after-free") == 0) {
        mtpool_free(pool, (char *)block);
        block[size / 2] = 1;
    } else {
        use_correctly(pool, (char *)block, size);
    }
    return mtpool_destroy(pool) == MTPOOL_OK ? 0 : 2;
}
