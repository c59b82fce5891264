#include "snapshot.hpp"

#include <algorithm>

namespace mtp::torch
{

/* If the extent is one of this pool's tensors, returns its entry and sets `key` to its stream.
 * Otherwise returns an empty entry. */
static entry entry_of(const pool &owner, const mtpool_extent &extent, stream_key &key)
{
    entry found = extent.state == MTPOOL_EXTENT_ALLOCATED ? live_blocks.find(extent.base) : entry{};
    const queue *used = queues[found.queue];
    if (!used || used->owner != &owner || found.requested > extent.size)
        return {};
    key = used->key;
    return found;
}

static void append_free(SegmentInfo &segment, std::size_t size)
{
    if (size && (segment.blocks.empty() || segment.blocks.back().allocated))
        segment.blocks.emplace_back();
    if (size)
        segment.blocks.back().size += size;
}

/* PyTorch expects a segment to have one stream. Ours can hold blocks of any stream, so each reports
 * the stream of its first tensor. */
static void append_extent(SegmentInfo &segment, pool &owner, const mtpool_extent &extent)
{
    stream_key key;
    entry tensor = entry_of(owner, extent, key);
    std::size_t size = tensor.queue && owner.chunk_size
                           ? extent.size
                           : std::min(rounded(tensor.requested), extent.size);
    if (tensor.queue) {
        if (!segment.allocated_size)
            segment.stream = key.native;
        segment.blocks.push_back(
            {.size = size,
             .requested_size = tensor.requested,
             .allocated = true,
             .active = true,
             .context_when_allocated = owner.manager.events.stack_of(extent.base)});
        segment.requested_size += tensor.requested;
        segment.active_size = segment.allocated_size += size;
    }
    append_free(segment, extent.size - size);
    segment.total_size += extent.size;
}

/* A segment is a contiguous part of a chunk that is backed by memory. Blocks that are lent to
 * private pools are left out, because they are already in `segments`. */
static void add_segments(pool &owner, std::vector<SegmentInfo> &segments)
{
    std::unordered_set<std::size_t> lent;
    for (const SegmentInfo &segment : segments)
        lent.insert(segment.address);
    std::size_t end = 0;
    for (const mtpool_extent &extent : owner.walk()) {
        auto address = reinterpret_cast<std::size_t>(extent.base);
        if (lent.contains(address))
            continue;
        if (address != end || extent.base == extent.chunk_base) {
            SegmentInfo &added = segments.emplace_back();
            added.device = owner.manager.device;
            added.address = address;
            added.registration_counter = owner.manager.number_of_private_chunk(extent.base);
            added.is_large = true;
            added.is_expandable = owner.is_virtual();
            added.owner_private_pool_id = owner.id;
        }
        append_extent(segments.back(), owner, extent);
        end = address + extent.size;
    }
}

std::vector<SegmentInfo> segments_of(memory_manager &manager, MempoolId_t id)
{
    std::vector<SegmentInfo> segments;
    for (const auto &owner : manager.privates.pools(id))
        add_segments(*owner, segments);
    if (id == MempoolId_t{} && manager.main_pool_if_made())
        add_segments(manager.main_pool(), segments);
    std::ranges::sort(segments, {}, &SegmentInfo::address);
    return segments;
}

checkpoint::checkpoint(memory_manager &manager, MempoolId_t pool_id) : id(std::move(pool_id))
{
    TORCH_CHECK(manager.privates.use_count(id), "There is no memory pool (", id.first, ", ",
                id.second, ") to take a checkpoint of");
    for (const auto &owner : manager.privates.pools(id)) {
        for (const mtpool_extent &extent : owner->walk()) {
            stream_key key;
            if (entry tensor = entry_of(*owner, extent, key); tensor.queue)
                blocks.push_back({extent.base, tensor.requested, key});
        }
    }
}

} // namespace mtp::torch
