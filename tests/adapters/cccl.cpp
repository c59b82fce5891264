/* The resource behind CCCL's own type-erased reference, on the simulated driver. */
#include <mtpool/cccl.hpp>

#include "adapters/throws.hpp"
#include "sim/sim.h"

/* Under GCC 12, the header of CCCL 3.2.0 and 3.3.3 does not compile. */
#define HAVE_BUFFER (CCCL_VERSION >= 3005000)
#if HAVE_BUFFER
#include <cuda/buffer>
#endif

namespace
{

static_assert(!cuda::has_property<mtp::device_resource, cuda::mr::host_accessible>);

#if HAVE_BUFFER
template <class Resource>
using buffer_of = decltype(cuda::make_buffer<int>(std::declval<cuda::stream_ref>(),
                                                  std::declval<Resource &>(), 1, cuda::no_init));

static_assert(std::is_same_v<buffer_of<mtp::device_resource>,
                             cuda::buffer<int, cuda::mr::device_accessible>>);
static_assert(
    std::is_same_v<buffer_of<mtp::pinned_resource>,
                   cuda::buffer<int, cuda::mr::device_accessible, cuda::mr::host_accessible>>);
#endif

#if CCCL_VERSION < 3001000
using reference = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;

void *allocate(reference resource, cudaStream_t stream, size_t size)
{
    return resource.allocate_async(size, 256, stream);
}

void deallocate(reference resource, cudaStream_t stream, void *block, size_t size)
{
    resource.deallocate_async(block, size, 256, stream);
}
#else
using reference = cuda::mr::resource_ref<cuda::mr::device_accessible>;

void *allocate(reference resource, cudaStream_t stream, size_t size)
{
    return resource.allocate(stream, size, 256);
}

void deallocate(reference resource, cudaStream_t stream, void *block, size_t size)
{
    resource.deallocate(stream, block, size, 256);
}
#endif

cudaStream_t new_stream()
{
    return static_cast<cudaStream_t>(sim_stream_create(0));
}

/* The simulator ends the test if the launch meets another stream's work. */
void *use_block(reference resource, cudaStream_t stream)
{
    void *block = allocate(resource, stream, MIB);
    sim_launch(stream, block, MIB);
    deallocate(resource, stream, block, MIB);
    return block;
}

void an_attached_stream_reuses_blocks_without_the_driver()
{
    mtp::device_resource resource(MUST(mtpool_get("cuda:0")));
    cudaStream_t stream = new_stream();
    resource.attach(stream);
    sim_stream_hold(stream);
    void *block = use_block(resource, stream);

    mtp::device_resource copy = resource;
    size_t calls = sim_calls(SIM_ANY_CALL);
    for (int i = 0; i < 10; i++)
        CHECK_EQ(use_block(copy, stream), block);
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);

    CHECK_NE(use_block(resource, new_stream()), block);
    resource.detach(stream);
    sim_stream_destroy(stream);
    sim_release_all();
    CHECK_OK(mtpool_trim(resource.pool(), 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

void other_streams_may_be_destroyed_at_any_time()
{
    mtp::device_resource resource(MUST(mtpool_get("cuda:0")));
    for (int i = 0; i < 20; i++) {
        cudaStream_t stream = new_stream();
        sim_stream_hold(stream);
        use_block(resource, stream);
        sim_stream_destroy(stream);
    }
    sim_release_all();
    CHECK_OK(mtpool_trim(resource.pool(), 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

void the_last_copy_detaches()
{
    mtpool *pool = MUST(mtpool_get("cuda:0"));
    cudaStream_t stream = new_stream();
    {
        mtp::device_resource resource(pool);
        resource.attach(stream);
        use_block(resource, stream);
    }
    sim_stream_destroy(stream);
    use_block(*std::make_unique<mtp::device_resource>(pool), new_stream());
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

void a_plain_deallocation_waits_for_queued_work()
{
    mtp::pinned_resource resource(MUST(mtpool_get("cuda-pinned")));
    cudaStream_t stream = new_stream();
    void *block = resource.allocate_sync(MIB, 4096);
    CHECK_EQ(reinterpret_cast<uintptr_t>(block) % 4096, 0);
    sim_stream_hold(stream);
    sim_launch(stream, block, MIB);
    resource.deallocate_sync(block, MIB, 4096);
    CHECK(!sim_is_busy(resource.allocate_sync(MIB, 4096), MIB));
    sim_stream_release(stream);
}

void failures_throw()
{
    mtp::device_resource resource(MUST(mtpool_create("cuda:0", "limit=16M")));
    CHECK_THROWS(allocate(resource, new_stream(), 17 * MIB), std::bad_alloc, "limit");
    CHECK_THROWS(resource.attach(cudaStreamPerThread), mtp::error, "thread");
    deallocate(resource, cudaStreamPerThread, allocate(resource, cudaStreamPerThread, KIB), KIB);
    CHECK(resource == mtp::device_resource(resource.pool()));
    CHECK(resource != mtp::device_resource(MUST(mtpool_get("cuda:0"))));
}

} // namespace

TAP_MAIN(TAP_CASE(an_attached_stream_reuses_blocks_without_the_driver),
         TAP_CASE(other_streams_may_be_destroyed_at_any_time), TAP_CASE(the_last_copy_detaches),
         TAP_CASE(a_plain_deallocation_waits_for_queued_work), TAP_CASE(failures_throw))
