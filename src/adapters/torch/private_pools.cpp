#include "private_pools.hpp"

#include <algorithm>

namespace mtp::torch
{

private_pools::family &private_pools::known(MempoolId_t id)
{
    auto found = families_.find(id);
    TORCH_CHECK(found != families_.end(), "There is no memory pool (", id.first, ", ", id.second,
                ") on this device");
    return found->second;
}

/* ---- References ---- */

void private_pools::retain(MempoolId_t id, std::shared_ptr<CUDAAllocator> source)
{
    TORCH_CHECK(id != MempoolId_t{}, "(0, 0) is the default memory pool");
    std::lock_guard locked(lock_);
    family &retained = families_[id];
    retained.uses++;
    if (source)
        retained.source = std::move(source);
}

void private_pools::release(MempoolId_t id)
{
    std::lock_guard locked(lock_);
    TORCH_CHECK(known(id).uses > 0, "The memory pool has been released already");
    known(id).uses--;
}

int private_pools::use_count(MempoolId_t id)
{
    std::lock_guard locked(lock_);
    return families_.contains(id) ? families_[id].uses : 0;
}

void private_pools::set_lends_on_oom(MempoolId_t id, bool lends)
{
    std::lock_guard locked(lock_);
    if (families_.contains(id))
        families_[id].lends_on_oom = lends;
}

void private_pools::set_never_splits(MempoolId_t id)
{
    std::lock_guard locked(lock_);
    known(id).never_splits = true;
}

void private_pools::set_asleep(tag_number tag, bool is_asleep)
{
    std::lock_guard locked(lock_);
    if (is_asleep)
        sleeping_tags_.insert(tag);
    else
        sleeping_tags_.erase(tag);
}

/* ---- Routes ---- */

void private_pools::begin_route(MempoolId_t id, filter accepts)
{
    std::lock_guard locked(lock_);
    retain(id);
    routes_.push_back({id, std::move(accepts), std::this_thread::get_id()});
    has_routes_ = true;
}

void private_pools::end_route(MempoolId_t id)
{
    std::lock_guard locked(lock_);
    /* Several threads may be inside the same MemPool, so prefer this thread's route. */
    auto ended = routes_.end();
    for (auto route = routes_.begin(); route != routes_.end(); ++route)
        if (route->id == id &&
            (ended == routes_.end() || route->begun_by == std::this_thread::get_id()))
            ended = route;
    TORCH_CHECK(ended != routes_.end(), "endAllocatePool: not currently recording to mempool_id");
    routes_.erase(ended);
    has_routes_ = !routes_.empty();
}

std::shared_ptr<pool> private_pools::route(pool &main, const stream_key &key, std::size_t size)
{
    std::lock_guard locked(lock_);
    for (auto route = routes_.rbegin(); route != routes_.rend(); ++route)
        if (route->accepts(key.native))
            return pool_for(main, route->id, key, size);
    return nullptr;
}

std::shared_ptr<pool> private_pools::pool_for(pool &main, MempoolId_t id, const stream_key &key,
                                              std::size_t size)
{
    constexpr std::size_t page = 2 << 20;
    std::lock_guard locked(lock_);
    family &wanted = known(id);
    std::size_t chunk_size = wanted.never_splits ? (size + page - 1) / page * page : 0;
    const std::pair index{key, chunk_size};
    if (!wanted.members.contains(index)) {
        TORCH_CHECK(!sleeping_tags_.contains(tag_of(id)), "mtpool cannot allocate ", size,
                    " bytes: the memory for them is asleep; wake it first");
        wanted.members.emplace(index,
                               std::make_shared<pool>(main, id, wanted.source, key, chunk_size));
    }
    return wanted.members[index];
}

/* ---- Graphs that other libraries capture ---- */

std::shared_ptr<pool> private_pools::pool_for_capture(pool &main, std::uint64_t capture,
                                                      const stream_key &key)
{
    /* These ids cannot collide with PyTorch's own, which have 0 in one half. */
    static std::atomic<c10::CaptureId_t> serial;
    std::lock_guard locked(lock_);
    foreign_graphs &graphs = foreign_graphs_[key];
    if (graphs.id == MempoolId_t{})
        retain(graphs.id = {++serial, 1});
    if (std::exchange(graphs.latest_capture, capture) != capture) {
        graphs.forget_ended();
        graphs.watches.push_back(mtp_python_watch_graph(key.native));
    }
    std::shared_ptr<pool> chosen = pool_for(main, graphs.id, key, 0);
    capture_clock++;
    return chosen;
}

void private_pools::foreign_graphs::forget_ended()
{
    std::erase_if(watches, mtp_python_graph_has_ended);
}

void private_pools::release_ended_graphs()
{
    std::lock_guard locked(lock_);
    for (auto next = foreign_graphs_.begin(); next != foreign_graphs_.end();) {
        next->second.forget_ended();
        if (next->second.watches.empty())
            release(foreign_graphs_.extract(next++).mapped().id);
        else
            ++next;
    }
}

/* ---- Visiting ---- */

template <class Predicate> private_pools::pool_list private_pools::select(Predicate is_wanted)
{
    std::lock_guard locked(lock_);
    pool_list selected;
    for (auto &[id, candidate] : families_)
        if (is_wanted(id, candidate))
            for (auto &[index, member] : candidate.members)
                selected.push_back(member);
    return selected;
}

private_pools::pool_list private_pools::pools(MempoolId_t id)
{
    return select([&](MempoolId_t other, family &) { return other == id || id == MempoolId_t{}; });
}

private_pools::pool_list private_pools::pools_of_tag(tag_number tag)
{
    return select([&](MempoolId_t id, family &) { return tag_of(id) == tag; });
}

private_pools::pool_list private_pools::lenders()
{
    return select([](MempoolId_t, family &candidate) { return candidate.lends_on_oom; });
}

bool private_pools::sweep(MempoolId_t id)
{
    release_ended_graphs();
    pool_list ended = select([&](MempoolId_t other, family &candidate) {
        return (!candidate.uses || tag_of(other) != untagged) &&
               (other == id || id == MempoolId_t{});
    });
    for (const auto &member : ended)
        member->trim(0);
    if (open_captures) /* destroying a pool would wait for the device */
        return !ended.empty();

    std::vector<family> emptied; /* destroyed after the lock is released */
    std::lock_guard locked(lock_);
    for (auto next = families_.begin(); next != families_.end();) {
        bool is_empty = std::ranges::all_of(next->second.members, [](const auto &member) {
            mtpool_stats stats;
            mtpool_get_stats(member.second->handle, &stats, sizeof stats);
            return !stats.reserved && !member.second->live_count;
        });
        if (!next->second.uses && is_empty)
            emptied.push_back(std::move(families_.extract(next++).mapped()));
        else
            ++next;
    }
    return !ended.empty();
}

} // namespace mtp::torch
