#include "sharing.hpp"

#include <c10/cuda/CUDAGuard.h>

#include <cstring>

namespace mtp::torch
{

/* A handle starts with PyTorch's two bytes, the version and the kind. The rest depends on the
 * kind. */
constexpr char handle_version = 1;
constexpr char plain_kind = 'c';
constexpr char virtual_kind = 'v';
constexpr std::size_t prefix_size = 2;

static std::string bytes_of(const void *data, std::size_t size)
{
    return {static_cast<const char *>(data), size};
}

static entry entry_of_block(const void *block)
{
    entry found = live_blocks.find(block);
    TORCH_CHECK(found.queue, "invalid device pointer: ", block);
    return found;
}

static pool &pool_with_chunk(entry tensor)
{
    pool &owner = *queues[tensor.queue].load()->owner;
    return owner.borrows() ? owner.manager.main_pool() : owner;
}

mtpool_block_info outermost_chunk(const void *block)
{
    mtpool_block_info info;
    check(mtpool_query(pool_with_chunk(entry_of_block(block)).handle, block, &info, sizeof info));
    return info;
}

/* ---- The owner's side ---- */

c10::cuda::CUDACachingAllocator::ShareableHandle share(void *block)
{
    entry tensor = entry_of_block(block);
    pool &owner = pool_with_chunk(tensor);
    if (owner.is_virtual()) {
        std::size_t count = 0;
        std::size_t offset = 0;
        check(mtpool_export(owner.handle, block, tensor.requested, nullptr, &count, &offset));
        const offer made = make_offer(owner.handle, block, tensor.requested);
        return {static_cast<std::ptrdiff_t>(offset),
                std::string{handle_version, virtual_kind} + bytes_of(&made, sizeof made)};
    }
    c10::cuda::CUDAGuard on(owner.manager.device);
    auto *chunk = static_cast<char *>(outermost_chunk(block).chunk_base);
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, chunk));
    return {static_cast<char *>(block) - chunk,
            std::string{handle_version, plain_kind} + bytes_of(&handle, sizeof handle)};
}

/* ---- The receiving side ---- */

/* The driver counts how often a handle has been opened, so no cache of handles is needed here. */
static std::shared_ptr<void> open_plain(std::string_view bytes, c10::DeviceIndex device)
{
    cudaIpcMemHandle_t handle;
    std::memcpy(&handle, bytes.data(), sizeof handle);
    void *base = nullptr;
    C10_CUDA_CHECK(cudaIpcOpenMemHandle(&base, handle, cudaIpcMemLazyEnablePeerAccess));
    return {base, [device](void *opened) {
                c10::cuda::CUDAGuard on(device);
                C10_CUDA_CHECK_WARN(cudaIpcCloseMemHandle(opened));
            }};
}

/* Importing needs a virtual pool, and the device's main pool may not be one. This pool is used only
 * for imports, and never holds memory of its own. */
static mtpool *importer_for(c10::DeviceIndex device)
{
    static mtpool *importers[C10_COMPILE_TIME_MAX_GPUS];
    static std::mutex lock;
    std::lock_guard locked(lock);
    if (!importers[device])
        importers[device] =
            mtpool_create(c10::str("cuda:", +device).c_str(), "name=torch-imports,virtual=on");
    TORCH_CHECK(importers[device], mtpool_last_error());
    return importers[device];
}

static std::shared_ptr<void> open_virtual(std::string_view bytes, c10::DeviceIndex device)
{
    offer wanted{};
    std::memcpy(&wanted, bytes.data(), sizeof wanted);
    mtpool *importer = importer_for(device);
    const descriptors ours = accept_offer(wanted);
    const std::vector<mtpool_piece> pieces(ours.begin(), ours.end());
    void *base = mtpool_import(importer, ours.data(), ours.size());
    TORCH_CHECK(base, mtpool_last_error());
    return {base, [importer, pieces](void *mapped) {
                mtpool_status status =
                    mtpool_end_import(importer, mapped, pieces.data(), pieces.size());
                /* At exit the driver is unavailable. */
                if (status != MTPOOL_OK && status != MTPOOL_UNAVAILABLE) {
                    TORCH_WARN(mtpool_last_error());
                }
            }};
}

std::shared_ptr<void> open_shared(const std::string &handle)
{
    c10::DeviceIndex device = c10::cuda::current_device();
    if (handle.size() == sizeof(cudaIpcMemHandle_t)) /* older PyTorch versions have no prefix */
        return open_plain(handle, device);
    char kind = handle.size() > prefix_size ? handle[1] : '\0';
    std::string_view bytes = std::string_view(handle).substr(kind ? prefix_size : 0);
    if (kind == plain_kind && bytes.size() == sizeof(cudaIpcMemHandle_t))
        return open_plain(bytes, device);
    TORCH_CHECK(kind == virtual_kind && bytes.size() == sizeof(offer),
                "mtpool cannot open this shared tensor. If its owner uses PyTorch's expandable "
                "segments, use the same allocator in both processes.");
    return open_virtual(bytes, device);
}

} // namespace mtp::torch
