/* A place's private pools, for graphs and MemPools, and the routes that send requests to them.
 *
 * A graph goes on using the blocks that its capture freed, and PyTorch keeps those from eager work
 * by never giving a block to another stream. So each stream has a pool of its own under an id.
 *
 * The lock is never held while a pool allocates or releases: that may call Python, and so wait for
 * a thread that is waiting here. */
#ifndef MTP_TORCH_PRIVATE_POOLS_HPP
#define MTP_TORCH_PRIVATE_POOLS_HPP

#include "pool.hpp"

#include <functional>
#include <set>
#include <thread>

namespace mtp::torch
{

/* The tensors of each tag are under an id of their own. Those of graphs and MemPools are untagged.
 */
using tag_number = c10::CaptureId_t;
constexpr tag_number untagged = 0;

/* PyTorch's own ids have 0 in one half, and those of foreign graphs end in 1. */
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

    /* An id is a counted reference. When the count is 0, its free memory may be released. */
    void retain(MempoolId_t id, std::shared_ptr<CUDAAllocator> source = nullptr);
    void release(MempoolId_t id);
    int use_count(MempoolId_t id);
    void set_lends_on_oom(MempoolId_t id, bool lends);
    void set_never_splits(MempoolId_t id);

    /* Beginning also retains. The newest route that accepts a stream gets its requests. */
    void begin_route(MempoolId_t id, filter accepts);
    void end_route(MempoolId_t id);

    /* Null if no route accepts the stream. */
    std::shared_ptr<pool> route(pool &main, const stream_key &key, std::size_t size);
    std::shared_ptr<pool> pool_for(pool &main, MempoolId_t id, const stream_key &key,
                                   std::size_t size);

    /* For a capture that PyTorch knows nothing of. All such graphs of a stream share a pool, as
     * they would share the stream's memory, and it lasts as long as any of them. */
    std::shared_ptr<pool> pool_for_capture(pool &main, std::uint64_t capture,
                                           const stream_key &key);

    /* No pool is made for a tag that is asleep, since the new one would be awake. */
    void set_asleep(tag_number tag, bool is_asleep);
    pool_list pools_of_tag(tag_number tag);

    /* Of one id, or of all. */
    pool_list pools(MempoolId_t id = {});
    pool_list lenders();
    /* Gives back what ended pools and those of tags have free. False if there are none. */
    bool sweep(MempoolId_t id = {});

    bool has_routes() const
    {
        return has_routes_.load(std::memory_order_relaxed);
    }

  private:
    struct family {
        int uses = 0;
        bool lends_on_oom = false;
        bool never_splits = false;
        std::shared_ptr<CUDAAllocator> source;
        /* By stream, and by size of chunk if it never splits. */
        std::map<std::pair<stream_key, std::size_t>, std::shared_ptr<pool>> members;
    };

    struct open_route {
        MempoolId_t id;
        filter accepts;
        std::thread::id begun_by;
    };

    struct foreign_graphs {
        MempoolId_t id; /* it holds a reference */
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
