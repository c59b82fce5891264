/* A wrapper around a libmtpool pool, with a queue for each PyTorch stream that has used the
 * pool. */
#ifndef MTP_TORCH_POOL_HPP
#define MTP_TORCH_POOL_HPP

#include "adapters/python/shared.h"
#include "block_table.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <mtpool/allocator.hpp>

#include <map>
#include <memory>
#include <shared_mutex>

namespace mtp::torch
{

using c10::MempoolId_t;
using c10::cuda::CUDACachingAllocator::CUDAAllocator;

class memory_manager;
class pool;

/* Identifies a stream. The default value means no stream, which is how pinned memory is
 * allocated. */
struct stream_key {
    cudaStream_t native = nullptr;
    c10::DeviceIndex device = -1;
    /* The owner of an external stream may destroy it at any time. PyTorch's own never end. */
    bool is_external = false;

    static stream_key of(c10::cuda::CUDAStream stream);
    /* For a bare handle, which may belong to PyTorch or to another library. */
    static stream_key of(cudaStream_t native, c10::DeviceIndex device);

    /* Stands for every stream. It is attached as an unnamed stream, so a block that it has used
     * waits for all work that is queued when the block is freed. */
    static stream_key any()
    {
        return {nullptr, 0, true};
    }

    auto operator<=>(const stream_key &) const = default;
};

/* One stream's attachment to one pool. */
struct queue {
    pool *owner;
    stream_key key;
    mtpool_stream *stream; /* null for no stream, and for the per-thread default stream */
    std::uint16_t number;
};

/* All queues, by number. A queue lives as long as its pool, and therefore outlives its blocks. */
inline constinit std::atomic<queue *> queues[1 << 16];

/* The number of PyTorch's captures that are open, on all devices. */
inline constinit std::atomic<int> open_captures;
/* It grows when one of PyTorch's captures ends, and when another library's capture allocates. */
inline constinit std::atomic<std::uint64_t> capture_clock;

/* Turns the failure of a C call into PyTorch's exception. */
void check(mtpool_status status);

class pool
{
  public:
    /* Wraps a manager's main pool, which is never destroyed. CuPy may have used it already. */
    pool(memory_manager &where, mtpool *shared);
    /* Creates a private pool for one stream. Its chunks come from `source`, if that is not null. */
    pool(pool &parent, MempoolId_t private_id, std::shared_ptr<CUDAAllocator> source,
         const stream_key &its_stream, std::size_t size_of_chunks);
    ~pool();

    /* Returns the stream's queue, and attaches the stream on first use. */
    const queue &queue_for(const stream_key &key);
    /* Returns the queue's stream. For the per-thread default stream, that is the calling
     * thread's. */
    mtpool_stream *stream_of(const queue &which) const;

    /* Returns the pool's extents in address order. */
    std::vector<mtpool_extent> walk() const;
    /* Does nothing while a capture is open. */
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

    /* A graph that was captured before the pool existed cannot know its addresses. */
    bool may_be_used_by_graphs() const
    {
        return capture_clock != clock_at_creation_;
    }

    /* Whether its chunks are blocks of the main pool, and so are already counted there. */
    bool borrows() const
    {
        return is_private() && !source_.alloc && !is_virtual_;
    }

    memory_manager &manager;
    const MempoolId_t id{};
    const stream_key only_stream;     /* the one stream that allocates from a private pool */
    const std::size_t chunk_size = 0; /* if not 0, every block takes a whole chunk of this size */
    mtpool *handle = nullptr;
    /* The number of live blocks, counted only in a private pool. It is decremented after the free
     * has finished, so the pool may be destroyed when it is 0. */
    std::atomic<std::size_t> live_count{};

  private:
    void adopt(mtpool *created);
    static mtpool_status take_chunk(void *self, std::size_t size, void **base) noexcept;
    static mtpool_status return_chunk(void *self, void *base, std::size_t size) noexcept;
    mtpool_stream *attach(const stream_key &key) const;

    mtpool_source source_{};
    std::shared_ptr<CUDAAllocator> allocator_; /* a MemPool's allocator, which source_ calls */
    bool is_virtual_ = false;
    const std::uint64_t clock_at_creation_ = capture_clock;
    std::shared_mutex lock_;
    std::map<stream_key, queue> queues_;
    std::shared_ptr<mtpool> owned_; /* declared last, so that it is destroyed first */
};

/* A pool can detect a capture only on streams that are attached by their handle. If the given
 * stream is capturing, this guard keeps the capture gate closed, so that the pool does not wait for
 * the device. */
class capture_guard
{
  public:
    capture_guard(const pool &main, cudaStream_t stream);
    /* For the calling thread's current stream. */
    explicit capture_guard(const pool &main);
    capture_guard(const capture_guard &) = delete;
    ~capture_guard();

    const std::uint64_t capture; /* the capture's id, or 0 */

  private:
    mtpool *pool_;
};

} // namespace mtp::torch

#endif
