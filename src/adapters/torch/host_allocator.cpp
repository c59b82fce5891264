/* PyTorch's HostAllocator interface, which provides pinned memory. */
#include "captures.hpp"
#include "snapshot.hpp"

#include <cstring>
#include <thread>

namespace mtp::torch
{

static void free_pinned(void *block)
{
    graphs.free(block);
}

class host_allocator final : public at::HostAllocator
{
  public:
    explicit host_allocator(std::string options)
        : pinned_(memory_manager::pinned, std::move(options))
    {
    }

    memory_manager &manager()
    {
        return pinned_;
    }

    /* ---- Blocks ---- */

    c10::DataPtr allocate(std::size_t size) override
    {
        graphs.notice_failures();
        if (size && open_captures) [[unlikely]]
            return allocate_beside_capture(size);
        return owning(size ? pinned_.allocate(size, stream_key{}) : nullptr);
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return free_pinned;
    }

    void copy_data(void *to, const void *from, std::size_t size) const override
    {
        std::memcpy(to, from, size);
    }

    /* `context` is the start of the block, unless the tensor was made from a bare address. */
    bool record_event(void *address, void *context, c10::Stream stream) override
    {
        void *block = is_block(context) ? context : block_around(address);
        if (block && !(open_captures && graphs.note_use(block, stream)))
            memory_manager::record_use(block, stream_key::of(c10::cuda::CUDAStream(stream)));
        return block != nullptr;
    }

    void empty_cache() override
    {
        pinned_.empty_cache();
    }

    /* ---- Graphs ---- */

    void begin_allocate_to_pool(MempoolId_t id, captures::filter is_capturing) override
    {
        pinned_.privates.retain(id);
        graphs.begin(id, std::move(is_capturing));
    }

    void end_allocate_to_pool(MempoolId_t id) override
    {
        graphs.end(id);
    }

    void release_pool(MempoolId_t id) override
    {
        pinned_.privates.release(id);
        if (pinned_.privates.use_count(id))
            return;
        graphs.release(id);
        std::unique_lock locked(lock_);
        bool was_host_pool = host_pools_.erase(id);
        locked.unlock();
        /* A graph's pool may be released at any moment, so its memory is left for the next
         * empty_cache(). A HostMemPool gives its memory back now. */
        if (was_host_pool)
            pinned_.empty_cache(id);
    }

    /* ---- HostMemPool ---- */

    void create_pool(MempoolId_t id)
    {
        pinned_.privates.retain(id);
        std::lock_guard locked(lock_);
        host_pools_.insert(id);
    }

    bool is_host_mem_pool(MempoolId_t id)
    {
        std::lock_guard locked(lock_);
        return host_pools_.contains(id);
    }

    bool retain_pool(MempoolId_t id)
    {
        bool is_live = is_host_mem_pool(id);
        if (is_live)
            pinned_.privates.retain(id);
        return is_live;
    }

    void begin_allocate_current_thread_to_pool(MempoolId_t id)
    {
        TORCH_CHECK(is_host_mem_pool(id), "Pool (", id.first, ", ", id.second,
                    ") is not a live HostMemPool");
        pinned_.privates.begin_route(id, [thread = std::this_thread::get_id()](cudaStream_t) {
            return std::this_thread::get_id() == thread;
        });
    }

    void end_allocate_current_thread_to_pool(MempoolId_t id)
    {
        pinned_.privates.end_route(id);
        release_pool(id);
    }

    int get_pool_use_count(MempoolId_t id)
    {
        return pinned_.privates.use_count(id);
    }

    /* ---- Statistics. In PyTorch's host statistics, "allocated" means reserved. ---- */

    at::HostStats get_stats() override
    {
        backing_stats backing = pinned_.backing();
        at::HostStats stats;
        stats.active_requests = pinned_.live.stats(sharded_stats::blocks)[any_size];
        stats.active_bytes = pinned_.live.stats(sharded_stats::bytes)[any_size];
        stats.allocations = backing.segments[any_size];
        stats.allocated_bytes = backing.bytes[any_size];
        stats.num_host_alloc = backing.allocs;
        stats.num_host_free = backing.frees;
        return stats;
    }

    void reset_accumulated_stats() override
    {
        pinned_.reset_totals();
    }

    void reset_peak_stats() override
    {
        pinned_.reset_peaks();
    }

#if MTP_TORCH_HAS_HOST_HISTORY
    void record_history(bool is_on, CreateContextFn gather, std::size_t most_entries,
                        RecordContext stacks, bool clears) override
    {
        pinned_.events.configure({is_on, gather, most_entries, stacks, {}}, clears);
    }

    bool is_history_enabled() const override
    {
        return pinned_.events.is_on();
    }

    /* PyTorch never splits a pinned segment, so each block is reported as a segment. */
    std::vector<c10::CachingDeviceAllocator::HostSegmentInfo> get_segments() override
    {
        std::vector<c10::CachingDeviceAllocator::HostSegmentInfo> result;
        for (SegmentInfo &segment : segments_of(pinned_, {})) {
            for (const auto &block : segment.blocks) {
                auto &added = result.emplace_back();
                added.address = segment.address;
                added.size = block.size;
#if TORCH_VERSION_MINOR >= 16
                added.requested_size = block.requested_size;
#endif
                added.allocated = added.active = block.allocated;
                added.owner_private_pool_id = segment.owner_private_pool_id;
                added.context_when_allocated = block.context_when_allocated;
                segment.address += block.size;
            }
        }
        return result;
    }

    std::vector<TraceEntry> get_traces() override
    {
        return pinned_.events.entries();
    }
#endif

  private:
    static c10::DataPtr owning(void *block)
    {
        return {block, block, free_pinned, c10::kCPU};
    }

    /* Allocates while some capture is open. Not every kernel records its use of pinned memory. So
     * blocks that a capture allocates come from its graph's pool, where only that graph's captures
     * reuse them. A block that is routed to a HostMemPool is recorded as used by the capture
     * instead. */
    c10::DataPtr allocate_beside_capture(std::size_t size)
    {
        c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        bool is_routed = pinned_.privates.has_routes();
        c10::DataPtr result = owning(pinned_.allocate(
            size, stream_key{}, is_routed ? MempoolId_t{} : graphs.pool_of(stream)));
        if (is_routed)
            graphs.note_use(result.get(), stream);
        return result;
    }

    bool is_block(const void *address)
    {
        const queue *used = queues[live_blocks.find(address).queue];
        return used && &used->owner->manager == &pinned_;
    }

    void *block_around(void *address)
    {
        mtpool_block_info info;
        auto holds = [&](const pool *owner) {
            return owner && mtpool_query(owner->handle, address, &info, sizeof info) == MTPOOL_OK &&
                   is_block(info.base);
        };
        for (const auto &owner : pinned_.privates.pools())
            if (holds(owner.get()))
                return info.base;
        return holds(pinned_.main_pool_if_made()) ? info.base : nullptr;
    }

    memory_manager pinned_;
    std::mutex lock_;
    std::set<MempoolId_t> host_pools_;
};

static constinit host_allocator *installed;

at::HostAllocator *make_host_allocator(std::string options)
{
    return installed = new host_allocator(std::move(options));
}

memory_manager &pinned_manager()
{
    return installed->manager();
}

} // namespace mtp::torch
