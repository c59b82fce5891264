/* Passes the file descriptors of virtual memory to another process of the same user.
 *
 * PyTorch can send only bytes between processes. So the owner listens on a Unix socket, and the
 * bytes (an "offer") carry the socket's name and a random key for one block. The socket is in
 * /dev/shm, which PyTorch already requires both processes to share, even across containers. */
#ifndef MTP_TORCH_HANDOVER_HPP
#define MTP_TORCH_HANDOVER_HPP

#include <mtpool/mtpool.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

namespace mtp::torch
{

struct offer {
    std::uint64_t server;
    std::array<std::uint64_t, 2> key;
};

/* A list of pieces that closes their file descriptors when it is destroyed. */
struct descriptors : std::vector<mtpool_piece> {
    descriptors() = default;
    descriptors(descriptors &&) = default;
    ~descriptors();
};

/* Makes a block available to other processes until it is freed. Offering the same block again
 * returns the same offer. */
offer make_offer(mtpool *owner, const void *block, std::size_t size);
inline constinit std::atomic<bool> has_offers;
void withdraw_offer(const void *block);

/* Called in the receiving process. Fetches the block's pieces from the owner, or throws. */
descriptors accept_offer(const offer &wanted);

} // namespace mtp::torch

#endif
