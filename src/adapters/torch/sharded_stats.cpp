#include "sharded_stats.hpp"

#include <algorithm>

namespace mtp::torch
{

/* This takes no lock, because a forked child may call it to free a tensor. */
sharded_stats::shard *sharded_stats::adopt_shard()
{
    for (shard *spare = shards_; spare; spare = spare->next)
        if (!spare->has_thread && !spare->has_thread.exchange(true))
            return spare;
    auto *added = new shard{};
    added->next = shards_;
    while (!shards_.compare_exchange_weak(added->next, added))
        continue;
    return added;
}

std::int64_t sharded_stats::level(unsigned kind, unsigned measure) const
{
    std::int64_t sum = 0;
    for (const shard *part = shards_; part; part = part->next)
        sum += read(part->levels[kind][measure]);
    return std::max<std::int64_t>(sum, 0); /* a free may be seen before its allocation */
}

/* The allowance for each measure. These cover the usual swings of a thread that allocates from its
 * cache. */
constexpr std::int64_t allowances[] = {1024, 8 << 20, 8 << 20};

/* Updates the peaks and redistributes the ceilings. Other threads keep half of their headroom, so
 * that threads that all stay near the peak converge on suitable shares. */
[[gnu::noinline]] void sharded_stats::raise_ceilings(shard &own)
{
    bool is_contended = raising_.fetch_add(1) > 0;
    std::lock_guard locked(lock_);
    has_contended_ |= is_contended;
    for (unsigned kind = 0; kind < size_kinds; kind++) {
        for (unsigned m = 0; m < measures; m++) {
            if (read(own.levels[kind][m]) <= read(own.ceilings[kind][m]))
                continue;
            std::int64_t sum = level(kind, m);
            peaks_[kind][m] = std::max(peaks_[kind][m], sum);
            std::int64_t headroom = peaks_[kind][m] - sum;
            std::int64_t allowance = has_contended_ ? allowances[m] : 0;
            for (shard *other = shards_; other; other = other->next) {
                std::int64_t now = read(other->levels[kind][m]) + allowance;
                std::int64_t kept = std::clamp<std::int64_t>(
                    (read(other->ceilings[kind][m]) - now) / 2, 0, headroom);
                other->ceilings[kind][m].store(now + kept, std::memory_order_relaxed);
                headroom -= kept;
            }
            bump(own.ceilings[kind][m], headroom);
        }
    }
    raising_--;
}

Stat sharded_stats::since_start(unsigned kind, unsigned measure) const
{
    Stat value;
    value.current = level(kind, measure);
    value.peak = std::max(peaks_[kind][measure], value.current);
    for (const shard *part = shards_; part; part = part->next)
        for (unsigned counted : {small_size, large_size})
            if (kind == counted || kind == any_size)
                value.allocated += read(part->totals[counted][measure]);
    value.freed = value.allocated - value.current;
    return value;
}

StatArray sharded_stats::stats(measure which)
{
    std::lock_guard locked(lock_);
    StatArray result;
    for (unsigned kind = 0; kind < size_kinds; kind++) {
        result[kind] = since_start(kind, which);
        result[kind].allocated -= at_reset_[kind][which].allocated;
        result[kind].freed -= at_reset_[kind][which].freed;
    }
    return result;
}

void sharded_stats::reset_peaks()
{
    std::lock_guard locked(lock_);
    has_contended_ = false;
    for (unsigned kind = 0; kind < size_kinds; kind++) {
        for (unsigned m = 0; m < measures; m++) {
            for (shard *part = shards_; part; part = part->next)
                part->ceilings[kind][m] = read(part->levels[kind][m]);
            peaks_[kind][m] = level(kind, m);
        }
    }
}

void sharded_stats::reset_totals()
{
    std::lock_guard locked(lock_);
    for (unsigned kind = 0; kind < size_kinds; kind++)
        for (unsigned m = 0; m < measures; m++)
            at_reset_[kind][m] = since_start(kind, m);
}

} // namespace mtp::torch
