#include "tracker.hpp"

namespace mtp::torch
{

tracker::tracker(AllocatorTraceTracker callback, const std::vector<SegmentInfo> &existing)
    : callback_(std::move(callback))
{
    for (const SegmentInfo &each : existing)
        known_[each.address] = {each.total_size, each.owner_private_pool_id};
}

/* Segment events come from inside the C library, which no exception may cross. */
void tracker::call(const TraceEntry &entry) const
{
    try {
        callback_(entry);
    } catch (const std::exception &failure) {
        TORCH_WARN("A trace tracker of the allocator failed: ", failure.what());
    }
}

void tracker::report_overlapping_as_freed(TraceEntry entry)
{
    const std::size_t start = entry.addr_;
    const std::size_t end = start + entry.size_;
    auto next = known_.lower_bound(start);
    if (next != known_.begin() && std::prev(next)->first + std::prev(next)->second.size > start)
        --next;
    entry.action_ = TraceEntry::SEGMENT_FREE;
    for (; next != known_.end() && next->first < end; next = known_.erase(next)) {
        entry.addr_ = next->first;
        entry.size_ = next->second.size;
        entry.mempool_ = next->second.pool;
        call(entry);
    }
}

void tracker::notify(const TraceEntry &entry)
{
    switch (entry.action_) {
    case TraceEntry::SEGMENT_ALLOC:
        /* This finds a segment only if it was released while the tracker was being attached. */
        report_overlapping_as_freed(entry);
        known_[entry.addr_] = {entry.size_, entry.mempool_};
        break;
    case TraceEntry::SEGMENT_UNMAP:
        report_overlapping_as_freed(entry);
        break;
    case TraceEntry::SEGMENT_FREE:
        report_overlapping_as_freed(entry);
        return;
    default:
        break;
    }
    call(entry);
}

} // namespace mtp::torch
