/* Short names for C11 atomic operations with a given memory order. Sequentially consistent
 * operations use the standard's names, such as atomic_fetch_add(), and compare_swap(). */
#ifndef MTP_BASE_ATOMIC_H
#define MTP_BASE_ATOMIC_H

#include "base/compiler.h"

#include <stdatomic.h>

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)
#define add_relaxed(object, value) atomic_fetch_add_explicit(object, value, memory_order_relaxed)
#define sub_relaxed(object, value) atomic_fetch_sub_explicit(object, value, memory_order_relaxed)
#define compare_swap(object, expected, value)                                                      \
    atomic_compare_exchange_strong(object, expected, value)

/* A plain load of an atomic variable that no other thread can be writing. Compilers fold a plain
 * load into the instruction that uses it, but never an atomic load, so this saves an
 * instruction. */
#define load_stable(object) (*(__typeof__((void)0, *(object)) *)(object))

/* A plain load of a variable that other threads may be writing. It is safe only if the value is
 * used for a single comparison, between two compiler barriers. */
#ifdef MTP_THREAD_SANITIZER
#define load_to_test(object) load_relaxed(object)
#else
#define load_to_test(object) load_stable(object)
#endif

#define compiler_barrier() atomic_signal_fence(memory_order_seq_cst)

/* Sets `*maximum` to `value` if that is larger. */
static inline void atomic_raise(_Atomic size_t *maximum, size_t value)
{
    size_t seen = load_relaxed(maximum);
    while (seen < value && !compare_swap(maximum, &seen, value))
        continue;
}

#endif
