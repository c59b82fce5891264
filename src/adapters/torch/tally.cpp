#include "tally.hpp"

#include <algorithm>

namespace mtp::torch
{

/* It takes no lock, since a forked child may come here to free a tensor. */
tally::shard *tally::adopt_shard()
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

std::int64_t tally::level(unsigned kind, unsigned measure) const
{
    std::int64_t sum = 0;
    for (const shard *part = shards_; part; part = part->next)
        sum += read(part->levels[kind][measure]);
    return std::max<std::int64_t>(sum, 0); /* it may see a free, yet not the allocation */
}

/* By measure. They cover the swings of a thread whose blocks come from its cache. */
constexpr std::int64_t allowances[] = {1024, 8 << 20, 8 << 20};

/* The others keep half of their headroom, so that threads which all hover near the peak settle on
 * shares that suit them. */
[[gnu::noinline]] void tally::raise_ceilings(shard &own)
{
    bool meets_another = raising_.fetch_add(1) > 0;
    std::lock_guard locked(lock_);
    threads_have_met_ |= meets_another;
    for (unsigned kind = 0; kind < size_kinds; kind++) {
        for (unsigned m = 0; m < measures; m++) {
            if (read(own.levels[kind][m]) <= read(own.ceilings[kind][m]))
                continue;
            std::int64_t sum = level(kind, m);
            peaks_[kind][m] = std::max(peaks_[kind][m], sum);
            std::int64_t headroom = peaks_[kind][m] - sum;
            std::int64_t allowance = threads_have_met_ ? allowances[m] : 0;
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

Stat tally::since_start(unsigned kind, unsigned measure) const
{
    Stat figure;
    figure.current = level(kind, measure);
    figure.peak = std::max(peaks_[kind][measure], figure.current);
    for (const shard *part = shards_; part; part = part->next)
        for (unsigned counted : {small_size, large_size})
            if (kind == counted || kind == any_size)
                figure.allocated += read(part->totals[counted][measure]);
    figure.freed = figure.allocated - figure.current;
    return figure;
}

StatArray tally::figures(measure which)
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

void tally::reset_peaks()
{
    std::lock_guard locked(lock_);
    threads_have_met_ = false;
    for (unsigned kind = 0; kind < size_kinds; kind++) {
        for (unsigned m = 0; m < measures; m++) {
            for (shard *part = shards_; part; part = part->next)
                part->ceilings[kind][m] = read(part->levels[kind][m]);
            peaks_[kind][m] = level(kind, m);
        }
    }
}

void tally::reset_totals()
{
    std::lock_guard locked(lock_);
    for (unsigned kind = 0; kind < size_kinds; kind++)
        for (unsigned m = 0; m < measures; m++)
            at_reset_[kind][m] = since_start(kind, m);
}

} // namespace mtp::torch
