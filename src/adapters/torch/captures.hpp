/* Tracks the open graph captures, and the pinned blocks that graphs use.
 *
 * PyTorch tells the device allocator only which pool requests should go to, which looks the same
 * for a capture and for a MemPool. It notifies the host allocator of captures only, from before the
 * native capture begins until after it ends. The device's capture gate is therefore closed from
 * here.
 *
 * A graph reads pinned memory at every replay, long after the CPU has freed it. Such a block is
 * kept until the memory pools of all graphs that use it have been released. */
#ifndef MTP_TORCH_CAPTURES_HPP
#define MTP_TORCH_CAPTURES_HPP

#include "allocators.hpp"

#include <set>

namespace mtp::torch
{

class captures
{
  public:
    using filter = std::function<bool(c10::Stream)>;

    /* Registers a capture on the current stream, and closes its device's capture gate. */
    void begin(MempoolId_t id, filter is_capturing);
    void end(MempoolId_t id);
    /* Releases the pinned blocks of a memory pool that no graph uses any more. */
    void release(MempoolId_t id);

    /* PyTorch 2.11 never reports the end of a capture that has failed. The thread that began the
     * capture detects that here, and opens the gate again. */
    void notice_failures()
    {
        if (open_captures.load(std::memory_order_relaxed)) [[unlikely]]
            open_abandoned_gates();
    }

    /* Returns the memory pool of the capture that involves the stream, or (0, 0). */
    MempoolId_t pool_of(c10::Stream stream);
    /* If the stream is capturing, keeps the block for its graph and returns true. */
    bool note_use(void *block, c10::Stream stream);

    /* Frees a pinned block, or postpones the free while a graph uses the block. */
    void free(void *block)
    {
        if (!has_kept_.load(std::memory_order_relaxed) || !postpone_free(block))
            memory_manager::free(block);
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
