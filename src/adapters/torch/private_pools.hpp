/* A manager's private pools, for graphs and MemPools. A "route" is a filter on streams that sends
 * matching requests to one of these pools.
 *
 * A graph keeps using the blocks that its capture freed. PyTorch protects those blocks from eager
 * work by never giving a block to another stream. To match that, each of PyTorch's pool ids stands
 * for a family of pools, with one pool for each stream.
 *
 * The lock is never held while a pool allocates or releases memory. Those calls may enter Python,
 * and so may wait for a thread that is waiting for this lock. */
#ifndef MTP_TORCH_PRIVATE_POOLS_HPP
#define MTP_TORCH_PRIVATE_POOLS_HPP

#include "pool.hpp"

#include <functional>
#include <set>
#include <thread>

namespace mtp::torch
{

/* Each sleep tag has its own pool id. The pools of graphs and MemPools count as untagged. */
using tag_number = c10::CaptureId_t;
constexpr tag_number untagged = 0;

/* The second half is 2, because PyTorch's own ids have 0 in one half, and the ids of foreign graphs
 * end in 1. */
inline MempoolId_t id_of_tag(tag_number tag)
{
    return {tag, 2};
}

inline tag_number tag_of(MempoolId_t id)
{
    return id == id_of_tag(id.first) ? id.first : untagged;
}

class private_pools
{
  public:
    using filter = std::function<bool(cudaStream_t)>;
    using pool_list = std::vector<std::shared_ptr<pool>>;

    /* Pool ids are reference-counted. At a count of 0, the id's free memory may be released. */
    void retain(MempoolId_t id, std::shared_ptr<CUDAAllocator> source = nullptr);
    void release(MempoolId_t id);
    int use_count(MempoolId_t id);
    void set_lends_on_oom(MempoolId_t id, bool lends);
    void set_never_splits(MempoolId_t id);

    /* Beginning a route also retains its id. The newest route that accepts a stream gets that
     * stream's requests. */
    void begin_route(MempoolId_t id, filter accepts);
    void end_route(MempoolId_t id);

    /* Returns the pool that a request is routed to, or null if no route accepts the stream. */
    std::shared_ptr<pool> route(pool &main, const stream_key &key, std::size_t size);
    std::shared_ptr<pool> pool_for(pool &main, MempoolId_t id, const stream_key &key,
                                   std::size_t size);

    /* Returns the pool for a capture that PyTorch does not know about. All such graphs on one
     * stream share a pool, just as they would share the stream's memory under PyTorch's allocator.
     * The pool lasts as long as any of the graphs. */
    std::shared_ptr<pool> pool_for_capture(pool &main, std::uint64_t capture,
                                           const stream_key &key);

    /* While a tag is asleep no pool is created for it, because the new pool would be awake. */
    void set_asleep(tag_number tag, bool is_asleep);
    pool_list pools_of_tag(tag_number tag);

    /* Returns the pools of one id, or of all ids by default. */
    pool_list pools(MempoolId_t id = {});
    /* Returns the pools that may serve other requests when the main pool runs out. */
    pool_list lenders();
    /* Releases the free memory of pools that are unreferenced or belong to a tag, and destroys the
     * unreferenced pools that are empty. Returns false if there was no pool to trim. */
    bool sweep(MempoolId_t id = {});

    bool has_routes() const
    {
        return has_routes_.load(std::memory_order_relaxed);
    }

  private:
    /* All the pools of one id. */
    struct family {
        int uses = 0;
        bool lends_on_oom = false;
        bool never_splits = false;
        std::shared_ptr<CUDAAllocator> source;
        /* Indexed by stream and, with never_splits, by chunk size. */
        std::map<std::pair<stream_key, std::size_t>, std::shared_ptr<pool>> members;
    };

    struct open_route {
        MempoolId_t id;
        filter accepts;
        std::thread::id begun_by;
    };

    struct foreign_graphs {
        MempoolId_t id; /* retained while this record exists */
        std::uint64_t latest_capture = 0;
        std::vector<mtp_graph_watch *> watches;

        void forget_ended();
    };

    family &known(MempoolId_t id);
    void release_ended_graphs();
    template <class Predicate> pool_list select(Predicate is_wanted);

    std::recursive_mutex lock_;
    std::map<MempoolId_t, family> families_;
    std::vector<open_route> routes_;
    std::map<stream_key, foreign_graphs> foreign_graphs_;
    std::set<tag_number> sleeping_tags_;
    std::atomic<bool> has_routes_{};
};

} // namespace mtp::torch

#endif
