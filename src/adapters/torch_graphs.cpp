#include "adapters/torch_graphs.hpp"

#include "adapters/device_pool.h"

#include <mtpool/allocator.hpp>

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

struct CUstream_st;

namespace
{

/* ---- The hooks ---- */

using pool_id = std::pair<unsigned long long, unsigned long long>;
using stream_filter = std::function<bool(CUstream_st *)>;
using graph_key = std::pair<int, pool_id>; /* with the device */

struct shared_graph_pool {
    mtpool_graph_pool *handle;
    int uses;
};

struct capture {
    graph_key key;
    stream_filter accepts;
    std::set<mtpool_stream *> joined;
};

struct graph_state {
    std::mutex lock;
    std::map<graph_key, shared_graph_pool> graph_pools;
    std::vector<capture> captures;
};

/* Never deleted: Python ends graphs after static destructors have run. */
graph_state &graphs()
{
    static auto *state = new graph_state;
    return *state;
}

std::atomic<bool> has_captures;

/* It names no stream, so each is declared at its first allocation. */
void begin_capture(int device, pool_id id, stream_filter accepts)
{
    mtpool *pool = mtp::check(mtp_device_pool(device));
    std::lock_guard locked(graphs().lock);
    shared_graph_pool &shared = graphs().graph_pools[{device, id}];
    if (!shared.uses)
        shared.handle = mtp::check(mtpool_graph_pool_create(pool));
    shared.uses++;
    mtp::check(mtpool_capture_gate_close(pool));
    graphs().captures.push_back({{device, id}, std::move(accepts), {}});
    has_captures = true;
}

void end_capture(int device, pool_id id)
{
    std::lock_guard locked(graphs().lock);
    std::vector<capture> &open = graphs().captures;
    auto ended = std::find_if(open.begin(), open.end(), [&](const capture &candidate) {
        return candidate.key == graph_key{device, id};
    });
    if (ended == open.end())
        return;
    for (mtpool_stream *stream : ended->joined)
        mtpool_capture_end(stream);
    mtpool_capture_gate_open(mtp_device_pool(device));
    open.erase(ended);
    has_captures = !open.empty();
}

void release_graph_pool(int device, pool_id id)
{
    std::lock_guard locked(graphs().lock);
    auto shared = graphs().graph_pools.find({device, id});
    if (shared != graphs().graph_pools.end() && --shared->second.uses == 0) {
        mtpool_graph_pool_destroy(shared->second.handle);
        graphs().graph_pools.erase(shared);
    }
}

bool join(int device, void *native, mtpool_stream *stream)
{
    std::lock_guard locked(graphs().lock);
    for (capture &open : graphs().captures) {
        if (open.key.first != device || !open.accepts(static_cast<CUstream_st *>(native)))
            continue;
        if (!open.joined.count(stream))
            mtp::check(mtpool_capture_begin(stream, graphs().graph_pools[open.key].handle));
        open.joined.insert(stream);
        return true;
    }
    return false;
}

/* ---- Setting them ---- */

template <class Function> Function *find_loaded(const char *library, const char *symbol)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function *>(handle ? dlsym(handle, symbol) : nullptr);
}

/* A mangled name spells its argument types, so a function that is found has these. */
#define PLUGGABLE "_ZN5torch4cuda22CUDAPluggableAllocator"
#define SETTER PLUGGABLE "22CUDAPluggableAllocator"

enum class protection {
    hooks,
    pytorch, /* its own allocator is on top, and we supply a MemPool's segments */
    none
};

protection set_hooks()
{
    using begin_hook = std::function<void(int, pool_id, stream_filter)>;
    using hook = std::function<void(int, pool_id)>;
    const char *torch = "libtorch_cuda.so";
    auto *current =
        find_loaded<std::shared_ptr<void>()>(torch, PLUGGABLE "19getCurrentAllocatorEv");
    auto *set_begin = find_loaded<void(void *, begin_hook)>(
        torch,
        SETTER "26set_begin_allocate_to_poolESt8functionIFviSt4pairIyyES3_IFbP11CUstream_stEEEE");
    auto *set_end = find_loaded<void(void *, hook)>(
        torch, SETTER "27set_end_allocate_to_pool_fnESt8functionIFviSt4pairIyyEEE");
    auto *set_release = find_loaded<void(void *, hook)>(
        torch, SETTER "16set_release_poolESt8functionIFviSt4pairIyyEEE");

    std::shared_ptr<void> plugin = current ? current() : nullptr;
    if (current && !plugin)
        return protection::pytorch;
    if (!plugin || !set_begin || !set_end || !set_release)
        return protection::none;
    set_begin(plugin.get(), begin_capture);
    set_end(plugin.get(), end_capture);
    set_release(plugin.get(), release_graph_pool);
    return protection::hooks;
}

bool is_capturing(void *native)
{
    static auto *const ask = find_loaded<int(void *, int *)>("libcuda.so.1", "cuStreamIsCapturing");
    int status = 0;
    return native && ask && ask(native, &status) == 0 && status != 0;
}

} // namespace

void mtp::join_torch_capture(int device, void *native, mtpool_stream *stream)
{
    static const protection kind = set_hooks();
    /* The very first allocation may be in a capture that began before there were hooks. */
    static std::atomic<bool> is_settled{kind == protection::pytorch};
    if ((has_captures && join(device, native, stream)) || is_settled)
        return;
    if (is_capturing(native))
        throw error(MTPOOL_NOT_READY,
                    "libmtpool-torch.so was not told of this graph capture, and its replays would "
                    "overwrite other tensors. Use mtpool.torch.install() from the Python package.");
    is_settled = kind == protection::hooks;
}
