#include "sleep/contents.h"

#include "support/random.h"

#include <cuda.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

mtpool *open_pool(const char *options)
{
    if (sim_machine()->device_memory == GIB)
        sim_machine()->device_memory = 8 * GIB;
    sim_set_device(0);
    char all[128];
    snprintf(all, sizeof all, "virtual=on%s%s", options ? "," : "", options ? options : "");
    return MUST(mtpool_create("cuda:0", all));
}

mtpool *open_private_pool(mtpool *parent)
{
    return MUST(mtpool_create_private(parent, NULL, NULL, "virtual=on"));
}

mtpool *backup_pool(void)
{
    return MUST(mtpool_get("cuda-pinned"));
}

void queue_copy(void *stream, void *to, const void *from, size_t size)
{
    CHECK_EQ(cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream), CUDA_SUCCESS);
}

static void copy(void *to, const void *from, size_t size)
{
    queue_copy(NULL, to, from, size);
    sim_stream_release(NULL);
}

static uint64_t *contents_of(struct block block)
{
    size_t count = block.size / sizeof(uint64_t) + 1;
    uint64_t *words = malloc(count * sizeof *words);
    CHECK(words);
    for (size_t i = 0; i < count; i++)
        words[i] = random_next(&block.seed);
    return words;
}

struct block fill(void *base, size_t size)
{
    static _Atomic uint64_t fills;
    struct block block = {base, size, random_seed(++fills)};
    uint64_t *contents = contents_of(block);
    copy(base, contents, size);
    free(contents);
    return block;
}

struct block filled_block(mtpool *pool, size_t size)
{
    return fill(MUST(mtpool_alloc(pool, size)), size);
}

bool is_intact(struct block block)
{
    char *found = malloc(block.size);
    CHECK(found);
    copy(found, block.base, block.size);
    uint64_t *wanted = contents_of(block);
    bool is_same = memcmp(found, wanted, block.size) == 0;
    free(wanted);
    free(found);
    return is_same;
}

struct mixture fill_mixture(mtpool *pool)
{
    struct mixture mixture;
    static const size_t sizes[COUNT_OF(mixture.blocks)] = {1,       1000,    48 * KIB,
                                                           MIB + 1, 2 * MIB, PIECE + MIB};
    void *holes[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        holes[i] = MUST(mtpool_alloc(pool, sizes[i]));
        mixture.blocks[i] = filled_block(pool, sizes[i]);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        CHECK_OK(mtpool_free(pool, holes[i]));
    return mixture;
}

bool mixture_is_intact(const struct mixture *mixture)
{
    for (size_t i = 0; i < COUNT_OF(mixture->blocks); i++)
        if (!is_intact(mixture->blocks[i]))
            return false;
    return true;
}
