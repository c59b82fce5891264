#include "pool.hpp"

#include "memory_manager.hpp"
#include "thread_stream.hpp"

#include <c10/cuda/CUDAGuard.h>

#include <dlfcn.h>

namespace mtp::torch
{

void check(mtpool_status status)
{
    TORCH_CHECK(status == MTPOOL_OK, mtpool_last_error());
}

/* An external stream's id is its handle. PyTorch's own streams have odd ids, except for the default
 * stream, whose id is 0. */
stream_key stream_key::of(c10::cuda::CUDAStream stream)
{
    if (stream.id() != 0 && stream.id() % 2 == 0)
        return of(stream.stream(), stream.device_index());
    return {stream.stream(), stream.device_index(), false};
}

stream_key stream_key::of(cudaStream_t native, c10::DeviceIndex device)
{
    native = native == cudaStreamLegacy ? nullptr : native;
    return {native, device, !mtp_python_stream_lasts(native)};
}

/* ---- Construction and destruction ---- */

void pool::adopt(mtpool *created)
{
    TORCH_CHECK(created, mtpool_last_error());
    owned_.reset(handle = created, mtpool_destroy);
    mtpool_stats stats;
    check(mtpool_get_stats(handle, &stats, sizeof stats));
    is_virtual_ = stats.page_size != 0;
    auto on_backing = [](void *self, void *base, std::size_t size, int is_backed) noexcept {
        auto *changed = static_cast<pool *>(self);
        changed->manager.note_backing(*changed, base, size, is_backed);
    };
    check(mtpool_on_backing(handle, on_backing, this));
}

pool::pool(memory_manager &where, mtpool *shared) : manager(where)
{
    adopt(shared);
    const void *last_chunk = nullptr;
    for (const mtpool_extent &held : walk()) {
        if (is_virtual_)
            manager.note_backing(*this, held.base, held.size, true);
        else if (std::exchange(last_chunk, held.chunk_base) != held.chunk_base)
            manager.note_backing(*this, held.chunk_base, held.chunk_size, true);
    }
}

/* Tools such as torch_memory_saver preload a cudaMalloc of their own, and expect the memory of
 * MemPools and graphs to come through it. */
static bool is_cuda_malloc_replaced()
{
    auto library_of = [](const char *symbol) {
        Dl_info found{};
        dladdr(dlsym(RTLD_DEFAULT, symbol), &found);
        return found.dli_fbase;
    };
    static const bool is_replaced = library_of("cudaMalloc") != library_of("cudaGetLastError");
    return is_replaced;
}

/* Gets a chunk from the MemPool's allocator or from cudaMalloc(). The C library calls this, so no
 * exception may escape. */
mtpool_status pool::take_chunk(void *self, std::size_t size, void **base) noexcept
{
    const auto &taker = *static_cast<pool *>(self);
    *base = nullptr;
    try {
        c10::cuda::CUDAGuard on(taker.manager.device);
        c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        if (taker.allocator_) {
            *base = taker.allocator_->raw_alloc(size);
        } else if (cudaMalloc(base, size) != cudaSuccess) {
            (void)cudaGetLastError();
            *base = nullptr;
        }
    } catch (const std::exception &failure) {
        TORCH_WARN("The allocator of a MemPool failed: ", failure.what());
    }
    return *base ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

mtpool_status pool::return_chunk(void *self, void *base, std::size_t) noexcept
{
    const auto &giver = *static_cast<pool *>(self);
    try {
        c10::cuda::CUDAGuard on(giver.manager.device);
        if (giver.allocator_)
            giver.allocator_->raw_delete(base);
        else
            C10_CUDA_CHECK(cudaFree(base));
        return MTPOOL_OK;
    } catch (const std::exception &failure) {
        TORCH_WARN("The allocator of a MemPool failed: ", failure.what());
        return MTPOOL_DRIVER_ERROR;
    }
}

pool::pool(pool &parent, MempoolId_t private_id, std::shared_ptr<CUDAAllocator> source,
           const stream_key &its_stream, std::size_t size_of_chunks)
    : manager(parent.manager), id(std::move(private_id)), only_stream(its_stream),
      chunk_size(size_of_chunks), allocator_(std::move(source))
{
    if (allocator_ || (!manager.is_pinned() && is_cuda_malloc_replaced()))
        source_ = {sizeof source_, take_chunk, return_chunk};
    /* A source guarantees only the driver's alignment, and asking for more would cost an extra page
     * in each chunk. */
    std::string options =
        c10::str("name=torch-private-", id.first, "-", id.second,
                 chunk_size ? ",growth=0" : ",virtual=on", source_.alloc ? ",alignment=256" : "");
    adopt(mtpool_create_private(parent.handle, source_.alloc ? &source_ : nullptr, this,
                                options.c_str()));
}

pool::~pool()
{
    for (auto &[key, ended] : queues_)
        queues[ended.number] = nullptr;
}

/* ---- Queues ---- */

/* To a pool, the null handle means the default stream of the pool's own device. The default stream
 * of another device is fenced through a blocking stream on that device, because a blocking stream's
 * work is ordered after the default stream's. */
static cudaStream_t follower_of_default_stream(c10::DeviceIndex device)
{
    static std::mutex lock;
    static cudaStream_t followers[C10_COMPILE_TIME_MAX_GPUS];
    std::lock_guard locked(lock);
    if (!followers[device]) {
        c10::cuda::CUDAGuard on(device);
        C10_CUDA_CHECK(cudaStreamCreate(&followers[device]));
    }
    return followers[device];
}

mtpool_stream *pool::attach(const stream_key &key) const
{
    bool is_elsewhere = !manager.is_pinned() && key.device != manager.device;
    if (key.device < 0 || (key.native == cudaStreamPerThread && !is_elsewhere))
        return nullptr;
    /* The pool's device-wide fences cover another device only after a stream of that device has
     * been attached. */
    if (is_elsewhere)
        TORCH_CHECK(mtpool_stream_attach(handle, c10::cuda::getStreamFromPool(false, key.device)),
                    mtpool_last_error());
    if (!key.is_external)
        mtp_python_note_lasting_stream(key.native);
    /* A private pool's stream may be capturing, and the driver then refuses to name its device. */
    bool is_unnamed = (is_private() && key == only_stream) || key == stream_key::any();
    mtpool_stream *stream =
        is_unnamed        ? nullptr
        : key.is_external ? mtpool_stream_attach_weak(handle, key.native)
        : is_elsewhere && !key.native
            ? mtpool_stream_attach(handle, follower_of_default_stream(key.device))
            : mtpool_stream_attach(handle, key.native);
    /* An external stream may belong to a context that the pool cannot fence. */
    if (!stream && (is_unnamed || key.is_external))
        stream = mtpool_stream_attach_unnamed(handle);
    TORCH_CHECK(stream, mtpool_last_error());
    return stream;
}

const queue &pool::queue_for(const stream_key &key)
{
    {
        std::shared_lock reading(lock_);
        if (auto known = queues_.find(key); known != queues_.end())
            return known->second;
    }
    std::lock_guard writing(lock_);
    if (auto known = queues_.find(key); known != queues_.end())
        return known->second;
    queue &added = queues_[key] = {this, key, attach(key), 0};
    while (++added.number)
        if (queue *none = nullptr; queues[added.number].compare_exchange_strong(none, &added))
            return added;
    queues_.erase(key);
    TORCH_CHECK(false, "mtpool: more than ", std::size(queues) - 1, " streams in all pools");
}

mtpool_stream *pool::stream_of(const queue &which) const
{
    return which.stream || which.key.device < 0 ? which.stream
                                                : thread_stream(owned_, which.key.native);
}

/* ---- Walking and trimming ---- */

std::vector<mtpool_extent> pool::walk() const
{
    std::vector<mtpool_extent> extents;
    auto append = [](void *list, const mtpool_extent *extent) noexcept {
        static_cast<std::vector<mtpool_extent> *>(list)->push_back(*extent);
    };
    check(mtpool_walk(handle, append, &extents));
    return extents;
}

void pool::trim(std::size_t keep) const
{
    if (mtpool_status status = mtpool_trim(handle, keep); status != MTPOOL_NOT_READY)
        check(status);
}

/* ---- Captures ---- */

/* Returns the calling thread's current stream if a synchronize by this pool could wait for it, and
 * otherwise null. */
static cudaStream_t current_stream_in_reach(const pool &main)
{
    int device = mtp_python_current_device();
    bool reaches_all = main.manager.is_pinned() || main.is_virtual();
    return device < 0 || (device != main.manager.device && !reaches_all)
               ? nullptr
               : c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device)).stream();
}

capture_guard::capture_guard(const pool &main, cudaStream_t stream)
    : capture(mtp_python_capture_id(stream)), pool_(main.handle)
{
    if (capture)
        check(mtpool_capture_gate_close(pool_));
}

capture_guard::capture_guard(const pool &main) : capture_guard(main, current_stream_in_reach(main))
{
}

capture_guard::~capture_guard()
{
    if (capture)
        mtpool_capture_gate_open(pool_);
}

} // namespace mtp::torch
