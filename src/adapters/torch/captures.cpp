#include "captures.hpp"

namespace mtp::torch
{

void captures::begin(MempoolId_t id, filter is_capturing)
{
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    check(mtpool_capture_gate_close(device_manager(stream.device_index()).main_pool().handle));
    std::lock_guard locked(lock_);
    open_.push_back({id, std::move(is_capturing), stream, std::this_thread::get_id()});
    open_captures++;
}

void captures::open_gate(capture &ended)
{
    if (!std::exchange(ended.holds_gate, false))
        return;
    check(mtpool_capture_gate_open(device_manager(ended.stream.device_index()).main_pool().handle));
    capture_clock++;
    open_captures--;
}

void captures::end(MempoolId_t id)
{
    /* Graphs on several devices may share an id, and an abandoned capture may still be listed, so
     * pick the best match. */
    auto match = [&, device = c10::cuda::current_device()](const capture &each) {
        return std::tuple{each.id == id, each.holds_gate, each.stream.device_index() == device};
    };
    std::lock_guard locked(lock_);
    auto ended = std::ranges::max_element(open_, {}, match);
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

/* Checks only this thread's captures. Another thread may have called begin() without having started
 * its native capture yet. */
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

/* A replay may still be running on any stream. So each block is recorded as used by
 * stream_key::any(), which makes its reuse wait for the whole device. */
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
        memory_manager::record_use(block, stream_key::any());
        if (kept.is_freed)
            freed.push_back(block);
        next = kept_.erase(next);
    }
    has_kept_ = !kept_.empty();
    locked.unlock();
    for (void *block : freed)
        memory_manager::free(block);
}

} // namespace mtp::torch
