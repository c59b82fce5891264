/* Pools as stream-ordered memory resources for CCCL, the C++ library of the CUDA Toolkit. With CCCL
 * 3.0, either include this header before any CCCL header, or define the macro below for the whole
 * program. */
#ifndef MTPOOL_CCCL_HPP
#define MTPOOL_CCCL_HPP

#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cuda/memory_resource>
#include <cuda/stream_ref>
#include <cuda/version>

#include <mtpool/stream_table.hpp>

#include <memory>

namespace mtp
{

/* A memory resource that allocates from a pool, which it does not own. Copies of a resource share
 * their attached streams, which are detached when the last copy is destroyed. */
template <class... Properties> class stream_resource
{
  public:
#if CCCL_VERSION >= 3002000
    /* The default properties of a buffer that cuda::make_buffer creates. */
    using default_queries = cuda::mr::properties_list<Properties...>;
#endif

    explicit stream_resource(mtpool *pool) : streams_(std::make_shared<stream_table>(pool))
    {
    }

    mtpool *pool() const noexcept
    {
        return streams_->pool();
    }

    /* Attaches a stream, so that calls on it take the pool's fast path. Detach the stream before
     * destroying it. A stream that is not attached still works, but each call attaches and detaches
     * it, which costs a fence. */
    void attach(cuda::stream_ref stream)
    {
        streams_->attach(stream.get());
    }

    void detach(cuda::stream_ref stream)
    {
        check(streams_->detach(stream.get()));
    }

    void *allocate(cuda::stream_ref stream, std::size_t size, std::size_t alignment)
    {
        borrowed_stream borrowed(*streams_, stream.get());
        return mtp::allocate(pool(), size, alignment, check(borrowed.stream));
    }

    /* If the stream cannot be attached, the block is reused only after all work on the device. */
    void deallocate(cuda::stream_ref stream, void *block, std::size_t, std::size_t) noexcept
    {
        borrowed_stream borrowed(*streams_, stream.get());
        if (borrowed.stream)
            mtpool_free_async(borrowed.stream, block);
        else
            mtpool_free_deferred(pool(), block);
    }

    void *allocate_sync(std::size_t size, std::size_t alignment)
    {
        return mtp::allocate(pool(), size, alignment);
    }

    /* As with cudaFree, work that is already queued may continue to use the block. */
    void deallocate_sync(void *block, std::size_t, std::size_t) noexcept
    {
        mtpool_free_deferred(pool(), block);
    }

    /* The same four functions under their names in CCCL 3.0. */

    void *allocate_async(std::size_t size, std::size_t alignment, cuda::stream_ref stream)
    {
        return allocate(stream, size, alignment);
    }

    void deallocate_async(void *block, std::size_t size, std::size_t alignment,
                          cuda::stream_ref stream) noexcept
    {
        deallocate(stream, block, size, alignment);
    }

    void *allocate(std::size_t size, std::size_t alignment)
    {
        return allocate_sync(size, alignment);
    }

    void deallocate(void *block, std::size_t size, std::size_t alignment) noexcept
    {
        deallocate_sync(block, size, alignment);
    }

    bool operator==(const stream_resource &other) const noexcept
    {
        return pool() == other.pool();
    }

    bool operator!=(const stream_resource &other) const noexcept
    {
        return !(*this == other);
    }

    template <class Property,
              std::enable_if_t<(std::is_same_v<Property, Properties> || ...), int> = 0>
    friend constexpr void get_property(const stream_resource &, Property) noexcept
    {
    }

  private:
    /* Looks up an attached stream, or attaches the stream for the lifetime of this object. */
    struct borrowed_stream {
        borrowed_stream(const stream_table &table, void *native) noexcept
            : stream(table.find(native)), is_temporary(!stream)
        {
            if (is_temporary)
                stream = mtpool_stream_attach(table.pool(), native);
        }

        borrowed_stream(const borrowed_stream &) = delete;

        ~borrowed_stream()
        {
            if (is_temporary && stream)
                mtpool_stream_detach(stream);
        }

        mtpool_stream *stream;
        bool is_temporary;
    };

    std::shared_ptr<stream_table> streams_;
};

using device_resource = stream_resource<cuda::mr::device_accessible>;
using pinned_resource = stream_resource<cuda::mr::device_accessible, cuda::mr::host_accessible>;

#if CCCL_VERSION < 3001000
static_assert(cuda::mr::async_resource_with<device_resource, cuda::mr::device_accessible>);
static_assert(cuda::mr::async_resource_with<pinned_resource, cuda::mr::host_accessible>);
#else
static_assert(cuda::mr::resource_with<device_resource, cuda::mr::device_accessible>);
static_assert(cuda::mr::resource_with<pinned_resource, cuda::mr::host_accessible>);
#endif

} // namespace mtp

#endif
