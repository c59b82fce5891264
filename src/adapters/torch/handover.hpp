/* Hands the descriptors of virtual memory to another process of the same user.
 *
 * PyTorch sends only bytes. So the owner serves a Unix socket, and the bytes name that and carry a
 * random key for one block. The socket is in /dev/shm, which PyTorch needs both processes to share
 * anyway, even across containers. */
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

/* It closes them. */
struct descriptors : std::vector<mtpool_piece> {
    descriptors() = default;
    descriptors(descriptors &&) = default;
    ~descriptors();
};

/* An offer stands until the block is freed. Offering it again gives the same one. */
offer make_offer(mtpool *owner, const void *block, std::size_t size);
inline constinit std::atomic<bool> has_offers;
void withdraw_offer(const void *block);

/* In the other process. */
descriptors accept_offer(const offer &wanted);

} // namespace mtp::torch

#endif
