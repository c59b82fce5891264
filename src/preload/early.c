#include "preload/early.h"

#include "base/assert.h"
#include "base/atomic.h"
#include "base/size_class.h"

/* Each block is preceded by a header. The buffer's pages use no memory until they are touched. */
static _Alignas(MTP_QUANTUM) struct header {
    size_t size;
    size_t used_before;
} buffer[(256 << 10) / MTP_QUANTUM];
static _Atomic size_t used;

static size_t offset_of(const void *block)
{
    return (uintptr_t)block - (uintptr_t)buffer;
}

void *mtp_early_alloc(size_t size, size_t alignment)
{
    MTP_ASSERT(!alignment || is_power_of_two(alignment));
    if (size > sizeof buffer || alignment > sizeof buffer)
        return NULL;
    size = align_up(size + !size, MTP_QUANTUM);
    size_t before = load_relaxed(&used);
    struct header *block;
    do {
        block = (struct header *)align_up((uintptr_t)(buffer + 1) + before,
                                          max_size(alignment, MTP_QUANTUM));
        if (offset_of(block) + size > sizeof buffer)
            return NULL;
    } while (!compare_swap(&used, &before, offset_of(block) + size));
    block[-1] = (struct header){size, before};
    return block;
}

size_t mtp_early_size(const void *block)
{
    return offset_of(block) < sizeof buffer ? ((const struct header *)block)[-1].size : 0;
}

bool mtp_early_free(void *block)
{
    size_t size = mtp_early_size(block);
    size_t end = offset_of(block) + size;
    if (size)
        compare_swap(&used, &end, ((struct header *)block)[-1].used_before);
    return size != 0;
}
