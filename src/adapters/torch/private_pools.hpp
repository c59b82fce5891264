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
#include <thread>

namespace mtp::torch
{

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

    /* Of one id, or of all. */
    pool_list pools(MempoolId_t id = {});
    pool_list lenders();
    /* Gives back what ended pools have free. False if there are none. */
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
    std::atomic<bool> has_routes_{};
};

} // namespace mtp::torch

#endif
