/* The device and host allocators that are installed into PyTorch. Neither is ever destroyed. */
#ifndef MTP_TORCH_ALLOCATORS_HPP
#define MTP_TORCH_ALLOCATORS_HPP

#include "memory_manager.hpp"

#include <ATen/core/CachingHostAllocator.h>
#include <torch/version.h>

#include <span>

/* Virtual methods that only some PyTorch versions have are declared without `override`. A method
 * whose types are missing from older versions needs this macro as well. */
#define MTP_TORCH_HAS_HOST_HISTORY (TORCH_VERSION_MINOR >= 14)

namespace mtp::torch
{

CUDAAllocator *make_device_allocator();
at::HostAllocator *make_host_allocator(std::string options);

memory_manager &device_manager(c10::DeviceIndex device);
std::span<memory_manager *> device_managers(); /* one for each device; excludes pinned memory */
memory_manager &pinned_manager();

} // namespace mtp::torch

#endif
