/* A memory_manager owns the pools, statistics and history of one device, or of all pinned memory.
 * Both of PyTorch's allocators are thin wrappers around it. Managers are never destroyed, because
 * Python frees tensors after exit().
 *
 * In this folder a "queue" is one stream's attachment to one pool (pool.hpp). A "route" sends some
 * streams' requests to a private pool, as for a graph capture or a MemPool (private_pools.hpp).
 *
 * A tensor's allocation comes from device_allocator.cpp to the inline allocate() below. That calls
 * mtpool_alloc_async() if the stream is the one that the thread used last, and no route or capture
 * is open. Other requests go to allocate_on_another_queue(). hand_out() then records the block's
 * size and queue for the free, and counts it. If the pool has no room, recover() tries to find
 * some, and otherwise throws.
 *
 * On the inline path the manager takes no lock, and writes only to the thread's own memory and to
 * the block's entries in the block table. The same holds for a free. The exceptions are an
 * allocation that may set a new peak, the free of a private pool's block, and any call while the
 * history, the profiler or the sanitizer is on. */
#ifndef MTP_TORCH_MEMORY_MANAGER_HPP
#define MTP_TORCH_MEMORY_MANAGER_HPP

#include "history.hpp"
#include "private_pools.hpp"
#include "sharded_stats.hpp"

#include <c10/core/impl/GPUTrace.h>

namespace mtp::torch
{

using c10::cuda::CUDACachingAllocator::OutOfMemoryObserver;

/* A thread's state for one manager. */
struct thread_state {
    sharded_stats::shard *shard;
    /* The stream that the thread used last in the main pool, and its queue. */
    mtpool_stream *stream;
    c10::StreamId stream_id;
    cudaStream_t native;
    std::uint16_t queue;
};

/* Index 0 is for pinned memory, and index 1 + n for device n. */
inline constinit thread_local thread_state thread_states[1 + C10_COMPILE_TIME_MAX_GPUS]{};

/* Statistics of the memory that has been obtained from the driver. */
struct backing_stats {
    StatArray segments;
    StatArray bytes;
    std::map<MempoolId_t, StatArray> bytes_by_pool;
    std::int64_t allocs = 0;
    std::int64_t frees = 0;
    std::int64_t retries = 0;
    std::int64_t failures = 0;
};

class memory_manager
{
  public:
    static constexpr c10::DeviceIndex pinned = -1;

    /* `options` is only for pinned memory. A device's options are shared with CuPy. */
    explicit memory_manager(c10::DeviceIndex index, std::string options = {})
        : device(index), events(is_pinned() ? c10::DeviceIndex{} : index),
          options_(std::move(options))
    {
    }

    bool is_pinned() const
    {
        return device == pinned;
    }

    /* Creates the main pool on first use. That initializes the device, so calls that only read
     * statistics use main_pool_if_made(). */
    pool &main_pool();
    pool *main_pool_if_made() const
    {
        return main_;
    }

    /* ---- Blocks. Sizes must not be 0. ---- */

    void *allocate(std::size_t size, c10::cuda::CUDAStream stream)
    {
        thread_state &own = thread_states[1 + device];
        if (!own.stream || own.stream_id != stream.id() || privates.has_routes() ||
            size > largest_request || (own.native && mtp_python_capture_id(own.native)))
            [[unlikely]]
            return allocate_on_another_queue(size, stream);
        void *block = mtpool_alloc_async(own.stream, rounded(size));
        return block ? hand_out(own, own.queue, block, size)
                     : recover(main_pool(), size, stream_key::of(stream));
    }

    /* Allocates from the private pool `id` if one is given, and otherwise follows the routes. */
    void *allocate(std::size_t size, const stream_key &key, MempoolId_t id = {});
    /* The same, at a given address. Throws if the address is not free. */
    void *allocate_at(void *address, std::size_t size, const stream_key &key, MempoolId_t id = {});

    /* Both functions ignore an address at which no block starts. */
    static void free(void *block);
    static void record_use(const void *block, const stream_key &key);

    /* ---- Control ---- */

    void empty_cache(MempoolId_t id = {});
    /* The memory limit, as a fraction of the device. Every device starts with first_fraction. */
    void set_fraction(double fraction);
    double fraction();
    static inline std::atomic<double> first_fraction{1};
    void attach(OutOfMemoryObserver observer);

    /* ---- Statistics ---- */

    void note_backing(const pool &changed, void *base, std::size_t size, bool is_backed);
    backing_stats backing();
    /* Returns a chunk's number in order of creation, or -1. NCCL needs this order to be the same on
     * every rank. */
    std::int32_t number_of_private_chunk(const void *base);
    void reset_peaks();
    void reset_totals();

    const c10::DeviceIndex device;
    private_pools privates;
    history events;
    sharded_stats live;

  private:
    void *hand_out(thread_state &own, std::uint16_t queue, void *block, std::size_t size)
    {
        if (!live_blocks.enter(block, {queue, size})) [[unlikely]]
            refuse_entry(queue, block);
        live.add(*own.shard, size);
        if (is_observed()) [[unlikely]]
            report(*queues[queue], block, size, true);
        return block;
    }

    bool is_observed() const
    {
        return events.is_on() || c10::impl::GPUTrace::haveState || c10::memoryProfilingEnabled();
    }

    thread_state &own_state();
    void *allocate_on_another_queue(std::size_t size, c10::cuda::CUDAStream stream);
    void *try_in(pool &target, std::size_t size, const stream_key &key, mtpool_request request);
    void *recover(pool &target, std::size_t size, const stream_key &key);
    [[noreturn]] void give_up(std::size_t size, const stream_key &key, const std::string &cause);
    [[noreturn]] static void refuse_entry(std::uint16_t queue, void *block);
    void report(const queue &used, void *block, std::size_t size, bool is_allocated);
    template <class Action> void for_each_stat(Action action);

    std::mutex making_main_;
    const std::string options_;
    std::atomic<pool *> main_{};
    static constexpr std::size_t host_page = 4096;
    /* No device has this much. The bound keeps a size from overflowing when it is rounded or
     * entered in the block table. */
    static constexpr std::size_t largest_request = std::size_t{1} << 41;

    std::mutex lock_; /* protects the members below */
    backing_stats backing_;
    std::map<const void *, std::int32_t> private_chunks_;
    std::int32_t private_chunks_ever_ = 0;
    std::vector<OutOfMemoryObserver> observers_;
};

inline void memory_manager::free(void *block)
{
    entry was = live_blocks.remove(block);
    if (!was.queue)
        return;
    const queue &used = *queues[was.queue].load(std::memory_order_relaxed);
    pool &owner = *used.owner;
    memory_manager &manager = owner.manager;
    sharded_stats::shard *shard = thread_states[1 + manager.device].shard;
    sharded_stats::subtract(shard ? *shard : *manager.own_state().shard, was.requested);
    if (manager.is_observed()) [[unlikely]]
        manager.report(used, block, was.requested, false);
    used.stream ? mtpool_free_async(used.stream, block) : mtpool_free(owner.handle, block);
    if (owner.is_private()) [[unlikely]]
        owner.live_count--;
}

} // namespace mtp::torch

#endif
