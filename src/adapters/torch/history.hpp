/* The event history behind torch.cuda.memory._record_memory_history() and the trace trackers that
 * NCCL attaches. Callers record nothing unless is_on() is true. Call stacks are gathered before the
 * lock is taken, because gathering needs Python's GIL. */
#ifndef MTP_TORCH_HISTORY_HPP
#define MTP_TORCH_HISTORY_HPP

#include "pool.hpp"
#include "tracker.hpp"

#include <deque>
#include <unordered_map>

namespace mtp::torch
{

using c10::CachingDeviceAllocator::AnnotationEntry;
using c10::CachingDeviceAllocator::CreateContextFn;
using c10::CachingDeviceAllocator::RecordContext;
using call_stack = std::shared_ptr<c10::GatheredContext>;

/* The labels that the calling thread attaches to its entries. */
inline thread_local std::vector<std::string> compile_contexts;
inline thread_local std::string user_metadata;

class history
{
  public:
    struct settings {
        bool is_recording = false;
        CreateContextFn gather = nullptr;
        std::size_t most_entries = 1;
        RecordContext stacks = RecordContext::NEVER;
        std::vector<TraceEntry::Action> skipped;
    };

    struct event {
        const void *address;
        std::size_t size;
        cudaStream_t stream;
        MempoolId_t pool;
    };

    explicit history(c10::DeviceIndex device) : device_(device)
    {
    }

    bool is_on() const
    {
        return is_on_.load(std::memory_order_relaxed);
    }

    bool is_recording();
    void configure(settings wanted, bool clears);
    void attach(tracker added);

    void note_alloc(const event &what);
    void note_free(const event &what);
    /* Records any other action. `label`, if given, replaces the thread's metadata. */
    void note(TraceEntry::Action action, const event &what, const std::string *label = nullptr);
    /* Like note(), but gathers no stack, for a caller that must not wait for the GIL. */
    void note_bare(TraceEntry::Action action, const event &what, const call_stack &stack = nullptr);
    /* Returns the current call stack, or null if the settings do not record stacks at this
     * level. */
    call_stack gather(RecordContext need);
    void annotate(const std::vector<std::pair<std::string, std::string>> &labels);

    call_stack stack_of(const void *block);
    std::vector<TraceEntry> entries();
    std::vector<AnnotationEntry> annotations();

  private:
    void append(TraceEntry::Action action, const event &what, const call_stack &stack,
                const std::string &label);

    const c10::DeviceIndex device_;
    std::atomic<bool> is_on_{};
    std::mutex lock_;
    settings settings_;
    std::vector<tracker> trackers_;
    std::deque<TraceEntry> entries_;
    std::deque<AnnotationEntry> annotations_;
    std::unordered_map<const void *, call_stack> stacks_; /* of live blocks */
};

} // namespace mtp::torch

#endif
