/* The per-thread default stream is a different stream on each thread, so each thread keeps its own
 * attachments to it. */
#ifndef MTP_TORCH_THREAD_STREAM_HPP
#define MTP_TORCH_THREAD_STREAM_HPP

#include <mtpool/stream_table.hpp>

#include <memory>
#include <vector>

namespace mtp
{

/* Returns the calling thread's stream in a pool, which stays attached until the thread or the pool
 * ends. */
inline mtpool_stream *thread_stream(const std::shared_ptr<mtpool> &pool, void *native)
{
    struct attachments : std::vector<std::pair<std::weak_ptr<mtpool>, mtpool_stream *>> {
        ~attachments()
        {
            for (auto &[attached_to, stream] : *this)
                if (auto alive = attached_to.lock())
                    mtpool_stream_detach(stream);
        }
    };
    thread_local attachments own;
    for (auto &[attached_to, stream] : own)
        if (attached_to.lock() == pool)
            return stream;
    return own.emplace_back(pool, check(mtpool_stream_attach(pool.get(), native))).second;
}

} // namespace mtp

#endif
