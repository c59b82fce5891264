/* What mtpool/torch.py calls. */
#include "faces.hpp"
#include "place.hpp"

/* False if it is too late. */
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
    mtp::torch::place::first_fraction = fraction;
}
