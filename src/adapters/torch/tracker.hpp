/* A trace tracker, such as the one through which NCCL registers memory.
 *
 * A tracker starts from a snapshot, and may follow only the private pools. It expects one
 * SEGMENT_FREE for each segment that it knows, with that segment's own address and pool. Without
 * one, NCCL keeps a registration of memory that is gone, and fails when the address comes back.
 *
 * Our pools do not release memory in those units. A snapshot's segment may be a run of mapped pages
 * or part of a chunk, and a private pool's chunk goes back through the main pool. So this class
 * remembers the segments that its tracker knows, and sends SEGMENT_FREE for each one as soon as any
 * part of it is released. */
#ifndef MTP_TORCH_TRACKER_HPP
#define MTP_TORCH_TRACKER_HPP

#include <c10/cuda/CUDACachingAllocator.h>

#include <map>

namespace mtp::torch
{

using c10::CachingDeviceAllocator::AllocatorTraceTracker;
using c10::CachingDeviceAllocator::SegmentInfo;
using c10::CachingDeviceAllocator::TraceEntry;

class tracker
{
  public:
    tracker(AllocatorTraceTracker callback, const std::vector<SegmentInfo> &existing);

    void notify(const TraceEntry &entry);

  private:
    struct segment {
        std::size_t size;
        c10::MempoolId_t pool;
    };

    void report_overlapping_as_freed(TraceEntry entry);
    void call(const TraceEntry &entry) const;

    AllocatorTraceTracker callback_;
    std::map<std::size_t, segment> known_; /* by address; they never overlap */
};

} // namespace mtp::torch

#endif
