/* Describes a manager's memory as PyTorch's segments and blocks, and checkpoints private pools. */
#ifndef MTP_TORCH_SNAPSHOT_HPP
#define MTP_TORCH_SNAPSHOT_HPP

#include "memory_manager.hpp"

namespace mtp::torch
{

/* Returns the segments of one private pool, or of all pools for (0, 0), in address order. */
std::vector<SegmentInfo> segments_of(memory_manager &manager, MempoolId_t id);

struct checkpoint : c10::cuda::CUDACachingAllocator::AllocatorState {
    struct block {
        void *address;
        std::size_t requested;
        stream_key key;
    };

    /* Records the blocks that are live in the pool now. */
    checkpoint(memory_manager &manager, MempoolId_t pool_id);

    MempoolId_t id;
    std::vector<block> blocks;
};

} // namespace mtp::torch

#endif
