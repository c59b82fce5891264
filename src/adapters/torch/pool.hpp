/* One of libmtpool's pools, with a queue for each of PyTorch's streams that has used it. */
#ifndef MTP_TORCH_POOL_HPP
#define MTP_TORCH_POOL_HPP

#include "adapters/python/shared.h"
#include "ledger.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <mtpool/allocator.hpp>

#include <map>
#include <memory>
#include <shared_mutex>

namespace mtp::torch
{

using c10::MempoolId_t;
using c10::cuda::CUDACachingAllocator::CUDAAllocator;

class place;
class pool;

/* Pinned memory is allocated on no stream, which is the default here. */
struct stream_key {
    cudaStream_t native = nullptr;
    c10::DeviceIndex device = -1;
    bool is_external =
        false; /* its owner may destroy it at any time; PyTorch's own live for ever */

    static stream_key of(c10::cuda::CUDAStream stream);
    /* For a bare handle, which may be anybody's. */
    static stream_key of(cudaStream_t native, c10::DeviceIndex device);

    /* An unnamed stream waits for all that is queued when its block is freed. */
    static stream_key any()
    {
        return {nullptr, 0, true};
    }

    auto operator<=>(const stream_key &) const = default;
};

struct queue {
    pool *owner;
    stream_key key;
    mtpool_stream *stream; /* null for none, and for the per-thread default stream */
    std::uint16_t number;
};

/* By number. A queue lasts as long as its pool, and so as long as its blocks. */
inline constinit std::atomic<queue *> queues[1 << 16];

/* On any device. */
inline constinit std::atomic<int> open_captures;

/* Turns the failure of a C call into PyTorch's exception. */
void check(mtpool_status status);

class pool
{
  public:
    /* A place's main pool, which lasts for ever. CuPy may have used it already. */
    pool(place &where, mtpool *shared);
    /* A private one for one stream, on the memory of `source` if there is one. */
    pool(pool &parent, MempoolId_t private_id, std::shared_ptr<CUDAAllocator> source,
         const stream_key &its_stream, std::size_t size_of_chunks);
    ~pool();

    const queue &queue_for(const stream_key &key);
    /* For the calling thread. */
    mtpool_stream *stream_of(const queue &which) const;

    /* The extents in order of address. */
    std::vector<mtpool_extent> walk() const;
    /* It does nothing while a capture is open. */
    void trim(std::size_t keep) const;

    /* Whether it maps pages into reserved ranges. */
    bool is_virtual() const
    {
        return is_virtual_;
    }

    bool is_private() const
    {
        return id != MempoolId_t{};
    }

    /* Whether its memory is counted already, as blocks of the main pool. */
    bool borrows() const
    {
        return is_private() && !source_.alloc && !is_virtual_;
    }

    place &home;
    const MempoolId_t id{};
    const stream_key only_stream;     /* that allocates from a private pool */
    const std::size_t chunk_size = 0; /* if not 0, every block takes a whole chunk of this size */
    mtpool *handle = nullptr;
    /* Kept in a private pool alone, which may be destroyed when it is 0. It falls after the free.
     */
    std::atomic<std::size_t> live_count{};

  private:
    void adopt(mtpool *created);
    static mtpool_status take_chunk(void *self, std::size_t size, void **base) noexcept;
    static mtpool_status return_chunk(void *self, void *base, std::size_t size) noexcept;
    mtpool_stream *attach(const stream_key &key) const;

    mtpool_source source_{};
    std::shared_ptr<CUDAAllocator> allocator_; /* of a MemPool; the source may call it */
    bool is_virtual_ = false;
    std::shared_mutex lock_;
    std::map<stream_key, queue> queues_;
    std::shared_ptr<mtpool> owned_; /* last, so that it ends first */
};

/* A pool asks only the streams that it has by name whether they are capturing. While this exists
 * it does not wait for the device either, if the given stream is. */
class capture_guard
{
  public:
    capture_guard(const pool &main, cudaStream_t stream);
    /* For the calling thread's current stream. */
    explicit capture_guard(const pool &main);
    capture_guard(const capture_guard &) = delete;
    ~capture_guard();

    const std::uint64_t capture; /* 0 for none */

  private:
    mtpool *pool_;
};

} // namespace mtp::torch

#endif
