/* Size classes. Sizes go up in steps of 16 bytes to 128, and then in eight steps for each doubling,
 * so rounding wastes less than an eighth of such a block. Rounding up a multiple of a power of two
 * gives another multiple of it, so classes preserve alignment.
 *
 *   class 0                      no class: the block is never cached
 *   class 1                      8 bytes, if the drop-in malloc is configured for that
 *   .. MTP_LAST_SMALL_CLASS      up to 32 KiB, cut from slabs
 *   .. MTP_CLASS_COUNT - 1       up to 1 MiB: heap blocks that a thread may cache
 *
 * Class n + 1 has the size of step n. */
#ifndef MTP_BASE_SIZE_CLASS_H
#define MTP_BASE_SIZE_CLASS_H

#include "base/compiler.h"

enum {
    MTP_TINY = 8,
    MTP_QUANTUM_BITS = 4,
    MTP_QUANTUM = 1 << MTP_QUANTUM_BITS,
    MTP_STEP_BITS = 3,
    MTP_STEPS = 1 << MTP_STEP_BITS,
    MTP_LINEAR_BITS = MTP_QUANTUM_BITS + MTP_STEP_BITS,

    MTP_MAX_SMALL_BITS = 15,
    MTP_MAX_SMALL = 1 << MTP_MAX_SMALL_BITS,
    MTP_MAX_CACHED_BITS = 20,
    MTP_MAX_CACHED = 1 << MTP_MAX_CACHED_BITS
};

/* The number of steps up to a size of 2^bits. The steps continue beyond the largest class, and
 * cover every size_t. */
#define MTP_STEPS_UP_TO(bits) (((bits)-MTP_LINEAR_BITS + 1) * MTP_STEPS)

enum {
    MTP_NO_CLASS = 0,
    MTP_TINY_CLASS = 1,
    MTP_LAST_SMALL_CLASS = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MAX_SMALL_BITS),
    MTP_CLASS_COUNT = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MAX_CACHED_BITS) + 1,
    MTP_STEP_COUNT = MTP_STEPS_UP_TO(64) + 1
};

/* Returns the smallest step that holds `size`, without a branch. Size 0 wraps to the last step. */
static inline size_t mtp_step_of(size_t size)
{
    size_t last_byte = size - 1;
    size_t shift = highest_bit(last_byte | 1 << MTP_LINEAR_BITS) - MTP_STEP_BITS;
    return (shift - MTP_QUANTUM_BITS) * MTP_STEPS + (last_byte >> shift) + 1;
}

static inline size_t mtp_step_size(size_t step)
{
    if (step <= MTP_STEPS)
        return step * MTP_QUANTUM;
    size_t doublings = (step - 1) / MTP_STEPS - 1;
    return (step - doublings * MTP_STEPS) << (MTP_QUANTUM_BITS + doublings);
}

/* Returns the smallest class that holds `size`, or MTP_NO_CLASS if it is too large. The result is
 * never the tiny class. */
static inline unsigned mtp_class_of(size_t size)
{
    return size <= MTP_MAX_CACHED ? MTP_TINY_CLASS + (unsigned)mtp_step_of(size) : MTP_NO_CLASS;
}

static inline size_t mtp_class_size(unsigned size_class)
{
    return size_class > MTP_TINY_CLASS ? mtp_step_size(size_class - MTP_TINY_CLASS)
                                       : size_class * (size_t)MTP_TINY;
}

static inline bool mtp_class_is_small(unsigned size_class)
{
    return size_class - 1 < MTP_LAST_SMALL_CLASS;
}

#endif
