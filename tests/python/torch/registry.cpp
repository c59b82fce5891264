/* Follows the allocator's segments as PyTorch's NCCL back end does. It starts from a snapshot, and
 * then expects each segment to be announced once and freed once. It can follow the private pools
 * alone, which is what NCCL does by default. */
#include <c10/cuda/CUDACachingAllocator.h>

#include <set>

namespace
{

namespace allocator = c10::cuda::CUDACachingAllocator;
using c10::CachingDeviceAllocator::TraceEntry;

class registry
{
  public:
    explicit registry(bool only_private) : only_private_(only_private)
    {
        for (const auto &segment : allocator::snapshot().segments)
            if (follows(segment.owner_private_pool_id))
                addresses.insert(segment.address);
        allocator::attachAllocatorTraceTracker([this](const TraceEntry &entry) { note(entry); });
    }

    std::set<std::size_t> addresses;
    int mistakes = 0;

  private:
    bool follows(c10::MempoolId_t pool) const
    {
        return !only_private_ || pool != c10::MempoolId_t{};
    }

    void note(const TraceEntry &entry)
    {
        if (follows(entry.mempool_) && entry.action_ == TraceEntry::SEGMENT_ALLOC)
            mistakes += !addresses.insert(entry.addr_).second;
        if (follows(entry.mempool_) && entry.action_ == TraceEntry::SEGMENT_FREE)
            mistakes += !addresses.erase(entry.addr_);
    }

    const bool only_private_;
};

} // namespace

#pragma GCC visibility push(default)
extern "C" {

/* A tracker cannot be detached, so a registry is never destroyed. */
void *registry_attach(bool only_private)
{
    return new registry(only_private);
}

int registry_segments(const void *attached)
{
    return static_cast<int>(static_cast<const registry *>(attached)->addresses.size());
}

int registry_mistakes(const void *attached)
{
    return static_cast<const registry *>(attached)->mistakes;
}

/* NCCL's tracker throws if it cannot register a segment. */
void attach_failing_tracker()
{
    allocator::attachAllocatorTraceTracker([](const TraceEntry &entry) {
        TORCH_CHECK(entry.action_ != TraceEntry::SEGMENT_ALLOC, "cannot register the segment");
    });
}
}
#pragma GCC visibility pop
