/* A sparse table from a block's address to its requested size and its queue. PyTorch frees a block
 * by its address alone, but its statistics need the requested size.
 *
 * Every block takes at least one 512-byte unit, so at most one block starts in each unit. A "long"
 * block is larger than a 1 MiB page, so at most one of those starts in each page. Short blocks have
 * an entry for each unit, and long blocks have one for each page. Every block that a thread can
 * cache is short. The entries are spread out like the blocks, so threads that hit in their caches
 * do not share cache lines here.
 *
 * An entry belongs to the block's owner, and the pool orders successive owners, so relaxed accesses
 * are enough. Only snapshots read the entries of other threads' blocks. */
#ifndef MTP_TORCH_BLOCK_TABLE_HPP
#define MTP_TORCH_BLOCK_TABLE_HPP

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

class block_table
{
  public:
    /* Records a new block. Returns false if host memory runs out. */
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

    /* Covers 1 GiB of addresses. Each word holds the requested size above the queue's number. */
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

    /* calloc() does not touch the pages, so only the parts that are used become resident. */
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

inline constinit block_table live_blocks;

} // namespace mtp::torch

#endif
