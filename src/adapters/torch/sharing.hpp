/* Sharing tensors with other processes. Plain memory uses PyTorch's own handle format, so either
 * process may be using PyTorch's allocator. Virtual memory needs this allocator in both. */
#ifndef MTP_TORCH_SHARING_HPP
#define MTP_TORCH_SHARING_HPP

#include "handover.hpp"
#include "memory_manager.hpp"

namespace mtp::torch
{

/* Describes the block in the driver's allocation that contains a tensor. */
mtpool_block_info outermost_chunk(const void *block);

/* Returns the handle by which another process can open a block, and the block's offset in it. */
c10::cuda::CUDACachingAllocator::ShareableHandle share(void *block);
/* Opens a handle from share() on the current device. */
std::shared_ptr<void> open_shared(const std::string &handle);

} // namespace mtp::torch

#endif
