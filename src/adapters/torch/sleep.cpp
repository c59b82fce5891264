/* What mtpool/_sleep.py calls. Each call is for one tag, on all devices. */
#include "faces.hpp"

namespace mtp::torch
{

namespace
{

thread_local tag_number current_tag = untagged;
thread_local std::string latest_failure;

/* No exception may reach ctypes, and the calls that clean up would replace the library's message.
 */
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

/* A graph's temporaries must not lie in a tag's pool, which would hand them out again. So a
 * capturing stream is left to the graph's route. */
void begin_route_to(tag_number tag)
{
    auto accepts = [tag, thread = std::this_thread::get_id()](cudaStream_t stream) {
        return thread == std::this_thread::get_id() && current_tag == tag &&
               !mtp_python_capture_id(stream);
    };
    for (place *each : all_places())
        each->privates.begin_route(id_of_tag(tag), accepts);
}

void end_route_to(tag_number tag)
{
    for (place *each : all_places()) {
        each->privates.end_route(id_of_tag(tag));
        each->privates.release(id_of_tag(tag));
    }
}

/* Untagged private pools of plain chunks sleep with the main pool, or have a MemPool's own
 * allocator, whose memory is not ours to give back. */
mtpool_status for_each_pool(place &where, tag_number tag, mtpool_status (*call)(const pool &))
{
    pool *main = where.main_pool_if_made();
    if (!main)
        return MTPOOL_OK;
    const capture_guard guard(*main);
    where.privates.sweep(); /* what a tag has freed need not come back at the wake */
    mtpool_status status = tag == untagged ? call(*main) : MTPOOL_OK;
    for (const auto &member : where.privates.pools_of_tag(tag))
        if (status == MTPOOL_OK && (tag != untagged || member->is_virtual()))
            status = call(*member);
    return status;
}

/* After a replay, the outputs of cudagraph trees lie in blocks that the graph's pool takes for
 * free. So do those that vLLM keeps by weak references. */
mtpool_status save_pool(const pool &saved)
{
    bool may_serve_graphs = saved.is_private() && tag_of(saved.id) == untagged;
    return mtpool_sleep(saved.handle, may_serve_graphs ? MTPOOL_SLEEP_SAVE_ALL : MTPOOL_SLEEP_SAVE,
                        pinned_place().main_pool().handle);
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
    for (place *each : all_places()) {
        each->privates.set_asleep(tag, true);
        if (mtpool_status status = for_each_pool(*each, tag, discards ? discard_pool : save_pool))
            return status;
    }
    return MTPOOL_OK;
}

mtpool_status wake_tag(tag_number tag)
{
    for (place *each : all_places()) {
        if (mtpool_status status = for_each_pool(*each, tag, wake_pool))
            return status;
        each->privates.set_asleep(tag, false);
    }
    return MTPOOL_OK;
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

/* Returns the tag that the thread had, for mtpool_torch_leave_tag(). */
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
