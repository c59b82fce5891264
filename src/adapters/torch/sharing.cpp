#include "sharing.hpp"

#include <c10/cuda/CUDAGuard.h>

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

namespace mtp::torch
{

/* A handle is PyTorch's two bytes, version and kind, and then the kind's own. */
constexpr char handle_version = 1;
constexpr char plain_kind = 'c';
constexpr char virtual_kind = 'm';
constexpr std::size_t prefix_size = 2;

/* The pieces follow. PyTorch caches by handle, and descriptors are reused, hence the serial. */
struct export_header {
    std::int64_t process;
    std::uint64_t serial;
};

struct descriptors : std::vector<mtpool_piece> {
    descriptors() = default;
    descriptors(descriptors &&) = default;
    ~descriptors()
    {
        for (const mtpool_piece &piece : *this)
            close(piece.descriptor);
    }
};

struct exported_block {
    std::vector<std::shared_ptr<descriptors>> pieces;
    c10::cuda::CUDACachingAllocator::ShareableHandle handle;
};

static std::mutex sharing_lock;
static auto &exports = *new std::unordered_map<void *, exported_block>;
/* By address. A thousand small tensors in one piece share its descriptor. */
static auto &exported_pieces = *new std::unordered_map<const char *, std::weak_ptr<descriptors>>;

static std::string bytes_of(const void *data, std::size_t size)
{
    return {static_cast<const char *>(data), size};
}

static entry entry_of_block(const void *block)
{
    entry found = live_blocks.find(block);
    TORCH_CHECK(found.lane, "invalid device pointer: ", block);
    return found;
}

static pool &pool_with_chunk(entry tensor)
{
    pool &owner = *lanes[tensor.lane].load()->owner;
    return owner.borrows() ? owner.home.main_pool() : owner;
}

mtpool_block_info outermost_chunk(const void *block)
{
    mtpool_block_info info;
    check(mtpool_query(pool_with_chunk(entry_of_block(block)).handle, block, &info, sizeof info));
    return info;
}

/* ---- The owner's side ---- */

static exported_block export_block(mtpool *owner, void *block, std::size_t size)
{
    static std::uint64_t serial;
    std::size_t count = 0;
    std::size_t offset = 0;
    check(mtpool_export(owner, block, size, nullptr, &count, &offset));
    std::vector<mtpool_piece> pieces(count);
    check(mtpool_export(owner, block, size, pieces.data(), &count, &offset));

    exported_block result;
    const char *address = static_cast<char *>(block) - offset;
    for (mtpool_piece &piece : pieces) {
        auto fresh = std::make_shared<descriptors>();
        fresh->push_back(piece);
        std::weak_ptr<descriptors> &known = exported_pieces[address];
        if (known.expired())
            known = fresh;
        piece = result.pieces.emplace_back(known)->front();
        address += piece.size;
    }
    const export_header header = {getpid(), ++serial};
    result.handle = {static_cast<std::ptrdiff_t>(offset),
                     std::string{handle_version, virtual_kind} + bytes_of(&header, sizeof header) +
                         bytes_of(pieces.data(), count * sizeof(mtpool_piece))};
    return result;
}

c10::cuda::CUDACachingAllocator::ShareableHandle share(void *block)
{
    entry tensor = entry_of_block(block);
    pool &owner = pool_with_chunk(tensor);
    if (owner.is_virtual()) {
        std::lock_guard locked(sharing_lock);
        has_exports = true;
        if (!exports.contains(block))
            exports.emplace(block, export_block(owner.handle, block, tensor.requested));
        return exports[block].handle;
    }
    c10::cuda::CUDAGuard on(owner.home.device);
    auto *chunk = static_cast<char *>(outermost_chunk(block).chunk_base);
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, chunk));
    return {static_cast<char *>(block) - chunk,
            std::string{handle_version, plain_kind} + bytes_of(&handle, sizeof handle)};
}

[[gnu::noinline]] void end_export(void *block)
{
    std::lock_guard locked(sharing_lock);
    exports.erase(block);
    has_exports = !exports.empty();
    if (exports.empty())
        exported_pieces.clear();
}

/* ---- The other side ---- */

/* The driver counts the openings of a handle. */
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

static descriptors copy_descriptors(pid_t process, const std::vector<mtpool_piece> &theirs)
{
    auto call = [&](long number, auto... arguments) {
        long descriptor = syscall(number, arguments..., 0);
        TORCH_CHECK(descriptor >= 0, "mtpool: cannot open a tensor of process ", process, ": ",
                    std::strerror(errno), ". With virtual=on that takes Linux 5.6 and leave to ",
                    "trace that process; without virtual=on it takes neither.");
        return static_cast<int>(descriptor);
    };
    descriptors owner;
    owner.push_back({call(SYS_pidfd_open, process), 0});
    descriptors ours;
    for (const mtpool_piece &piece : theirs)
        ours.push_back({call(SYS_pidfd_getfd, owner[0].descriptor, piece.descriptor), piece.size});
    return ours;
}

/* The device's main pool need not be virtual. This one never holds memory. */
static mtpool *importer_for(c10::DeviceIndex device)
{
    static mtpool *importers[C10_COMPILE_TIME_MAX_GPUS];
    std::lock_guard locked(sharing_lock);
    if (!importers[device])
        importers[device] =
            mtpool_create(c10::str("cuda:", +device).c_str(), "name=torch-imports,virtual=on");
    TORCH_CHECK(importers[device], mtpool_last_error());
    return importers[device];
}

static std::shared_ptr<void> open_virtual(std::string_view bytes, c10::DeviceIndex device)
{
    export_header header;
    std::memcpy(&header, bytes.data(), sizeof header);
    std::vector<mtpool_piece> pieces((bytes.size() - sizeof header) / sizeof(mtpool_piece));
    std::memcpy(pieces.data(), &bytes[sizeof header], pieces.size() * sizeof(mtpool_piece));

    mtpool *importer = importer_for(device);
    descriptors ours = copy_descriptors(static_cast<pid_t>(header.process), pieces);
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
    if (handle.size() == sizeof(cudaIpcMemHandle_t)) /* from before PyTorch had a prefix */
        return open_plain(handle, device);
    char kind = handle.size() > prefix_size ? handle[1] : '\0';
    std::string_view bytes = std::string_view(handle).substr(kind ? prefix_size : 0);
    if (kind == plain_kind && bytes.size() == sizeof(cudaIpcMemHandle_t))
        return open_plain(bytes, device);
    TORCH_CHECK(kind == virtual_kind && bytes.size() > sizeof(export_header),
                "mtpool cannot open this shared tensor. If its owner uses PyTorch's expandable "
                "segments, use the same allocator in both processes.");
    return open_virtual(bytes, device);
}

} // namespace mtp::torch
