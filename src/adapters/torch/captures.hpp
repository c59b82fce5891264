/* The open graph captures, and the pinned blocks that graphs use.
 *
 * PyTorch tells the device allocator only where requests are to go, which is the same for a capture
 * and a MemPool. But it tells the host allocator of captures alone, from before the native begin to
 * after the native end. So this is where the device's capture gate is closed.
 *
 * A graph reads pinned memory at each replay, long after the CPU has freed it. So such a block is
 * kept until the memory pools of all its graphs have been released. */
#ifndef MTP_TORCH_CAPTURES_HPP
#define MTP_TORCH_CAPTURES_HPP

#include "faces.hpp"

#include <set>

namespace mtp::torch
{

class captures
{
  public:
    using filter = std::function<bool(c10::Stream)>;

    /* On the current stream. */
    void begin(MempoolId_t id, filter is_capturing);
    void end(MempoolId_t id);
    /* When no graph of this memory pool is left. */
    void release(MempoolId_t id);

    /* PyTorch 2.11 never says that a ruined capture has ended. Its own thread notices here. */
    void notice_failures()
    {
        if (open_captures.load(std::memory_order_relaxed)) [[unlikely]]
            open_abandoned_gates();
    }

    /* Of the capture that involves a stream; (0, 0) for none. */
    MempoolId_t pool_of(c10::Stream stream);
    /* Keeps the block if the stream is capturing. */
    bool note_use(void *block, c10::Stream stream);

    void free(void *block)
    {
        if (!has_kept_.load(std::memory_order_relaxed) || !postpone_free(block))
            place::free(block);
    }

  private:
    struct capture {
        MempoolId_t id;
        filter is_capturing;
        c10::cuda::CUDAStream stream;
        std::thread::id thread;
        bool holds_gate = true;
    };

    struct kept_block {
        std::set<MempoolId_t> users;
        bool is_freed = false;
    };

    static void open_gate(capture &ended);
    void open_abandoned_gates();
    bool postpone_free(void *block);

    std::mutex lock_;
    std::vector<capture> open_;
    std::unordered_map<void *, kept_block> kept_;
    std::atomic<bool> has_kept_{};
};

inline captures &graphs = *new captures;

} // namespace mtp::torch

#endif
