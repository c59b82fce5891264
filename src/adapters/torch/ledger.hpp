/* PyTorch frees a block by its address alone, yet wants its requested size counted. The ledger has
 * that size and the block's queue, in a sparse table by address.
 *
 * Blocks take at least one unit, so at most one starts in a unit, and at most one long block starts
 * in a page. Every block that a thread can cache is short. Their entries lie as far apart as the
 * blocks do, so threads that hit share no cache line here. An entry belongs to the block's owner,
 * and the pool orders one owner after the last; only snapshots read those of others. */
#ifndef MTP_TORCH_LEDGER_HPP
#define MTP_TORCH_LEDGER_HPP

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace mtp::torch
{

constexpr std::size_t unit = 512; /* as in PyTorch */

constexpr std::size_t rounded(std::size_t size)
{
    return (size + unit - 1) & ~(unit - 1);
}

struct entry {
    std::uint16_t queue; /* 0 if no block starts here */
    std::size_t requested;
};

class ledger
{
  public:
    /* False for lack of host memory. */
    bool enter(const void *block, entry details)
    {
        leaf *found = leaf_of(block);
        if (!found && !(found = add_leaf(block)))
            return false;
        std::size_t at = unit_of(block);
        std::uint64_t word = details.requested << queue_bits | details.queue;
        if (details.requested <= page) {
            found->short_blocks[at].store(word, relaxed);
        } else {
            found->long_blocks[at / units_per_page].word.store(word, relaxed);
            found->long_blocks[at / units_per_page].start.store(block, relaxed);
        }
        return true;
    }

    entry find(const void *block)
    {
        return look_up<false>(block);
    }

    entry remove(const void *block)
    {
        return look_up<true>(block);
    }

  private:
    static constexpr auto relaxed = std::memory_order_relaxed;
    static constexpr unsigned queue_bits = 16;
    static constexpr std::size_t page = 1 << 20;
    static constexpr std::size_t units_per_page = page / unit;
    static constexpr std::size_t leaf_bytes = std::size_t{1} << 30;
    static constexpr std::size_t leaf_count = (std::size_t{1} << 48) / leaf_bytes;

    /* A word has the size above the queue. */
    struct leaf {
        struct {
            std::atomic<const void *> start;
            std::atomic<std::uint64_t> word;
        } long_blocks[leaf_bytes / page];
        std::atomic<std::uint64_t> short_blocks[leaf_bytes / unit];
    };

    static std::size_t leaf_index(const void *block)
    {
        return reinterpret_cast<std::uintptr_t>(block) / leaf_bytes;
    }

    static std::size_t unit_of(const void *block)
    {
        return reinterpret_cast<std::uintptr_t>(block) % leaf_bytes / unit;
    }

    leaf *leaf_of(const void *block)
    {
        std::size_t index = leaf_index(block);
        /* Pairs with the swap in add_leaf(). */
        return index < leaf_count ? leaves_[index].load(std::memory_order_acquire) : nullptr;
    }

    /* calloc leaves the pages untouched. */
    [[gnu::noinline]] leaf *add_leaf(const void *block)
    {
        if (leaf_index(block) >= leaf_count)
            return nullptr;
        auto *added = static_cast<leaf *>(std::calloc(1, sizeof(leaf)));
        if (leaf *none = nullptr; !leaves_[leaf_index(block)].compare_exchange_strong(none, added))
            std::free(added);
        return leaf_of(block);
    }

    template <bool removes> entry look_up(const void *block)
    {
        leaf *found = leaf_of(block);
        if (!found)
            return {};
        std::size_t at = unit_of(block);
        auto &long_block = found->long_blocks[at / units_per_page];
        bool is_long = long_block.start.load(relaxed) == block;
        std::uint64_t word = (is_long ? long_block.word : found->short_blocks[at]).load(relaxed);
        if (removes && is_long)
            long_block.start.store(nullptr, relaxed);
        else if (removes && word)
            found->short_blocks[at].store(0, relaxed);
        return {static_cast<std::uint16_t>(word), word >> queue_bits};
    }

    std::atomic<leaf *> leaves_[leaf_count];
};

inline constinit ledger live_blocks;

} // namespace mtp::torch

#endif
