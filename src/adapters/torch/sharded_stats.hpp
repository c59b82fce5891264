/* PyTorch's statistics of live blocks, including their peaks, without any counter that threads
 * share.
 *
 * Each thread counts in its own shard, which has a ceiling for each statistic. The ceilings add up
 * to the peak, so a thread that stays under its ceiling cannot have set a new peak. A thread that
 * exceeds its ceiling takes the lock and sums the shards. It then takes headroom from the other
 * shards, or raises the peak.
 *
 * Threads that run concurrently would take that lock constantly, because their individual peaks add
 * up to more than the common peak. So once two threads have contended for the lock, each may exceed
 * its share by a fixed allowance, and the reported peak may be too low by that much for each
 * thread. Threads that take turns, as the forward and backward passes do, never contend, and their
 * peak is exact. */
#ifndef MTP_TORCH_SHARDED_STATS_HPP
#define MTP_TORCH_SHARDED_STATS_HPP

#include "block_table.hpp"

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

class sharded_stats
{
  public:
    enum measure : unsigned {
        blocks,
        bytes,
        requested_bytes,
        measures
    };

    using counter = std::atomic<std::int64_t>;

    /* A shard outlives its thread, and a later thread continues from its counts. A level is
     * negative if the thread has freed blocks that other threads allocated. */
    struct alignas(64) shard {
        counter levels[size_kinds][measures];   /* written only by the shard's thread */
        counter totals[size_kinds][measures];   /* likewise; unused for any_size */
        counter ceilings[size_kinds][measures]; /* written under the lock */
        std::atomic<bool> has_thread{true};
        shard *next;
    };

    /* Returns a shard whose thread has ended, or a new shard, for the calling thread to own. */
    shard *adopt_shard();

    void add(shard &own, std::size_t requested)
    {
        size_kind kind = kind_of(requested);
        /* The sign bit of `headroom` ends up set if any level exceeds its ceiling. */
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

    /* Returns the current value of one statistic, summed over all shards. */
    std::int64_t level(unsigned kind, unsigned measure) const;
    StatArray stats(measure which);
    void reset_peaks();
    void reset_totals();

  private:
    static std::int64_t amount_of(unsigned measure, std::size_t requested)
    {
        return static_cast<std::int64_t>(measure == blocks  ? 1
                                         : measure == bytes ? rounded(requested)
                                                            : requested);
    }

    static std::int64_t read(const counter &value)
    {
        return value.load(std::memory_order_relaxed);
    }

    static std::int64_t bump(counter &value, std::int64_t amount)
    {
        std::int64_t sum = read(value) + amount;
        value.store(sum, std::memory_order_relaxed);
        return sum;
    }

    Stat since_start(unsigned kind, unsigned measure) const;
    void raise_ceilings(shard &own);

    std::atomic<shard *> shards_{};
    std::atomic<unsigned> raising_{}; /* the threads in raise_ceilings() */
    std::mutex lock_;
    bool has_contended_ = false;
    std::int64_t peaks_[size_kinds][measures]{};
    Stat at_reset_[size_kinds][measures];
};

} // namespace mtp::torch

#endif
