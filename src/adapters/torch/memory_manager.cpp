#include "memory_manager.hpp"

#include <c10/core/impl/PyInterpreter.h>
#include <c10/util/ScopeExit.h>

namespace mtp::torch
{

/* The id of the private pool that this thread is allocating from, if any. Such a pool may take its
 * chunks from the main pool. If the main pool grows as a result, the history records that growth
 * under this id. */
static thread_local MempoolId_t borrower;
/* The call stack of the empty_cache() that this thread is running. It is gathered beforehand,
 * because the pool's callback must not wait for the GIL. */
static thread_local call_stack stack_of_release;

static double capacity(c10::DeviceIndex device)
{
    return static_cast<double>(
        c10::cuda::CUDACachingAllocator::get()->getMemoryInfo(device).second);
}

static void limit_tensors(c10::DeviceIndex device, double fraction)
{
    check(mtp_python_limit_tensors(device, static_cast<std::size_t>(fraction * capacity(device))));
}

[[gnu::noinline]] pool &memory_manager::main_pool()
{
    if (!main_) [[unlikely]] {
        std::lock_guard locked(making_main_);
        if (main_)
            return *main_;
        auto *made = new pool(*this, is_pinned() ? mtpool_create("cuda-pinned", options_.c_str())
                                                 : mtp_python_pool(device));
        if (!is_pinned() && first_fraction < 1)
            limit_tensors(device, first_fraction);
        main_ = made;
    }
    return *main_;
}

/* Returns the calling thread's state, and gives the thread a statistics shard on first use. */
[[gnu::noinline]] thread_state &memory_manager::own_state()
{
    struct shard_releaser {
        ~shard_releaser()
        {
            for (thread_state &state : thread_states)
                if (sharded_stats::shard *shard = std::exchange(state, {}).shard)
                    shard->has_thread = false;
        }
    };
    thread_state &own = thread_states[1 + device];
    if (!own.shard) {
        thread_local shard_releaser at_exit;
        own.shard = live.adopt_shard();
    }
    return own;
}

/* ---- Allocating ---- */

/* Frees a block that could not be entered in the block table, and throws. */
[[gnu::cold, gnu::noinline]] void memory_manager::refuse_entry(std::uint16_t queue, void *block)
{
    pool &owner = *queues[queue].load()->owner;
    mtpool_free(owner.handle, block);
    owner.live_count -= owner.is_private();
    throw std::bad_alloc();
}

/* Allocates from one pool. Returns null, with the cause in mtpool_last_error(), if there is no
 * room. It also returns null, but sets no error, if the block is not at the request's `preferred`
 * address. */
void *memory_manager::try_in(pool &target, std::size_t size, const stream_key &key,
                             mtpool_request request)
{
    const queue &used = target.queue_for(key);
    request.struct_size = sizeof request;
    request.stream = target.stream_of(used);
    /* Direct I/O needs its buffers to start on a page. */
    if (is_pinned() && size >= host_page)
        request.alignment = host_page;
    borrower = target.id;
    void *block =
        mtpool_alloc_with(target.handle, std::max(rounded(size), target.chunk_size), &request);
    borrower = {};
    if (block && request.preferred && block != request.preferred) {
        mtpool_free(target.handle, block);
        return nullptr;
    }
    if (block && target.is_private())
        target.live_count++;
    return block ? hand_out(own_state(), used.number, block, size) : nullptr;
}

void *memory_manager::allocate(std::size_t size, const stream_key &key, MempoolId_t id)
{
    if (size > largest_request)
        give_up(size, key, "No device has that much.");
    pool &main = main_pool();
    const capture_guard guard(main, key.native);
    std::shared_ptr<pool> routed = id != MempoolId_t{}     ? privates.pool_for(main, id, key, size)
                                   : privates.has_routes() ? privates.route(main, key, size)
                                                           : nullptr;
    /* A capture that another library began gets a private pool. If that pool has no room, the graph
     * may use its stream's ordinary memory, as it would under PyTorch's allocator. */
    if (!routed && guard.capture)
        if (void *block =
                try_in(*privates.pool_for_capture(main, guard.capture, key), size, key, {}))
            return block;
    pool &target = routed ? *routed : main;
    void *block = try_in(target, size, key, {});
    return block ? block : recover(target, size, key);
}

/* The slow path for a CUDAStream. If a route or a capture is open, or the size is too large, it
 * takes the general path. Otherwise it remembers the stream as the thread's latest one, and repeats
 * the inline allocate(), whose test now passes. */
[[gnu::noinline]] void *memory_manager::allocate_on_another_queue(std::size_t size,
                                                                  c10::cuda::CUDAStream stream)
{
    stream_key key = stream_key::of(stream);
    if (privates.has_routes() || size > largest_request || mtp_python_capture_id(key.native))
        return allocate(size, key);
    const queue &used = main_pool().queue_for(key);
    thread_state &own = own_state();
    own = {own.shard, used.owner->stream_of(used), stream.id(), key.native, used.number};
    return allocate(size, stream);
}

void *memory_manager::allocate_at(void *address, std::size_t size, const stream_key &key,
                                  MempoolId_t id)
{
    pool &main = main_pool();
    std::shared_ptr<pool> routed = id == MempoolId_t{} ? privates.route(main, key, size)
                                                       : privates.pool_for(main, id, key, size);
    pool &target = routed ? *routed : main;
    mtpool_request request{};
    request.flags = MTPOOL_NO_GROW;
    request.preferred = address;
    void *block = try_in(target, size, key, request);
    if (!block) {
        /* The range may be waiting for another stream, or be cached in the main pool. */
        target.trim(SIZE_MAX);
        block = try_in(target, size, key, request);
    }
    TORCH_CHECK(block, "mtpool: the ", size, " bytes at ", address, " are not free");
    return block;
}

/* ---- Running out ---- */

/* Handles a request that the pool has failed. It tries the memory that only PyTorch can free up:
 * tensors that other processes have finished with, private pools that are no longer referenced, and
 * MemPools with use_on_oom. It throws if none of that helps. */
[[gnu::noinline]] void *memory_manager::recover(pool &target, std::size_t size,
                                                const stream_key &key)
{
    std::string cause = mtpool_last_error();
    mtpool_status status = mtpool_last_status();
    TORCH_CHECK(status == MTPOOL_OUT_OF_MEMORY || status == MTPOOL_LIMIT_EXCEEDED ||
                    status == MTPOOL_NOT_READY,
                cause);
    bool has_freed = false;
    for (const auto &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
        has_freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
    if (privates.sweep() || has_freed) {
        std::unique_lock locked(lock_);
        backing_.retries++;
        locked.unlock();
        if (void *block = try_in(target, size, key, {}))
            return block;
        cause = mtpool_last_error();
    }
    mtpool_request as_it_is{};
    as_it_is.flags = MTPOOL_NO_GROW;
    for (const auto &lender : privates.lenders())
        if (!target.is_private() && lender->only_stream == key)
            if (void *block = try_in(*lender, size, key, as_it_is))
                return block;
    give_up(size, key, cause);
}

/* Notifies PyTorch's observers and throws OutOfMemoryError. */
void memory_manager::give_up(std::size_t size, const stream_key &key, const std::string &cause)
{
    std::unique_lock locked(lock_);
    backing_.failures++;
    auto reserved = static_cast<std::size_t>(backing_.bytes[any_size].current);
    std::vector<OutOfMemoryObserver> observers = observers_;
    locked.unlock();

    using c10::CachingAllocator::format_size;
    std::string room;
    if (!is_pinned()) {
        auto [available, total] = c10::cuda::CUDACachingAllocator::get()->getMemoryInfo(device);
        auto allocated = static_cast<std::size_t>(live.level(any_size, sharded_stats::bytes));
        if (events.is_on())
            events.note(TraceEntry::OOM,
                        {reinterpret_cast<void *>(available), size, key.native, {}});
        c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(size), allocated, reserved,
                                         {c10::kCUDA, device});
        for (const OutOfMemoryObserver &observer : observers)
            observer(device, size, total, available);
        room = c10::str("GPU ", +device, " has a total capacity of ", format_size(total),
                        " of which ", format_size(available), " is free. Of the allocated memory ",
                        format_size(allocated), " is allocated by PyTorch. ");
    }
    /* Tools that retry with a smaller batch match PyTorch's wording, so keep it. */
    TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory. Tried to allocate ",
                     format_size(size), ". ", room, cause);
}

void memory_manager::attach(OutOfMemoryObserver observer)
{
    std::lock_guard locked(lock_);
    observers_.push_back(std::move(observer));
}

/* ---- Live blocks ---- */

void memory_manager::record_use(const void *block, const stream_key &key)
{
    const queue *own = queues[live_blocks.find(block).queue];
    if (own && own->key != key)
        check(mtpool_record_use(own->owner->stream_of(own->owner->queue_for(key)), block));
}

/* Reports an allocation or a free to the history, the CUDA sanitizer and the profiler. */
[[gnu::noinline]] void memory_manager::report(const queue &used, void *block, std::size_t size,
                                              bool is_allocated)
{
    if (events.is_on()) {
        const history::event what = {block, size, used.key.native, used.owner->id};
        is_allocated ? events.note_alloc(what) : events.note_free(what);
    }
    if (is_pinned())
        return;
    if (const c10::impl::PyInterpreter *sanitizer = c10::impl::GPUTrace::get_trace()) {
        auto address = reinterpret_cast<std::uintptr_t>(block);
        is_allocated ? (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, address)
                     : (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }
    std::unique_lock locked(lock_);
    auto reserved = static_cast<std::size_t>(backing_.bytes[any_size].current);
    locked.unlock();
    auto change = static_cast<std::int64_t>(rounded(size));
    c10::reportMemoryUsageToProfiler(
        block, is_allocated ? change : -change,
        static_cast<std::size_t>(live.level(any_size, sharded_stats::bytes)), reserved,
        {c10::kCUDA, device});
}

/* ---- Control ---- */

void memory_manager::empty_cache(MempoolId_t id)
{
    if (!main_)
        return;
    const capture_guard guard(main_pool());
    if (events.is_on())
        stack_of_release = events.gather(RecordContext::ALL);
    auto forget = c10::make_scope_exit([] { stack_of_release = nullptr; });
    if (!privates.sweep(id) && id != MempoolId_t{})
        return;
    main_pool().trim(0);
    if (!is_pinned())
        check(mtp_python_refit_limit(device));
}

double memory_manager::fraction()
{
    main_pool();
    return std::min(1.0, static_cast<double>(mtp_python_tensor_limit(device)) / capacity(device));
}

void memory_manager::set_fraction(double fraction)
{
    main_pool();
    limit_tensors(device, fraction);
}

/* ---- Statistics ---- */

/* PyTorch has separate statistics for the memory of small blocks and of large ones. Our chunks
 * serve blocks of every size, so all of them count as large. */
static void count(StatArray &stats, std::size_t amount, bool is_added)
{
    for (size_kind kind : {any_size, large_size})
        is_added ? stats[kind].increase(amount) : stats[kind].decrease(amount);
}

/* Updates the statistics and the history when a pool has gained memory (`is_backed`) or released
 * it. PyTorch calls a chunk a "segment". */
void memory_manager::note_backing(const pool &changed, void *base, std::size_t size, bool is_backed)
{
    std::unique_lock locked(lock_);
    if (changed.is_private()) {
        count(backing_.bytes_by_pool[changed.id], size, is_backed);
        if (is_backed)
            private_chunks_[base] = private_chunks_ever_++;
        else
            private_chunks_.erase(private_chunks_.lower_bound(base),
                                  private_chunks_.lower_bound(static_cast<char *>(base) + size));
    }
    if (changed.borrows())
        return;
    count(backing_.bytes, size, is_backed);
    (is_backed ? backing_.allocs : backing_.frees)++;
    /* Pages are not released in the same runs in which they were committed, so they are not counted
     * as segments. */
    bool is_mapped = changed.is_virtual();
    if (!is_mapped)
        count(backing_.segments, 1, is_backed);
    locked.unlock();

    if (events.is_on())
        events.note_bare(
            is_mapped   ? (is_backed ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_UNMAP)
            : is_backed ? TraceEntry::SEGMENT_ALLOC
                        : TraceEntry::SEGMENT_FREE,
            {base, size, nullptr, changed.is_private() || !is_backed ? changed.id : borrower},
            stack_of_release);
}

std::int32_t memory_manager::number_of_private_chunk(const void *base)
{
    std::lock_guard locked(lock_);
    auto found = private_chunks_.find(base);
    return found == private_chunks_.end() ? -1 : found->second;
}

backing_stats memory_manager::backing()
{
    std::lock_guard locked(lock_);
    return backing_;
}

template <class Action> void memory_manager::for_each_stat(Action action)
{
    std::ranges::for_each(backing_.segments, action);
    std::ranges::for_each(backing_.bytes, action);
    for (auto &[id, stats] : backing_.bytes_by_pool)
        std::ranges::for_each(stats, action);
}

void memory_manager::reset_peaks()
{
    live.reset_peaks();
    std::lock_guard locked(lock_);
    for_each_stat(&Stat::reset_peak);
}

void memory_manager::reset_totals()
{
    live.reset_totals();
    std::lock_guard locked(lock_);
    for_each_stat(&Stat::reset_accumulated);
    backing_.allocs = backing_.frees = backing_.retries = backing_.failures = 0;
}

} // namespace mtp::torch
