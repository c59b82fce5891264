/* PyTorch's CUDAAllocator, on a place for each device. */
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

/* Filled by init(), which PyTorch calls before any other thread can be here. */
static constinit place *devices[C10_COMPILE_TIME_MAX_GPUS];
static constinit std::atomic<DeviceIndex> device_count;

[[noreturn, gnu::cold, gnu::noinline]] static void refuse_device(DeviceIndex device)
{
    TORCH_CHECK(false, "Invalid device argument ", +device, ": did you call init?");
}

place &device_place(DeviceIndex device)
{
    /* Pairs with the increment in init(). */
    if (device < 0 || device >= device_count.load(std::memory_order_acquire))
        refuse_device(device);
    return *devices[device];
}

std::span<place *> all_places()
{
    return {devices, static_cast<std::size_t>(device_count)};
}

static DeviceIndex current_device()
{
    DeviceIndex device = 0;
    C10_CUDA_CHECK(c10::cuda::GetDevice(&device));
    return device;
}

/* Programs on the driver's interface count on a thread that has allocated to have a context. */
[[gnu::noinline]] static DeviceIndex enter_context()
{
    DeviceIndex device = current_device();
    C10_CUDA_CHECK(cudaSetDevice(device));
    return device;
}

/* As current_device(), without the lock in cudaGetDevice(). PyTorch may have put off a change of
 * device, to avoid starting one that is never used. */
static DeviceIndex device_for_allocation()
{
    c10::cuda::SetTargetDevice();
    int device = mtp_python_current_device();
    return device >= 0 ? static_cast<DeviceIndex>(device) : enter_context();
}

/* While caching is off, tensors are the driver's, for tools such as Compute Sanitizer to see. */
static void *allocate_uncached(std::size_t size)
{
    void *block = nullptr;
    C10_CUDA_CHECK(cudaMalloc(&block, size));
    return block;
}

static void free_uncached(void *block)
{
    C10_CUDA_CHECK_WARN(cudaFree(block));
}

[[gnu::flatten]] static void free_tensor(void *block)
{
    if (has_offers.load(std::memory_order_relaxed)) [[unlikely]]
        withdraw_offer(block);
    place::free(block);
}

static DataPtr owning(void *block, DeviceIndex device)
{
    return {block, block, free_tensor, {c10::kCUDA, device}};
}

static place &place_of_block(const void *block)
{
    const queue *used = queues[live_blocks.find(block).queue];
    TORCH_CHECK(used, "invalid device pointer: ", block);
    return used->owner->home;
}

class device_allocator final : public CUDAAllocator
{
  public:
    void init(int count) override
    {
        for (; device_count < count; device_count++)
            devices[device_count] = new place(device_count);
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
        return owning(device_place(device).allocate(size, c10::cuda::getCurrentCUDAStream(device)),
                      device);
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
        return device_place(current.device_index())
            .allocate(size, stream_key::of(stream, current.device_index()));
    }

    DataPtr allocateWithAddress(std::size_t size, void *address)
    {
        stream_key key = stream_key::of(c10::cuda::getCurrentCUDAStream());
        return owning(size ? device_place(key.device).allocate_at(address, size, key) : nullptr,
                      key.device);
    }

    void raw_delete(void *block) override
    {
        if (!isEnabled() && !live_blocks.find(block).queue)
            return free_uncached(block);
        if (block)
            place_of_block(block);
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
            place::record_use(data.get(), stream_key::of(stream));
    }

    /* ---- Copying and sharing ---- */

    void copy_data(void *to, const void *from, std::size_t size) const override
    {
        C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
    }

    /* Between devices that are no peers, only the second call can copy virtual memory. */
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            std::size_t size, cudaStream_t stream, bool are_peers) override
    {
        const pool *main = device_place(current_device()).main_pool_if_made();
        if (are_peers || to_device == from_device || (main && !main->is_virtual()))
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    /* Virtual memory is mapped for all peers from the start. */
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

    /* ---- Steering ---- */

    void emptyCache(MempoolId_t id) override
    {
        graphs.notice_failures();
        for (place *each : all_places())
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
        return device_place(device).fraction();
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                    ". Please set within [0, 1].");
        device_place(device).set_fraction(fraction);
    }

    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        for (place *each : all_places())
            each->attach(observer);
    }

    /* No request is rejected before it is tried. */
    /* NOLINTNEXTLINE(performance-unnecessary-value-param): it overrides, where there is one */
    void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)>)
    {
    }

    /* ---- Private pools ---- */

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            std::shared_ptr<CUDAAllocator> source) override
    {
        device_place(device).privates.retain(id, std::move(source));
    }

    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(cudaStream_t)> filter) override
    {
        device_place(device).privates.begin_route(id, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override
    {
        device_place(device).privates.end_route(id);
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override
    {
        device_place(device).privates.release(id);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override
    {
        return device_place(device).privates.use_count(id);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends) override
    {
        device_place(device).privates.set_lends_on_oom(id, lends);
    }

    void setNoSplit(DeviceIndex device, MempoolId_t id) override
    {
        device_place(device).privates.set_never_splits(id);
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override
    {
        const checkpoint now(device_place(device), id);
        return now.blocks.size() == expected.size() &&
               std::ranges::all_of(now.blocks, [&](const checkpoint::block &live) {
                   return expected.contains(live.address);
               });
    }

    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override
    {
        return std::make_shared<checkpoint>(device_place(device), id);
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        const auto *saved = dynamic_cast<const checkpoint *>(state.get());
        TORCH_CHECK(saved, "The checkpoint is of another allocator");
        place &where = device_place(device);
        CheckpointDelta delta;
        for (const checkpoint::block &live : checkpoint(where, saved->id).blocks)
            free_tensor(delta.ptrs_freed.emplace_back(live.address));
        for (const auto &[address, requested, key] : saved->blocks)
            delta.dataptrs_allocd.push_back(
                owning(where.allocate_at(address, requested, key, saved->id), device));
        return delta;
    }

    /* ---- Figures ---- */

    /* A block is active while it is allocated, and no segment is split for good. */
    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        place &where = device_place(device);
        backing_figures backing = where.backing();
        DeviceStats stats;
        stats.allocation = stats.active = where.live.figures(tally::blocks);
        stats.allocated_bytes = stats.active_bytes = where.live.figures(tally::bytes);
        stats.requested_bytes = where.live.figures(tally::requested_bytes);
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
        device_place(device).reset_totals();
    }

    void resetPeakStats(DeviceIndex device) override
    {
        device_place(device).reset_peaks();
    }

    /* cuDNN chooses its workspace by this: about the most that one request could get. It asks for
     * less if that fails. */
    void cacheInfo(DeviceIndex device, std::size_t *largest) override
    {
        mtpool_stats stats;
        check(mtpool_get_stats(device_place(device).main_pool().handle, &stats, sizeof stats));
        if (!*largest)
            *largest = std::min(getMemoryInfo(device).first, stats.limit - stats.reserved);
        *largest = std::max({*largest, stats.largest_free, stats.pending});
    }

    /* No segment belongs to a stream. */
    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override
    {
        return {};
    }

    /* ---- Snapshots and history ---- */

    SnapshotInfo snapshot(MempoolId_t id, bool includes_traces) override
    {
        SnapshotInfo result{};
        result.config_metadata.max_split_size = SIZE_MAX;
        for (place *each : all_places()) {
            std::size_t active = 0;
            for (SegmentInfo &segment : segments_of(*each, id))
                active += result.segments.emplace_back(std::move(segment)).active_size;
            if (!includes_traces)
                continue;
            /* As in PyTorch, a snapshot shows in the histories of later ones. */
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
        for (place *each : all_places())
            each->events.configure(wanted, clears);
    }

    bool isHistoryEnabled() override
    {
        return device_place(current_device()).events.is_recording();
    }

    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override
    {
        for (place *each : all_places())
            each->events.attach(tracker);
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &labels) override
    {
        device_place(current_device()).events.annotate(labels);
    }

    call_stack getContextForPointer(const void *block)
    {
        return live_blocks.find(block).queue ? place_of_block(block).events.stack_of(block)
                                             : nullptr;
    }

    template <class Entry = TraceEntry> void annotate(const void *block, const std::string &label)
    {
        if constexpr (requires { Entry::ANNOTATE; }) {
            history &events = place_of_block(block).events;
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
    template <class Stats> static void add_private_pools(Stats &stats, backing_figures &backing)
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
