/* The functions for torch.cuda.memory.CUDAPluggableAllocator. It is C++ only in order to throw:
 * PyTorch takes a NULL for a block, but turns an exception into a Python RuntimeError. */
#include "adapters/device_pool.h"

#include <mtpool/stream_table.hpp>

namespace
{

/* Never deleted: Python frees tensors after static destructors have run. */
std::atomic<mtp::stream_table *> tables[MTP_REMEMBERED_DEVICES];

mtp::stream_table &streams_of(int device)
{
    mtpool *pool = mtp::check(mtp_device_pool(device));
    if (device >= MTP_REMEMBERED_DEVICES)
        throw mtp::error(MTPOOL_INVALID_ARGUMENT, "the device number is beyond PyTorch's range");

    mtp::stream_table *table = tables[device];
    if (table)
        return *table;
    auto *added = new mtp::stream_table(pool);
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
        return mtp::check(mtpool_alloc_async(streams_of(device).attach(stream), size));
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
    for (mtp::stream_table *table : tables)
        if (table && mtpool_query(table->pool(), address, &info, sizeof info) == MTPOOL_OK)
            return mtp::check(mtpool_record_use(table->attach(stream), address));
}

void mtpool_torch_empty_cache()
{
    for (mtp::stream_table *table : tables)
        if (table)
            mtp::check(mtpool_trim(table->pool(), 0));
}

/* PyTorch's own streams live for ever. Call this before destroying an external one. */
mtpool_status mtpool_torch_detach_stream(void *stream) noexcept
{
    for (mtp::stream_table *table : tables)
        if (mtpool_status status = table ? table->detach(stream) : MTPOOL_OK)
            return status;
    return MTPOOL_OK;
}
}
