/* A pool's streams by their native handles, for interfaces that pass nothing else. */
#ifndef MTPOOL_STREAM_TABLE_HPP
#define MTPOOL_STREAM_TABLE_HPP

#include <mtpool/allocator.hpp>

#include <atomic>
#include <cstdint>

namespace mtp
{

/* Holds at most one attachment to each stream. Finding one takes no lock and writes nothing, as
 * entries are only ever added. Any calls may run together, but a stream's detach with its use. */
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

    /* As CUDA and HIP spell it. */
    static bool is_per_thread(void *native) noexcept
    {
        return reinterpret_cast<std::uintptr_t>(native) == 2 ||
               (MTPOOL_PER_THREAD_DEFAULT_STREAM && !native);
    }

    /* Null unless the table holds the stream. */
    mtpool_stream *find(void *native) const noexcept
    {
        entry *known = search(buckets_[bucket_of(native)], native);
        return known ? known->stream.load() : nullptr;
    }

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
            mtpool_stream_detach(stream); /* another thread came first, with the same object */
        return stream;
    }

    /* Does nothing for a stream that the table does not hold. */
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
    static constexpr std::size_t bucket_count = 61; /* a prime, as handles are aligned */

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
