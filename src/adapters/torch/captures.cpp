#include "captures.hpp"

namespace mtp::torch
{

void captures::begin(MempoolId_t id, filter is_capturing)
{
    c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    place &device = device_place(stream.device_index());
    pool &main = device.main_pool();
    /* The driver will not tell a capturing stream's device, so that would be taken for any. */
    device.privates.pool_for(main, id, 1)->lane_for(stream_key::of(stream));
    check(mtpool_capture_gate_close(main.handle));
    std::lock_guard locked(lock_);
    open_.push_back({id, std::move(is_capturing), main.handle});
    any_is_open_ = true;
}

void captures::end(MempoolId_t id)
{
    std::lock_guard locked(lock_);
    /* Graphs of several devices may have the same id. */
    const pool *main = device_place(c10::cuda::current_device()).main_pool_if_made();
    auto ended = std::ranges::find_if(open_, [&](const capture &each) {
        return each.id == id && main && each.gatekeeper == main->handle;
    });
    if (ended == open_.end())
        ended = std::ranges::find(open_, id, &capture::id);
    TORCH_CHECK(ended != open_.end(), "endAllocatePool: not currently recording to mempool_id");
    check(mtpool_capture_gate_open(ended->gatekeeper));
    open_.erase(ended);
    any_is_open_ = !open_.empty();
}

bool captures::note_use(void *block, c10::Stream stream)
{
    std::lock_guard locked(lock_);
    for (const capture &each : open_) {
        if (each.is_capturing(stream)) {
            kept_[block].users.insert(each.id);
            return has_kept_ = true;
        }
    }
    return false;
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
