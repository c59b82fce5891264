/* Nobody waits for a stalled thread under the drop-in malloc, which this program is linked with. */
#include "parking.h"
#include "support/checks.h"

#include <stdlib.h>

static void *allocate(size_t size, uint64_t choice)
{
    switch (choice % 8) {
    case 0:
        return aligned_alloc(256, size);
    case 1:
        return size < 64 * KIB ? calloc(1, size) : malloc(size);
    case 2: {
        void *seedling = malloc(1 + size / 1024);
        CHECK(seedling);
        return MUST(realloc(seedling, size));
    }
    default:
        return malloc(size);
    }
}

static void release(void *block, uint64_t choice)
{
    (void)choice;
    free(block);
}

static void under_the_drop_in_malloc(void)
{
    void *block = calloc(1, 1);
    CHECK(mtpool_owner(block));
    free(block);
    park_a_thread_repeatedly((struct allocator){allocate, release});
}

static void while_sampling(void)
{
    CHECK_OK(mtpool_configure(mtpool_get("malloc"), "profile=on,sample=16K"));
    park_a_thread_repeatedly((struct allocator){allocate, release});
}

TAP_MAIN(TAP_CASE(under_the_drop_in_malloc), TAP_CASE(while_sampling))
