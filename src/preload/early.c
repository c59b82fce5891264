#include "preload/early.h"

#include "base/atomic.h"
#include "base/size_class.h"

/* Each block follows a header. Pages that are never used cost nothing. */
static _Alignas(MTP_QUANTUM) struct header {
    size_t size;
    size_t used_before;
} room[(256 << 10) / MTP_QUANTUM];
static _Atomic size_t used;

static size_t offset_of(const void *block)
{
    return (uintptr_t)block - (uintptr_t)room;
}

void *mtp_early_alloc(size_t size, size_t alignment)
{
    if (size > sizeof room || alignment > sizeof room)
        return NULL;
    size = align_up(size + !size, MTP_QUANTUM);
    size_t before = load_relaxed(&used);
    struct header *block;
    do {
        block = (struct header *)align_up((uintptr_t)(room + 1) + before,
                                          max_size(alignment, MTP_QUANTUM));
        if (offset_of(block) + size > sizeof room)
            return NULL;
    } while (!compare_swap(&used, &before, offset_of(block) + size));
    block[-1] = (struct header){size, before};
    return block;
}

size_t mtp_early_size(const void *block)
{
    return offset_of(block) < sizeof room ? ((const struct header *)block)[-1].size : 0;
}

bool mtp_early_free(void *block)
{
    size_t size = mtp_early_size(block);
    size_t end = offset_of(block) + size;
    if (size)
        compare_swap(&used, &end, ((struct header *)block)[-1].used_before);
    return size != 0;
}
