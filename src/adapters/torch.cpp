/* The functions for torch.cuda.memory.CUDAPluggableAllocator. It is C++ only in order to throw:
 * PyTorch takes a NULL for a block, but turns an exception into a Python RuntimeError. */
#include "adapters/device_pool.h"
#include "adapters/thread_stream.hpp"
#include "adapters/torch_graphs.hpp"

#include <mtpool/stream_table.hpp>

namespace
{

struct device_streams : mtp::stream_table {
    using stream_table::stream_table;

    mtpool_stream *of(void *native)
    {
        return is_per_thread(native) ? mtp::thread_stream(for_ever, native) : attach(native);
    }

    const std::shared_ptr<mtpool> for_ever{pool(), [](mtpool *) {}};
};

/* Never deleted: Python frees tensors after static destructors have run. */
std::atomic<device_streams *> tables[MTP_REMEMBERED_DEVICES];

device_streams &streams_of(int device)
{
    mtpool *pool = mtp::check(mtp_device_pool(device));
    if (device >= MTP_REMEMBERED_DEVICES)
        throw mtp::error(MTPOOL_INVALID_ARGUMENT, "the device number is beyond PyTorch's range");

    device_streams *table = tables[device];
    if (table)
        return *table;
    auto *added = new device_streams(pool);
    if (tables[device].compare_exchange_strong(table, added))
        return *added;
    delete added;
    return *table;
}

} // namespace

extern "C" {

void *mtpool_torch_alloc(size_t size, int device, void *stream)
{
    try {
        mtpool_stream *attached = streams_of(device).of(stream);
        mtp::join_torch_capture(device, stream, attached);
        return mtp::check(mtpool_alloc_async(attached, size));
    } catch (const mtp::out_of_memory &failure) {
        /* Tools that retry with a smaller batch look for these words. */
        throw mtp::out_of_memory(std::string("CUDA out of memory. ") + failure.what());
    }
}

/* The pool knows the allocating stream, which may be detached by now. PyTorch calls this from
 * destructors, so a bad free cannot throw: it shows in the pool's figures. */
void mtpool_torch_free(void *block, size_t, int device, void *) noexcept
{
    mtpool_free(mtp_device_pool(device), block);
}

/* Memory that is not ours, as in a tensor made with from_blob, needs no record. mtpool_owner()
 * would not do here: it has no answer where another pool is built on a tensor's memory. */
void mtpool_torch_record_stream(void *address, void *stream)
{
    mtpool_block_info info;
    for (device_streams *table : tables)
        if (table && mtpool_query(table->pool(), address, &info, sizeof info) == MTPOOL_OK)
            return mtp::check(mtpool_record_use(table->of(stream), address));
}

/* PyTorch calls this before each capture, when another may be open. */
void mtpool_torch_empty_cache()
{
    for (device_streams *table : tables)
        if (table && mtpool_trim(table->pool(), 0) && mtpool_last_status() != MTPOOL_NOT_READY)
            mtp::throw_last_error();
}

/* PyTorch's own streams live for ever. Call this before destroying an external one. */
mtpool_status mtpool_torch_detach_stream(void *stream) noexcept
{
    for (device_streams *table : tables)
        if (mtpool_status status = table ? table->detach(stream) : MTPOOL_OK)
            return status;
    return MTPOOL_OK;
}
}
