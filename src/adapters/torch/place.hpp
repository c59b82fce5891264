/* The memory of one device, or all pinned memory: its pools, figures and history. PyTorch's two
 * allocators are faces of this. Places are never destroyed, as Python frees tensors after exit().
 *
 * A request on the thread's latest stream, with no route or capture open, takes no lock and writes
 * only to the thread's own memory and the block's entries. So does a free. */
#ifndef MTP_TORCH_PLACE_HPP
#define MTP_TORCH_PLACE_HPP

#include "history.hpp"
#include "private_pools.hpp"
#include "tally.hpp"

#include <c10/core/impl/GPUTrace.h>

namespace mtp::torch
{

using c10::cuda::CUDACachingAllocator::OutOfMemoryObserver;

/* What a thread keeps for a place. */
struct thread_state {
    tally::shard *shard;
    /* Its latest queue in the main pool. */
    mtpool_stream *stream;
    c10::StreamId stream_id;
    cudaStream_t native;
    std::uint16_t queue;
};

/* By device, after the pinned place. */
inline constinit thread_local thread_state thread_states[1 + C10_COMPILE_TIME_MAX_GPUS]{};

/* Of what has come from the driver. */
struct backing_figures {
    StatArray segments;
    StatArray bytes;
    std::map<MempoolId_t, StatArray> bytes_by_pool;
    std::int64_t allocs = 0;
    std::int64_t frees = 0;
    std::int64_t retries = 0;
    std::int64_t failures = 0;
};

class place
{
  public:
    static constexpr c10::DeviceIndex pinned = -1;

    /* The options are the pinned place's. Those of devices are shared with CuPy. */
    explicit place(c10::DeviceIndex index, std::string options = {})
        : device(index), events(is_pinned() ? c10::DeviceIndex{} : index),
          options_(std::move(options))
    {
    }

    bool is_pinned() const
    {
        return device == pinned;
    }

    /* Making the main pool starts the device, so only allocating does that. */
    pool &main_pool();
    pool *main_pool_if_made() const
    {
        return main_;
    }

    /* ---- Blocks; no size is 0 ---- */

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

    /* In the pool of that id, or else where a route leads. */
    void *allocate(std::size_t size, const stream_key &key, MempoolId_t id = {});
    /* The same. It throws if the address is not free. */
    void *allocate_at(void *address, std::size_t size, const stream_key &key, MempoolId_t id = {});

    /* Both ignore an address where no block starts. */
    static void free(void *block);
    static void record_use(const void *block, const stream_key &key);

    /* ---- Steering ---- */

    void empty_cache(MempoolId_t id = {});
    /* Of the device, as the limit. Each starts with the first one. */
    void set_fraction(double fraction);
    double fraction();
    static inline std::atomic<double> first_fraction{1};
    void attach(OutOfMemoryObserver observer);

    /* ---- Figures ---- */

    void note_backing(const pool &changed, void *base, std::size_t size, bool is_backed);
    backing_figures backing();
    /* In order of creation, which NCCL needs to be the same on every rank; -1 for none. */
    std::int32_t number_of_private_chunk(const void *base);
    void reset_peaks();
    void reset_totals();

    const c10::DeviceIndex device;
    private_pools privates;
    history events;
    tally live;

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
    template <class Action> void for_each_figure(Action action);

    std::mutex making_main_;
    const std::string options_;
    std::atomic<pool *> main_{};
    static constexpr std::size_t host_page = 4096;
    static constexpr std::size_t largest_request = std::size_t{1} << 41; /* as the ledger holds */

    std::mutex lock_; /* for the rest */
    backing_figures backing_;
    std::map<const void *, std::int32_t> private_chunks_;
    std::int32_t private_chunks_ever_ = 0;
    std::vector<OutOfMemoryObserver> observers_;
};

inline void place::free(void *block)
{
    entry was = live_blocks.remove(block);
    if (!was.queue)
        return;
    const queue &used = *queues[was.queue].load(std::memory_order_relaxed);
    pool &owner = *used.owner;
    place &home = owner.home;
    tally::shard *shard = thread_states[1 + home.device].shard;
    tally::subtract(shard ? *shard : *home.own_state().shard, was.requested);
    if (home.is_observed()) [[unlikely]]
        home.report(used, block, was.requested, false);
    used.stream ? mtpool_free_async(used.stream, block) : mtpool_free(owner.handle, block);
    if (owner.is_private()) [[unlikely]]
        owner.live_count--;
}

} // namespace mtp::torch

#endif
