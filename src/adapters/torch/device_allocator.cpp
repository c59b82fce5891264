/* PyTorch's CUDAAllocator interface, implemented with one memory_manager for each device. */
#include "captures.hpp"
#include "sharing.hpp"
#include "snapshot.hpp"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>

namespace mtp::torch
{

using namespace c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::DeviceIndex;

/* Filled by init(), which PyTorch calls before any other thread can use the allocator. */
static constinit memory_manager *devices[C10_COMPILE_TIME_MAX_GPUS];
static constinit std::atomic<DeviceIndex> device_count;

[[noreturn, gnu::cold, gnu::noinline]] static void refuse_device(DeviceIndex device)
{
    TORCH_CHECK(false, "Invalid device argument ", +device, ": did you call init?");
}

memory_manager &device_manager(DeviceIndex device)
{
    /* Pairs with the increment in init(). */
    if (device < 0 || device >= device_count.load(std::memory_order_acquire))
        refuse_device(device);
    return *devices[device];
}

std::span<memory_manager *> device_managers()
{
    return {devices, static_cast<std::size_t>(device_count)};
}

static DeviceIndex current_device()
{
    DeviceIndex device = 0;
    C10_CUDA_CHECK(c10::cuda::GetDevice(&device));
    return device;
}

/* Programs that use the driver API rely on an allocation to leave the thread with a context. */
[[gnu::noinline]] static DeviceIndex enter_context()
{
    DeviceIndex device = current_device();
    C10_CUDA_CHECK(cudaSetDevice(device));
    return device;
}

/* Like current_device(), but avoids the lock in cudaGetDevice(). It first applies any change of
 * device that PyTorch has postponed to avoid initializing a device that is never used. */
static DeviceIndex device_for_allocation()
{
    c10::cuda::SetTargetDevice();
    int device = mtp_python_current_device();
    return device >= 0 ? static_cast<DeviceIndex>(device) : enter_context();
}

/* While caching is off, tensors come from the driver, so that tools like Compute Sanitizer see
 * them. */
static void *allocate_uncached(std::size_t size)
{
    void *block = nullptr;
    C10_CUDA_CHECK(cudaMalloc(&block, size));
    return block;
}

[[gnu::flatten]] static void free_tensor(void *block)
{
    if (has_offers.load(std::memory_order_relaxed)) [[unlikely]]
        withdraw_offer(block);
    memory_manager::free(block);
}

/* While caching is off, raw_deleter() returns this function, so it may be given a pooled block. */
static void free_uncached(void *block)
{
    if (live_blocks.find(block).queue)
        free_tensor(block);
    else
        C10_CUDA_CHECK_WARN(cudaFree(block));
}

static DataPtr owning(void *block, DeviceIndex device)
{
    return {block, block, free_tensor, {c10::kCUDA, device}};
}

static memory_manager &manager_of_block(const void *block)
{
    const queue *used = queues[live_blocks.find(block).queue];
    TORCH_CHECK(used, "invalid device pointer: ", block);
    return used->owner->manager;
}

/* The functions that only some versions of PyTorch declare have no `override`. The templates let
 * `if constexpr` skip the members that a version lacks. */
class device_allocator final : public CUDAAllocator
{
  public:
    void init(int count) override
    {
        for (; device_count < count; device_count++)
            devices[device_count] = new memory_manager(device_count);
    }

    bool initialized() override
    {
        return device_count > 0;
    }

    std::string name() override
    {
        return "mtpool";
    }

    /* ---- Blocks ---- */

    [[gnu::flatten]] DataPtr allocate(std::size_t size) override
    {
        if (!size) [[unlikely]]
            return owning(nullptr, current_device());
        graphs.notice_failures();
        DeviceIndex device = device_for_allocation();
        if (!isEnabled()) [[unlikely]] {
            void *block = allocate_uncached(size);
            return {block, block, free_uncached, {c10::kCUDA, device}};
        }
        return owning(
            device_manager(device).allocate(size, c10::cuda::getCurrentCUDAStream(device)), device);
    }

    void *raw_alloc(std::size_t size) override
    {
        return allocate(size).release_context();
    }

    void *raw_alloc_with_stream(std::size_t size, cudaStream_t stream) override
    {
        if (!size || !isEnabled())
            return raw_alloc(size);
        c10::cuda::CUDAStream current = c10::cuda::getCurrentCUDAStream(device_for_allocation());
        if (stream == current.stream())
            return raw_alloc(size);
        return device_manager(current.device_index())
            .allocate(size, stream_key::of(stream, current.device_index()));
    }

    DataPtr allocateWithAddress(std::size_t size, void *address)
    {
        stream_key key = stream_key::of(c10::cuda::getCurrentCUDAStream());
        return owning(size ? device_manager(key.device).allocate_at(address, size, key) : nullptr,
                      key.device);
    }

    void raw_delete(void *block) override
    {
        if (!isEnabled())
            return free_uncached(block);
        if (block)
            manager_of_block(block); /* throws if the pointer is invalid */
        free_tensor(block);
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return isEnabled() ? free_tensor : free_uncached;
    }

    using CUDAAllocator::recordStream;
    void recordStream(const DataPtr &data, c10::cuda::CUDAStream stream) override
    {
        if (data && data.get_deleter() == free_tensor)
            memory_manager::record_use(data.get(), stream_key::of(stream));
    }

    /* ---- Copying and sharing ---- */

    void copy_data(void *to, const void *from, std::size_t size) const override
    {
        C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
    }

    /* Only cudaMemcpyPeerAsync() can copy virtual memory between devices that are not peers. */
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            std::size_t size, cudaStream_t stream, bool are_peers) override
    {
        const pool *main = device_manager(current_device()).main_pool_if_made();
        if (are_peers || to_device == from_device || (main && !main->is_virtual()))
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    /* Only plain chunks need this call. Virtual memory is mapped for all peers from the start. */
    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override
    {
        c10::cuda::CUDAGuard on(device);
        cudaError_t error = cudaDeviceEnablePeerAccess(peer, 0);
        if (error == cudaErrorPeerAccessAlreadyEnabled)
            (void)cudaGetLastError();
        else
            C10_CUDA_CHECK(error);
    }

    void *getBaseAllocation(void *block, std::size_t *size) override
    {
        mtpool_block_info info = outermost_chunk(block);
        if (size)
            *size = info.chunk_size;
        return info.chunk_base;
    }

    ShareableHandle shareIpcHandle(void *block) override
    {
        return share(block);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        return open_shared(handle);
    }

    /* ---- Control ---- */

    void emptyCache(MempoolId_t id) override
    {
        graphs.notice_failures();
        for (memory_manager *each : device_managers())
            each->empty_cache(id);
    }

    void enable(bool is_on) override
    {
        is_enabled_ = is_on;
    }

    bool isEnabled() const override
    {
        return is_enabled_.load(std::memory_order_relaxed);
    }

    double getMemoryFraction(DeviceIndex device) override
    {
        return device_manager(device).fraction();
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                    ". Please set within [0, 1].");
        device_manager(device).set_fraction(fraction);
    }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        for (memory_manager *each : device_managers())
            each->attach(observer);
    }

    /* The observer is never needed, because no request is rejected without being tried. */
    /* NOLINTNEXTLINE(performance-unnecessary-value-param): PyTorch dictates the signature */
    void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)>)
    {
    }

    /* ---- Private pools ---- */

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            std::shared_ptr<CUDAAllocator> source) override
    {
        device_manager(device).privates.retain(id, std::move(source));
    }

    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override
    {
        device_manager(device).privates.begin_route(id, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override
    {
        device_manager(device).privates.end_route(id);
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override
    {
        device_manager(device).privates.release(id);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override
    {
        return device_manager(device).privates.use_count(id);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends) override
    {
        device_manager(device).privates.set_lends_on_oom(id, lends);
    }

    void setNoSplit(DeviceIndex device, MempoolId_t id) override
    {
        device_manager(device).privates.set_never_splits(id);
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override
    {
        const checkpoint now(device_manager(device), id);
        return now.blocks.size() == expected.size() &&
               std::ranges::all_of(now.blocks, [&](const checkpoint::block &live) {
                   return expected.contains(live.address);
               });
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override
    {
        return std::make_shared<checkpoint>(device_manager(device), id);
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        const auto *saved = dynamic_cast<const checkpoint *>(state.get());
        TORCH_CHECK(saved, "The checkpoint is of another allocator");
        memory_manager &manager = device_manager(device);
        CheckpointDelta delta;
        for (const checkpoint::block &live : checkpoint(manager, saved->id).blocks)
            free_tensor(delta.ptrs_freed.emplace_back(live.address));
        for (const auto &[address, requested, key] : saved->blocks)
            delta.dataptrs_allocd.push_back(
                owning(manager.allocate_at(address, requested, key, saved->id), device));
        return delta;
    }

    /* ---- Statistics ---- */

    /* A block counts as active exactly while it is allocated. PyTorch's `inactive_split` statistics
     * are not tracked, and stay 0. */
    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        memory_manager &manager = device_manager(device);
        backing_stats backing = manager.backing();
        DeviceStats stats;
        stats.allocation = stats.active = manager.live.stats(sharded_stats::blocks);
        stats.allocated_bytes = stats.active_bytes = manager.live.stats(sharded_stats::bytes);
        stats.requested_bytes = manager.live.stats(sharded_stats::requested_bytes);
        stats.segment = backing.segments;
        stats.reserved_bytes = backing.bytes;
        stats.num_device_alloc = backing.allocs;
        stats.num_device_free = backing.frees;
        stats.num_alloc_retries = backing.retries;
        stats.num_ooms = backing.failures;
        stats.max_split_size = -1;
        add_private_pools(stats, backing);
        return stats;
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        device_manager(device).reset_totals();
    }

    void resetPeakStats(DeviceIndex device) override
    {
        device_manager(device).reset_peaks();
    }

    /* Estimates the most that one request could get. cuDNN sizes its workspace by this, and asks
     * for less if that request fails. */
    void cacheInfo(DeviceIndex device, std::size_t *largest) override
    {
        mtpool_stats stats;
        check(mtpool_get_stats(device_manager(device).main_pool().handle, &stats, sizeof stats));
        if (!*largest)
            *largest = std::min(getMemoryInfo(device).first, stats.limit - stats.reserved);
        *largest = std::max({*largest, stats.largest_free, stats.pending});
    }

    /* The list is empty, because no segment belongs to a stream. */
    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override
    {
        return {};
    }

    /* ---- Snapshots and history ---- */

    SnapshotInfo snapshot(MempoolId_t id, bool includes_traces) override
    {
        SnapshotInfo result{};
        result.config_metadata.max_split_size = SIZE_MAX;
        for (memory_manager *each : device_managers()) {
            std::size_t active = 0;
            for (SegmentInfo &segment : segments_of(*each, id))
                active += result.segments.emplace_back(std::move(segment)).active_size;
            if (!includes_traces)
                continue;
            /* As in PyTorch, taking a snapshot is an event in the history of later snapshots. */
            result.device_traces.push_back(each->events.entries());
            if (each->events.is_on())
                each->events.note_bare(TraceEntry::SNAPSHOT, {nullptr, active, nullptr, id});
            std::ranges::move(each->events.annotations(),
                              std::back_inserter(result.external_annotations));
        }
#if MTP_TORCH_HAS_HOST_HISTORY
        if (at::HostAllocator *host = at::getHostAllocator(c10::kCUDA);
            host->is_history_enabled()) {
            result.host_segments = host->get_segments();
            if (includes_traces)
                result.host_traces = host->get_traces();
        }
#endif
        return result;
    }

    void recordHistory(bool is_on, CreateContextFn gather, std::size_t most_entries,
                       RecordContext stacks, bool clears,
                       const std::vector<std::string> &skipped) override
    {
        history::settings wanted = {is_on, gather, most_entries, stacks, {}};
        for (const std::string &action : skipped)
            wanted.skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
        for (memory_manager *each : device_managers())
            each->events.configure(wanted, clears);
    }

    bool isHistoryEnabled() override
    {
        return device_manager(current_device()).events.is_recording();
    }

    void attachAllocatorTraceTracker(AllocatorTraceTracker callback) override
    {
        for (memory_manager *each : device_managers())
            each->events.attach({callback, segments_of(*each, {})});
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &labels) override
    {
        device_manager(current_device()).events.annotate(labels);
    }

    call_stack getContextForPointer(const void *block)
    {
        return live_blocks.find(block).queue ? manager_of_block(block).events.stack_of(block)
                                             : nullptr;
    }

    template <class Entry = TraceEntry> void annotate(const void *block, const std::string &label)
    {
        if constexpr (requires { Entry::ANNOTATE; }) {
            history &events = manager_of_block(block).events;
            entry tensor = live_blocks.find(block);
            const queue &used = *queues[tensor.queue];
            events.note(Entry::ANNOTATE, {block, tensor.requested, used.key.native, used.owner->id},
                        &label);
        }
    }

    void annotateMemory(const void *block, const std::string &label)
    {
        annotate(block, label);
    }

    void pushCompileContext(std::string &context) override
    {
        compile_contexts.push_back(context);
    }

    void popCompileContext() override
    {
        if (!compile_contexts.empty())
            compile_contexts.pop_back();
    }

    bool supportsUserMetadata()
    {
        return true;
    }

    void setUserMetadata(const std::string &metadata) override
    {
        user_metadata = metadata;
    }

    std::string getUserMetadata() override
    {
        return user_metadata;
    }

  private:
    template <class Stats> static void add_private_pools(Stats &stats, backing_stats &backing)
    {
        if constexpr (requires { stats.reserved_bytes_by_private_pools; })
            stats.reserved_bytes_by_private_pools.insert(backing.bytes_by_pool.begin(),
                                                         backing.bytes_by_pool.end());
    }

    std::atomic<bool> is_enabled_{
        !c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING").value_or(false)};
};

CUDAAllocator *make_device_allocator()
{
    return new device_allocator;
}

} // namespace mtp::torch
