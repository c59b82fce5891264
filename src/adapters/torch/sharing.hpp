/* Tensors that other processes open. Plain memory goes by PyTorch's own kind of handle, so either
 * side may use PyTorch's allocator. Virtual memory needs ours on both. */
#ifndef MTP_TORCH_SHARING_HPP
#define MTP_TORCH_SHARING_HPP

#include "handover.hpp"
#include "place.hpp"

namespace mtp::torch
{

/* The driver's allocation around a block. */
mtpool_block_info outermost_chunk(const void *block);

c10::cuda::CUDACachingAllocator::ShareableHandle share(void *block);
/* On the current device. */
std::shared_ptr<void> open_shared(const std::string &handle);

} // namespace mtp::torch

#endif
