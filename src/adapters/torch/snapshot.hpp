/* A place's memory as PyTorch's segments and blocks, and the checkpoints of its private pools. */
#ifndef MTP_TORCH_SNAPSHOT_HPP
#define MTP_TORCH_SNAPSHOT_HPP

#include "place.hpp"

namespace mtp::torch
{

using c10::CachingDeviceAllocator::SegmentInfo;

/* Of one private pool, or of all pools, in order of address. */
std::vector<SegmentInfo> segments_of(place &where, MempoolId_t id);

struct checkpoint : c10::cuda::CUDACachingAllocator::AllocatorState {
    struct block {
        void *address;
        std::size_t requested;
        stream_key key;
    };

    /* Of the blocks that are live now. */
    checkpoint(place &where, MempoolId_t pool_id);

    MempoolId_t id;
    std::vector<block> blocks;
};

} // namespace mtp::torch

#endif
