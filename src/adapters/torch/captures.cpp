#include "captures.hpp"

namespace mtp::torch
{

void captures::begin(MempoolId_t id, filter is_capturing)
{
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    check(mtpool_capture_gate_close(device_place(stream.device_index()).main_pool().handle));
    std::lock_guard locked(lock_);
    open_.push_back({id, std::move(is_capturing), stream, std::this_thread::get_id()});
    open_captures++;
}

void captures::open_gate(capture &ended)
{
    if (!std::exchange(ended.holds_gate, false))
        return;
    check(mtpool_capture_gate_open(device_place(ended.stream.device_index()).main_pool().handle));
    open_captures--;
}

void captures::end(MempoolId_t id)
{
    /* Graphs of several devices may have the same id, and an abandoned one may still be listed. */
    auto likeness = [&, device = c10::cuda::current_device()](const capture &each) {
        return std::tuple{each.id == id, each.holds_gate, each.stream.device_index() == device};
    };
    std::lock_guard locked(lock_);
    auto ended = std::ranges::max_element(open_, {}, likeness);
    TORCH_CHECK(ended != open_.end() && ended->id == id,
                "endAllocatePool: not currently recording to mempool_id");
    open_gate(*ended);
    open_.erase(ended);
}

static bool is_in_capture(c10::cuda::CUDAStream stream)
{
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
}

/* Another thread could be between begin() and the native begin. */
[[gnu::noinline]] void captures::open_abandoned_gates()
{
    std::lock_guard locked(lock_);
    for (capture &each : open_)
        if (each.holds_gate && each.thread == std::this_thread::get_id() &&
            !is_in_capture(each.stream))
            open_gate(each);
}

MempoolId_t captures::pool_of(c10::Stream stream)
{
    std::lock_guard locked(lock_);
    for (const capture &each : open_)
        if (each.holds_gate && each.is_capturing(stream))
            return each.id;
    return {};
}

bool captures::note_use(void *block, c10::Stream stream)
{
    MempoolId_t id = pool_of(stream);
    if (id == MempoolId_t{})
        return false;
    std::lock_guard locked(lock_);
    kept_[block].users.insert(id);
    return has_kept_ = true;
}

bool captures::postpone_free(void *block)
{
    std::lock_guard locked(lock_);
    auto found = kept_.find(block);
    return found != kept_.end() && (found->second.is_freed = true);
}

/* A replay may still be running, on any stream. A block that is not freed yet remembers that by
 * having been used on one that stands for them all. */
void captures::release(MempoolId_t id)
{
    std::vector<void *> freed;
    std::unique_lock locked(lock_);
    for (auto next = kept_.begin(); next != kept_.end();) {
        auto &[block, kept] = *next;
        if (!kept.users.erase(id) || !kept.users.empty()) {
            ++next;
            continue;
        }
        place::record_use(block, stream_key::any());
        if (kept.is_freed)
            freed.push_back(block);
        next = kept_.erase(next);
    }
    has_kept_ = !kept_.empty();
    locked.unlock();
    for (void *block : freed)
        place::free(block);
}

} // namespace mtp::torch
