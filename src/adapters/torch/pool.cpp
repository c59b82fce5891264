#include "pool.hpp"

#include "adapters/thread_stream.hpp"
#include "place.hpp"

#include <c10/cuda/CUDAGuard.h>

namespace mtp::torch
{

void check(mtpool_status status)
{
    TORCH_CHECK(status == MTPOOL_OK, mtpool_last_error());
}

/* An external stream's id is its handle. PyTorch's own have odd ones, or 0 for the default. */
stream_key stream_key::of(c10::cuda::CUDAStream stream)
{
    return {stream.stream(), stream.device_index(), stream.id() != 0 && stream.id() % 2 == 0};
}

/* ---- Making and ending ---- */

void pool::adopt(mtpool *created)
{
    TORCH_CHECK(created, mtpool_last_error());
    owned_.reset(handle = created, mtpool_destroy);
    auto on_backing = [](void *self, void *base, std::size_t size, int is_backed) noexcept {
        auto *changed = static_cast<pool *>(self);
        changed->home.note_backing(*changed, base, size, is_backed);
    };
    check(mtpool_on_backing(handle, on_backing, this));
}

pool::pool(place &where, const std::string &name, const std::string &options) : home(where)
{
    adopt(mtpool_create(name.c_str(), options.c_str()));
    mtpool_stats stats;
    check(mtpool_get_stats(handle, &stats, sizeof stats));
    is_virtual_ = stats.page_size != 0;
    for (const mtpool_extent &reserve : walk())
        home.note_backing(*this, reserve.base, reserve.size, true);
}

pool::pool(pool &parent, MempoolId_t private_id, std::shared_ptr<CUDAAllocator> source,
           const stream_key &its_stream, std::size_t size_of_chunks)
    : home(parent.home), id(std::move(private_id)), only_stream(its_stream),
      chunk_size(size_of_chunks), source_(std::move(source))
{
    /* No exception may pass through the library. */
    const mtpool_source calls = {
        .struct_size = sizeof calls,
        .alloc =
            [](void *self, std::size_t size, void **base) {
                try {
                    c10::cuda::CUDAGuard on(static_cast<pool *>(self)->home.device);
                    c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
                    *base = static_cast<pool *>(self)->source_->raw_alloc(size);
                } catch (const std::exception &failure) {
                    TORCH_WARN("The allocator of a MemPool failed: ", failure.what());
                    *base = nullptr;
                }
                return *base ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
            },
        .free =
            [](void *self, void *base, std::size_t) {
                try {
                    c10::cuda::CUDAGuard on(static_cast<pool *>(self)->home.device);
                    static_cast<pool *>(self)->source_->raw_delete(base);
                    return MTPOOL_OK;
                } catch (const std::exception &failure) {
                    TORCH_WARN("The allocator of a MemPool failed: ", failure.what());
                    return MTPOOL_DRIVER_ERROR;
                }
            },
    };
    std::string options =
        c10::str("name=torch-private-", id.first, "-", id.second, chunk_size ? ",growth=0" : "");
    adopt(mtpool_create_private(parent.handle, source_ ? &calls : nullptr, this, options.c_str()));
}

pool::~pool()
{
    for (auto &[key, ended] : lanes_)
        lanes[ended.number] = nullptr;
}

/* ---- Lanes ---- */

mtpool_stream *pool::attach(const stream_key &key) const
{
    bool is_elsewhere = !home.is_pinned() && key.device != home.device;
    if (key.device < 0 || (key.native == cudaStreamPerThread && !is_elsewhere))
        return nullptr;
    /* The pool's fences for the whole device cover another once it has seen a stream of that one.
     */
    if (is_elsewhere)
        TORCH_CHECK(mtpool_stream_attach(handle, c10::cuda::getStreamFromPool(false, key.device)),
                    mtpool_last_error());
    /* A private pool's stream may be capturing, and the driver will then not tell its device. */
    bool is_unnamed = key.is_external || is_elsewhere || (is_private() && key == only_stream);
    mtpool_stream *stream = is_unnamed ? mtpool_stream_attach_unnamed(handle)
                                       : mtpool_stream_attach(handle, key.native);
    TORCH_CHECK(stream, mtpool_last_error());
    return stream;
}

const lane &pool::lane_for(const stream_key &key)
{
    {
        std::shared_lock reading(lock_);
        if (auto known = lanes_.find(key); known != lanes_.end())
            return known->second;
    }
    std::lock_guard writing(lock_);
    if (auto known = lanes_.find(key); known != lanes_.end())
        return known->second;
    lane &added = lanes_[key] = {this, key, attach(key), 0};
    while (++added.number)
        if (lane *none = nullptr; lanes[added.number].compare_exchange_strong(none, &added))
            return added;
    lanes_.erase(key);
    TORCH_CHECK(false, "mtpool: more than ", std::size(lanes) - 1, " streams in all pools");
}

mtpool_stream *pool::stream_of(const lane &which) const
{
    return which.stream || which.key.device < 0 ? which.stream
                                                : thread_stream(owned_, which.key.native);
}

/* ---- The rest ---- */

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

} // namespace mtp::torch
