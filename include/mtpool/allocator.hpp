/* C++17 allocators and memory resources on top of a pool, and the exceptions that they throw. The
 * namespace is `mtp` because `mtpool` is already the name of the pool type.
 *
 * The allocators and resources do not own their pool. Containers need a pool whose memory the CPU
 * can access. */
#ifndef MTPOOL_ALLOCATOR_HPP
#define MTPOOL_ALLOCATOR_HPP

#include <mtpool/mtpool.h>
#include <mtpool/resource.h>

#include <cstddef>
#include <limits>
#include <memory_resource>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace mtp
{

/* Thrown for every failure other than a lack of memory. */
class error : public std::runtime_error
{
  public:
    error(mtpool_status status, const char *message) : std::runtime_error(message), status_(status)
    {
    }

    mtpool_status status() const noexcept
    {
        return status_;
    }

  private:
    mtpool_status status_;
};

/* A bad_alloc whose what() says how the pool's memory is being used, and suggests a remedy. */
class out_of_memory : public std::bad_alloc
{
  public:
    /* NOLINTNEXTLINE(bugprone-throw-keyword-missing): the member only holds the text */
    explicit out_of_memory(const std::string &message) : message_(message)
    {
    }

    const char *what() const noexcept override
    {
        return message_.what();
    }

  private:
    std::runtime_error message_; /* used as a string, because copying it cannot throw */
};

/* Thrown when an account's limit refuses a request. The pool itself may still have room. */
class over_quota : public out_of_memory
{
  public:
    over_quota(mtpool_account *account, const std::string &message)
        : out_of_memory(message), account_(account)
    {
    }

    mtpool_account *account() const noexcept
    {
        return account_;
    }

  private:
    mtpool_account *account_;
};

/* Throws the exception that matches the calling thread's last error. */
[[noreturn]] inline void throw_last_error()
{
    if (mtpool_account *account = mtpool_last_refusing_account())
        throw over_quota(account, mtpool_last_error());
    mtpool_status status = mtpool_last_status();
    if (status == MTPOOL_OUT_OF_MEMORY || status == MTPOOL_LIMIT_EXCEEDED)
        throw out_of_memory(mtpool_last_error());
    throw error(status, mtpool_last_error());
}

/* Returns the result of a C call, or throws if the call failed: mtp::check(mtpool_get("cuda")). */
template <class T> T *check(T *result)
{
    if (!result)
        throw_last_error();
    return result;
}

inline void check(mtpool_status status)
{
    if (status != MTPOOL_OK)
        throw_last_error();
}

/* Allocates an aligned block, in the order of `stream` if one is given. Throws on failure. */
inline void *allocate(mtpool *pool, std::size_t size, std::size_t alignment,
                      mtpool_stream *stream = nullptr)
{
    mtpool_request request{};
    request.struct_size = sizeof request;
    request.alignment = alignment;
    request.stream = stream;
    return check(mtpool_alloc_with(pool, size, &request));
}

/* A polymorphic memory resource that allocates from a pool. */

class memory_resource : public std::pmr::memory_resource
{
  public:
    explicit memory_resource(mtpool *pool) : pool_(pool)
    {
    }

    mtpool *pool() const noexcept
    {
        return pool_;
    }

  private:
    void *do_allocate(std::size_t size, std::size_t alignment) override
    {
        return mtp::allocate(pool_, size, alignment);
    }

    void do_deallocate(void *block, std::size_t, std::size_t) override
    {
        mtpool_free(pool_, block);
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
#ifdef __cpp_rtti
        const auto *ours = dynamic_cast<const memory_resource *>(&other);
        return ours && ours->pool_ == pool_;
#else
        return this == &other;
#endif
    }

    mtpool *pool_;
};

/* A memory resource that owns a region, which is either in a pool or charged to an account. As with
 * std::pmr::monotonic_buffer_resource, blocks are only freed all at once, and only one thread at a
 * time may use the resource. */
class region_resource : public std::pmr::memory_resource
{
  public:
    explicit region_resource(mtpool *pool) : region_(check(mtpool_region_create(pool)))
    {
    }

    explicit region_resource(mtpool_account *account)
        : region_(check(mtpool_account_region_create(account)))
    {
    }

    region_resource(const region_resource &) = delete;
    region_resource &operator=(const region_resource &) = delete;

    ~region_resource() override
    {
        mtpool_region_destroy(region_);
    }

    /* Frees every block without running any destructors. */
    void release() noexcept
    {
        mtpool_region_reset(region_);
    }

    mtpool_region *region() const noexcept
    {
        return region_;
    }

  private:
    void *do_allocate(std::size_t size, std::size_t alignment) override
    {
        return check(mtpool_region_alloc(region_, size, alignment));
    }

    void do_deallocate(void *, std::size_t, std::size_t) override
    {
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override
    {
        return this == &other;
    }

    mtpool_region *region_;
};

/* An allocator for standard containers. Two allocators are equal if they use the same pool. */
template <class T> class allocator
{
  public:
    using value_type = T;
    /* The pool follows a container that is moved or swapped, so no elements are copied. */
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    /* Uses the process-wide host pool. */
    allocator() : pool_(host_pool())
    {
    }

    allocator(mtpool *pool) noexcept : pool_(pool)
    {
    }

    template <class U> allocator(const allocator<U> &other) noexcept : pool_(other.pool())
    {
    }

    T *allocate(std::size_t count)
    {
        if (count > std::numeric_limits<std::size_t>::max() / sizeof(T))
            throw std::bad_array_new_length();
        return static_cast<T *>(mtp::allocate(pool_, count * sizeof(T), alignof(T)));
    }

    void deallocate(T *block, std::size_t) noexcept
    {
        mtpool_free(pool_, block);
    }

    mtpool *pool() const noexcept
    {
        return pool_;
    }

  private:
    static mtpool *host_pool()
    {
        static mtpool *const pool = check(mtpool_get("host"));
        return pool;
    }

    mtpool *pool_;
};

template <class T, class U>
bool operator==(const allocator<T> &left, const allocator<U> &right) noexcept
{
    return left.pool() == right.pool();
}

template <class T, class U>
bool operator!=(const allocator<T> &left, const allocator<U> &right) noexcept
{
    return !(left == right);
}

} // namespace mtp

#endif
