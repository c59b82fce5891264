/* The entry points that mtpool/_sleep.py calls. Each call acts on one tag, on all devices. */
#include "allocators.hpp"

namespace mtp::torch
{

namespace
{

thread_local tag_number current_tag = untagged;
thread_local std::string latest_failure;

/* Runs an action and saves the message of any failure. No exception may reach ctypes, and the calls
 * that clean up afterwards would overwrite the library's last error. */
template <class Action> mtpool_status keeping_failure(Action action) noexcept
{
    try {
        mtpool_status status = action();
        if (status != MTPOOL_OK)
            latest_failure = mtpool_last_error();
        return status;
    } catch (const c10::Error &failure) {
        latest_failure = failure.what_without_backtrace();
    } catch (const std::exception &failure) {
        latest_failure = failure.what();
    }
    return MTPOOL_DRIVER_ERROR;
}

/* Routes this thread's requests to a tag's pools. A graph's temporaries must not be in a tag's
 * pool, which would hand them out again, so the route does not accept a capturing stream. */
void begin_route_to(tag_number tag)
{
    auto accepts = [tag, thread = std::this_thread::get_id()](cudaStream_t stream) {
        return thread == std::this_thread::get_id() && current_tag == tag &&
               !mtp_python_capture_id(stream);
    };
    for (memory_manager *each : device_managers())
        each->privates.begin_route(id_of_tag(tag), accepts);
}

void end_route_to(tag_number tag)
{
    for (memory_manager *each : device_managers()) {
        each->privates.end_route(id_of_tag(tag));
        each->privates.release(id_of_tag(tag));
    }
}

/* Applies `call` to each pool of a tag. It skips untagged private pools of plain chunks. Those
 * either sleep as part of the main pool, or use a MemPool's own allocator, whose memory we may not
 * release. */
mtpool_status for_each_pool(memory_manager &manager, tag_number tag,
                            mtpool_status (*call)(const pool &))
{
    pool *main = manager.main_pool_if_made();
    if (!main)
        return MTPOOL_OK;
    const capture_guard guard(*main);
    manager.privates.sweep(); /* so that the wake does not restore memory that is free */
    mtpool_status status = tag == untagged ? call(*main) : MTPOOL_OK;
    for (const auto &member : manager.privates.pools_of_tag(tag))
        if (status == MTPOOL_OK && (tag != untagged || member->is_virtual()))
            status = call(*member);
    return status;
}

/* A graph may go on using blocks that were freed to its own pool or to a MemPool, so those are
 * saved too. After a replay, they hold the outputs of cudagraph trees, the outputs that vLLM refers
 * to weakly, and the activations that a forward graph leaves for its backward graph. */
mtpool_status save_pool(const pool &saved)
{
    bool saves_freed_blocks =
        saved.is_private() && tag_of(saved.id) == untagged && saved.may_be_used_by_graphs();
    return mtpool_sleep(saved.handle,
                        saves_freed_blocks ? MTPOOL_SLEEP_SAVE_ALL : MTPOOL_SLEEP_SAVE,
                        pinned_manager().main_pool().handle);
}

mtpool_status discard_pool(const pool &discarded)
{
    return mtpool_sleep(discarded.handle, MTPOOL_SLEEP_DISCARD, nullptr);
}

mtpool_status wake_pool(const pool &woken)
{
    return mtpool_wake(woken.handle);
}

mtpool_status sleep_tag(tag_number tag, bool discards)
{
    for (memory_manager *each : device_managers()) {
        each->privates.set_asleep(tag, true);
        if (mtpool_status status = for_each_pool(*each, tag, discards ? discard_pool : save_pool))
            return status;
    }
    return MTPOOL_OK;
}

mtpool_status wake_tag(tag_number tag)
{
    for (memory_manager *each : device_managers()) {
        if (mtpool_status status = for_each_pool(*each, tag, wake_pool))
            return status;
        each->privates.set_asleep(tag, false);
    }
    return MTPOOL_OK;
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

/* Returns the thread's previous tag, which must be passed to mtpool_torch_leave_tag(). */
tag_number mtpool_torch_enter_tag(tag_number tag) noexcept
{
    if (tag != untagged)
        begin_route_to(tag);
    return std::exchange(current_tag, tag);
}

void mtpool_torch_leave_tag(tag_number tag, tag_number outer) noexcept
{
    current_tag = outer;
    if (tag != untagged)
        end_route_to(tag);
}

mtpool_status mtpool_torch_sleep(tag_number tag, bool discards) noexcept
{
    return keeping_failure([&] { return sleep_tag(tag, discards); });
}

mtpool_status mtpool_torch_wake(tag_number tag) noexcept
{
    return keeping_failure([&] { return wake_tag(tag); });
}

const char *mtpool_torch_sleep_failure() noexcept
{
    return latest_failure.c_str();
}
}
#pragma GCC visibility pop

} // namespace mtp::torch
