/* The two allocators that PyTorch knows. Both live for ever. */
#ifndef MTP_TORCH_FACES_HPP
#define MTP_TORCH_FACES_HPP

#include "place.hpp"

#include <ATen/core/CachingHostAllocator.h>
#include <torch/version.h>

#include <span>

/* Methods that only some versions have are declared without `override`. Those whose types only
 * some have need this. */
#define MTP_TORCH_HAS_HOST_HISTORY (TORCH_VERSION_MINOR >= 14)

namespace mtp::torch
{

CUDAAllocator *make_device_allocator();
at::HostAllocator *make_host_allocator(std::string options);

place &device_place(c10::DeviceIndex device);
std::span<place *> all_places(); /* of the devices */
place &pinned_place();

} // namespace mtp::torch

#endif
