#include "history.hpp"

#include <algorithm>

namespace mtp::torch
{

static time_t microseconds_now()
{
    return c10::getTime() / 1000;
}

template <class Entry> static void push_bounded(std::deque<Entry> &ring, Entry entry, size_t most)
{
    ring.push_back(std::move(entry));
    while (ring.size() > most)
        ring.pop_front();
}

bool history::is_recording()
{
    std::lock_guard locked(lock_);
    return settings_.is_recording;
}

void history::configure(settings wanted, bool clears)
{
    std::lock_guard locked(lock_);
    settings_ = wanted.is_recording ? std::move(wanted) : settings{};
    settings_.most_entries = std::max<std::size_t>(settings_.most_entries, 1);
    if (clears || !settings_.is_recording) {
        entries_.clear();
        annotations_.clear();
    }
    if (!settings_.is_recording)
        stacks_.clear();
    is_on_ = settings_.is_recording || !trackers_.empty();
}

void history::attach(tracker added)
{
    std::lock_guard locked(lock_);
    trackers_.push_back(std::move(added));
    is_on_ = true;
}

/* ---- Recording ---- */

call_stack history::gather(RecordContext need)
{
    std::unique_lock locked(lock_);
    CreateContextFn function = settings_.stacks >= need ? settings_.gather : nullptr;
    locked.unlock();
    return function ? function() : nullptr;
}

void history::append(TraceEntry::Action action, const event &what, const call_stack &stack,
                     const std::string &label)
{
    TraceEntry entry(action, device_, reinterpret_cast<std::size_t>(what.address), what.size,
                     what.stream, what.pool, 0,
                     settings_.stacks >= RecordContext::ALLOC ? stack : nullptr,
                     compile_contexts.empty() ? "N/A" : compile_contexts.back(), label);
    entry.time_.t_ = microseconds_now();
    for (tracker &each : trackers_)
        each.notify(entry);
    if (settings_.is_recording && !std::ranges::count(settings_.skipped, action))
        push_bounded(entries_, std::move(entry), settings_.most_entries);
}

void history::note_alloc(const event &what)
{
    call_stack stack = gather(RecordContext::STATE);
    std::lock_guard locked(lock_);
    if (stack && settings_.is_recording)
        stacks_[what.address] = stack;
    append(TraceEntry::ALLOC, what, stack, user_metadata);
}

/* The pool does not report when a block's streams have finished, so both free events are recorded
 * at once. */
void history::note_free(const event &what)
{
    call_stack stack = gather(RecordContext::ALL);
    std::lock_guard locked(lock_);
    if (auto of_alloc = stacks_.extract(what.address); of_alloc && !stack)
        stack = of_alloc.mapped();
    append(TraceEntry::FREE_REQUESTED, what, stack, user_metadata);
    append(TraceEntry::FREE_COMPLETED, what, stack, user_metadata);
}

void history::note(TraceEntry::Action action, const event &what, const std::string *label)
{
    call_stack stack = gather(RecordContext::ALLOC);
    std::lock_guard locked(lock_);
    append(action, what, stack, label ? *label : user_metadata);
}

void history::note_bare(TraceEntry::Action action, const event &what, const call_stack &stack)
{
    std::lock_guard locked(lock_);
    append(action, what, stack, user_metadata);
}

void history::annotate(const std::vector<std::pair<std::string, std::string>> &labels)
{
    AnnotationEntry entry(device_, 0);
    entry.time_.t_ = microseconds_now();
    entry.metadata_.insert(labels.begin(), labels.end());
    std::lock_guard locked(lock_);
    if (settings_.is_recording)
        push_bounded(annotations_, std::move(entry), settings_.most_entries);
}

/* ---- Reading ---- */

call_stack history::stack_of(const void *block)
{
    std::lock_guard locked(lock_);
    auto found = stacks_.find(block);
    return found == stacks_.end() ? nullptr : found->second;
}

std::vector<TraceEntry> history::entries()
{
    std::lock_guard locked(lock_);
    return {entries_.begin(), entries_.end()};
}

std::vector<AnnotationEntry> history::annotations()
{
    std::lock_guard locked(lock_);
    return {annotations_.begin(), annotations_.end()};
}

} // namespace mtp::torch
