/* PyTorch's running figures of live blocks, with their peaks, and no counter that threads share.
 *
 * Each thread counts in a shard of its own, which has a ceiling for each figure. The ceilings add
 * up to the peak, so a thread that stays under its own cannot have set a record. One that passes it
 * takes the lock, adds up the shards, and takes headroom from the others or raises the peak.
 *
 * Threads that work at the same time would take that lock all the time, since their own peaks add
 * up to more than the common one. So once two have met there, each may pass its share by a fixed
 * allowance, and a peak may be that much too low for each thread. Threads that take turns, as the
 * forward and backward passes do, never meet, and their peak is exact. */
#ifndef MTP_TORCH_TALLY_HPP
#define MTP_TORCH_TALLY_HPP

#include "ledger.hpp"

#include <c10/core/Allocator.h>

#include <mutex>

namespace mtp::torch
{

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;

/* The indices of a StatArray. */
enum size_kind : unsigned {
    any_size,
    small_size,
    large_size,
    size_kinds
};

constexpr size_kind kind_of(std::size_t size)
{
    return size <= 1 << 20 ? small_size : large_size;
}

class tally
{
  public:
    enum measure : unsigned {
        blocks,
        bytes,
        requested_bytes,
        measures
    };

    using counter = std::atomic<std::int64_t>;

    /* It outlives its thread, and the next thread counts on from there. A level is negative if its
     * thread frees the blocks of others. */
    struct alignas(64) shard {
        counter levels[size_kinds][measures];   /* the thread's */
        counter totals[size_kinds][measures];   /* the thread's; not kept for any_size */
        counter ceilings[size_kinds][measures]; /* written under the lock */
        std::atomic<bool> has_thread{true};
        shard *next;
    };

    shard *adopt_shard();

    void add(shard &own, std::size_t requested)
    {
        size_kind kind = kind_of(requested);
        std::int64_t headroom = 0;
#pragma GCC unroll 3
        for (unsigned m = 0; m < measures; m++) {
            std::int64_t amount = amount_of(m, requested);
            bump(own.totals[kind][m], amount);
            headroom |= read(own.ceilings[kind][m]) - bump(own.levels[kind][m], amount);
            headroom |= read(own.ceilings[any_size][m]) - bump(own.levels[any_size][m], amount);
        }
        if (headroom < 0) [[unlikely]]
            raise_ceilings(own);
    }

    static void subtract(shard &own, std::size_t requested)
    {
#pragma GCC unroll 3
        for (unsigned m = 0; m < measures; m++) {
            bump(own.levels[kind_of(requested)][m], -amount_of(m, requested));
            bump(own.levels[any_size][m], -amount_of(m, requested));
        }
    }

    std::int64_t level(unsigned kind, unsigned measure) const;
    StatArray figures(measure which);
    void reset_peaks();
    void reset_totals();

  private:
    static std::int64_t amount_of(unsigned measure, std::size_t requested)
    {
        return static_cast<std::int64_t>(measure == blocks  ? 1
                                         : measure == bytes ? rounded(requested)
                                                            : requested);
    }

    static std::int64_t read(const counter &figure)
    {
        return figure.load(std::memory_order_relaxed);
    }

    static std::int64_t bump(counter &figure, std::int64_t amount)
    {
        std::int64_t sum = read(figure) + amount;
        figure.store(sum, std::memory_order_relaxed);
        return sum;
    }

    Stat since_start(unsigned kind, unsigned measure) const;
    void raise_ceilings(shard &own);

    std::atomic<shard *> shards_{};
    std::atomic<unsigned> raising_{}; /* the threads in raise_ceilings() */
    std::mutex lock_;
    bool threads_have_met_ = false;
    std::int64_t peaks_[size_kinds][measures]{};
    Stat at_reset_[size_kinds][measures];
};

} // namespace mtp::torch

#endif
