/* A map from native stream handles to a pool's attached streams, for interfaces that pass only the
 * native handle. */
#ifndef MTPOOL_STREAM_TABLE_HPP
#define MTPOOL_STREAM_TABLE_HPP

#include <mtpool/allocator.hpp>

#include <atomic>
#include <cstdint>

namespace mtp
{

/* The table holds at most one attachment to each stream. Entries are never removed, so a lookup
 * takes no lock and writes nothing. All calls may run concurrently, except that a stream must not
 * be detached while another thread uses it. */
class stream_table
{
  public:
    explicit stream_table(mtpool *pool) : pool_(pool)
    {
    }

    stream_table(const stream_table &) = delete;
    stream_table &operator=(const stream_table &) = delete;

    ~stream_table()
    {
        for (entry *bucket : buckets_)
            while (entry *ended = bucket) {
                bucket = ended->next;
                if (ended->stream)
                    mtpool_stream_detach(ended->stream);
                delete ended;
            }
    }

    mtpool *pool() const noexcept
    {
        return pool_;
    }

    /* Whether this is the handle of the per-thread default stream in CUDA and HIP. */
    static bool is_per_thread(void *native) noexcept
    {
        return reinterpret_cast<std::uintptr_t>(native) == 2 ||
               (MTPOOL_PER_THREAD_DEFAULT_STREAM && !native);
    }

    /* Returns the attached stream, or null if the table does not hold it. */
    mtpool_stream *find(void *native) const noexcept
    {
        entry *known = search(buckets_[bucket_of(native)], native);
        return known ? known->stream.load() : nullptr;
    }

    /* Returns the attached stream, and attaches it first if necessary. Throws on failure. */
    mtpool_stream *attach(void *native)
    {
        if (mtpool_stream *known = find(native))
            return known;
        if (is_per_thread(native))
            throw error(MTPOOL_INVALID_ARGUMENT,
                        "the per-thread default stream is another stream on each thread, so it "
                        "cannot stay attached for all of them");
        entry &place = entry_for(native);
        mtpool_stream *stream = check(mtpool_stream_attach(pool_, native));
        if (place.stream.exchange(stream))
            mtpool_stream_detach(stream); /* another thread already stored the same handle */
        return stream;
    }

    /* Detaches the stream if the table holds it. After MTPOOL_NOT_READY it stays attached. */
    mtpool_status detach(void *native) noexcept
    {
        entry *known = search(buckets_[bucket_of(native)], native);
        mtpool_stream *stream = known ? known->stream.exchange(nullptr) : nullptr;
        mtpool_status status = stream ? mtpool_stream_detach(stream) : MTPOOL_OK;
        if (status == MTPOOL_NOT_READY)
            known->stream = stream;
        return status;
    }

  private:
    /* a prime, because handles are aligned addresses */
    static constexpr std::size_t bucket_count = 61;

    struct entry {
        void *native;
        entry *next;
        std::atomic<mtpool_stream *> stream{};
    };

    static std::size_t bucket_of(void *native) noexcept
    {
        return reinterpret_cast<std::uintptr_t>(native) % bucket_count;
    }

    static entry *search(entry *candidate, void *native) noexcept
    {
        while (candidate && candidate->native != native)
            candidate = candidate->next;
        return candidate;
    }

    entry &entry_for(void *native)
    {
        std::atomic<entry *> &bucket = buckets_[bucket_of(native)];
        for (entry *first = bucket;;) {
            if (entry *known = search(first, native))
                return *known;
            auto *added = new entry{native, first};
            if (bucket.compare_exchange_strong(first, added))
                return *added;
            delete added;
        }
    }

    mtpool *pool_;
    std::atomic<entry *> buckets_[bucket_count]{};
};

} // namespace mtp

#endif
