/* The entry points that mtpool/torch.py calls through ctypes. */
#include "allocators.hpp"
#include "memory_manager.hpp"

/* Installs both allocators. Returns false if PyTorch has already initialized its own. */
extern "C" [[gnu::visibility("default")]] bool mtpool_torch_install(const char *pinned_options)
{
    namespace native = c10::cuda::CUDACachingAllocator;
    constexpr std::uint8_t above_pytorch = 1;
    if (native::get()->initialized())
        return false;
    native::allocator = mtp::torch::make_device_allocator();
    c10::SetAllocator(c10::kCUDA, native::get(), above_pytorch);
    at::setHostAllocator(c10::kCUDA, mtp::torch::make_host_allocator(pinned_options),
                         above_pytorch);
    return true;
}

extern "C" [[gnu::visibility("default")]] void mtpool_torch_set_first_fraction(double fraction)
{
    mtp::torch::memory_manager::first_fraction = fraction;
}
