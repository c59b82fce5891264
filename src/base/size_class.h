/* Size classes: steps of 16 bytes up to 128, then eight to each doubling, so that rounding wastes
 * under an eighth of a block. Rounding a multiple of a power of two gives another multiple of it,
 * which is how classes keep an alignment.
 *
 *   class 0                                 "none": never cached
 *   1                                       8 bytes, for a malloc that was asked for it
 *   .. MTP_LAST_SMALL_CLASS                 up to 32 KiB, cut from slabs
 *   .. MTP_CLASS_COUNT - 1                  up to 1 MiB, heap blocks that a thread may cache */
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

/* The scale of steps goes on past the classes, to cover every size_t. */
#define MTP_STEPS_UP_TO(bits) (((bits)-MTP_LINEAR_BITS + 1) * MTP_STEPS)

enum {
    MTP_NO_CLASS = 0,
    MTP_TINY_CLASS = 1, /* the classes after it are the steps */
    MTP_LAST_SMALL_CLASS = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MAX_SMALL_BITS),
    MTP_CLASS_COUNT = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MAX_CACHED_BITS) + 1,
    MTP_STEP_COUNT = MTP_STEPS_UP_TO(64) + 1
};

/* The first step that holds `size`, without a branch. Size 0 wraps to the last step. */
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

/* Never the tiny class. */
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
