#include "adapters/throws.hpp"
#include "support/fake_device.h"
#include "support/threads.h"

#include <mtpool/allocator.hpp>
#include <mtpool/stream_table.hpp>

#include <map>
#include <memory>
#include <numeric>
#include <vector>

namespace
{

struct alignas(4096) page {
    char bytes[4096];
};

void pmr_containers_live_in_the_pool()
{
    mtpool *pool = MUST(mtpool_create("host", nullptr));
    {
        mtp::memory_resource resource(pool);
        std::pmr::map<int, std::pmr::string> names(&resource);
        for (int i = 0; i < 1000; i++)
            names[i].assign(100, static_cast<char>('a' + i % 26));
        CHECK_EQ(names[27].back(), 'b');
        CHECK(mtpool_owner(names[500].data()) == pool);
        CHECK_GE(stats_of(pool).allocated, 1000 * 100);
    }
    CHECK_EQ(stats_of(pool).allocated, 0);
    CHECK_EQ(stats_of(pool).bad_frees, 0);
}

void standard_containers_live_in_the_pool()
{
    mtpool *pool = MUST(mtpool_create("host", nullptr));
    {
        std::vector<int, mtp::allocator<int>> numbers(1000, 3, pool);
        auto rebound = std::allocate_shared<long>(numbers.get_allocator(), 5);
        CHECK(mtpool_owner(rebound.get()) == pool);

        std::vector<int, mtp::allocator<int>> moved(1);
        CHECK(mtpool_owner(moved.data()) == mtpool_get("host"));
        const int *data = numbers.data();
        moved = std::move(numbers);
        CHECK(moved.data() == data);
        CHECK_EQ(std::accumulate(moved.begin(), moved.end(), 0), 3000);
    }
    CHECK_EQ(stats_of(pool).allocated, 0);
    CHECK_EQ(stats_of(mtpool_get("host")).allocated, 0);
}

void alignment_is_kept()
{
    mtp::memory_resource resource(MUST(mtpool_get("host")));
    for (size_t alignment = 1; alignment <= MIB; alignment *= 2)
        CHECK_EQ(reinterpret_cast<uintptr_t>(resource.allocate(24, alignment)) % alignment, 0);
    for (size_t count = 1; count < 10; count++)
        CHECK_EQ(reinterpret_cast<uintptr_t>(mtp::allocator<page>().allocate(count)) % 4096, 0);
}

void those_of_one_pool_are_equal()
{
    mtpool *one = MUST(mtpool_get("host"));
    mtpool *two = MUST(mtpool_create("host", nullptr));
    CHECK(mtp::memory_resource(one) == mtp::memory_resource(one));
    CHECK(mtp::memory_resource(one) != mtp::memory_resource(two));
    CHECK(mtp::memory_resource(one) != *std::pmr::new_delete_resource());
    CHECK(mtp::allocator<int>(one) == mtp::allocator<page>());
    CHECK(mtp::allocator<int>(one) != mtp::allocator<int>(two));
}

void failures_throw_the_librarys_message()
{
    mtpool *pool = MUST(mtpool_create("host", "limit=8M"));
    mtp::memory_resource resource(pool);
    CHECK_THROWS(resource.allocate(9 * MIB), std::bad_alloc, "limit");
    CHECK_THROWS(mtp::allocator<page>(pool).allocate(SIZE_MAX / 2), std::bad_array_new_length,
                 "length");
    CHECK_THROWS(mtp::allocate(pool, 16, 24), mtp::error, "alignment");
    CHECK_THROWS(mtp::check(mtpool_get("attic")), mtp::error, "attic");
    CHECK_EQ(stats_of(pool).allocated, 0);
}

void a_region_frees_its_containers_at_once()
{
    mtpool *pool = MUST(mtpool_create("host", nullptr));
    {
        mtp::region_resource request(pool);
        {
            std::pmr::map<int, std::pmr::string> names(&request);
            for (int i = 0; i < 1000; i++)
                names[i].assign(100, static_cast<char>('a' + i % 26));
            CHECK_EQ(names[27].back(), 'b');
            CHECK(mtpool_owner(names[500].data()) == pool);
        }
        CHECK_GE(stats_of(pool).allocated, 1000 * 100);
        request.release();
        CHECK_EQ(stats_of(pool).allocated, 0);
        CHECK_EQ(reinterpret_cast<uintptr_t>(request.allocate(24, 4096)) % 4096, 0);
        CHECK(request != mtp::region_resource(pool));
    }
    CHECK_EQ(stats_of(pool).allocated, 0);
}

void a_tenant_over_its_quota_has_its_own_exception()
{
    mtpool *pool = MUST(mtpool_create("host", "limit=8M"));
    mtpool_account *tenant = MUST(mtpool_account_create(pool, "name=acme,limit=1M"));
    mtp::region_resource request(tenant);
    auto refusing_account = [&](size_t size) -> mtpool_account * {
        try {
            std::pmr::vector<char> body(size, &request);
        } catch (const mtp::over_quota &refusal) {
            return refusal.account();
        }
        return nullptr;
    };
    CHECK(!refusing_account(600 * KIB));
    CHECK(refusing_account(600 * KIB) == tenant);
    CHECK_THROWS(request.allocate(MIB), mtp::out_of_memory, "account \"acme\"");

    mtp::check(mtpool_account_configure(tenant, "limit=none"));
    CHECK_THROWS(refusing_account(9 * MIB), mtp::out_of_memory, "pool");
    CHECK_THROWS(mtp::region_resource(static_cast<mtpool_account *>(nullptr)), mtp::error, "NULL");
}

struct shared_table {
    mtp::stream_table table;
    std::vector<fake_stream *> natives;
};

void attach_all(void *context, size_t)
{
    auto &[table, natives] = *static_cast<shared_table *>(context);
    for (fake_stream *native : natives) {
        mtpool_stream *stream = table.attach(native);
        CHECK(table.find(native) == stream);
    }
}

/* A detach that fences the stream is the last one. */
void racing_threads_leave_one_attachment_a_stream()
{
    fake_features features{};
    features.synchronize = features.fences = true;
    fake_device *device = fake_device_create(features);
    mtpool *pool = fake_device_pool(device, nullptr);
    shared_table shared{mtp::stream_table(pool), std::vector<fake_stream *>(200)};
    for (fake_stream *&native : shared.natives)
        native = fake_stream_create(device);

    for (int round = 0; round < 20; round++) {
        run_threads(4, attach_all, &shared);
        for (fake_stream *native : shared.natives) {
            void *block = MUST(mtpool_alloc_async(shared.table.find(native), KIB));
            uint64_t fences = fake_device_calls(device, FAKE_FENCE_RECORD);
            CHECK_OK(shared.table.detach(native));
            CHECK_GE(fake_device_calls(device, FAKE_FENCE_RECORD), fences + 1);
            CHECK(!shared.table.find(native));
            CHECK_OK(mtpool_free(pool, block));
        }
    }
}

} // namespace

TAP_MAIN(TAP_CASE(pmr_containers_live_in_the_pool), TAP_CASE(standard_containers_live_in_the_pool),
         TAP_CASE(alignment_is_kept), TAP_CASE(those_of_one_pool_are_equal),
         TAP_CASE(failures_throw_the_librarys_message),
         TAP_CASE(a_region_frees_its_containers_at_once),
         TAP_CASE(a_tenant_over_its_quota_has_its_own_exception),
         TAP_CASE(racing_threads_leave_one_attachment_a_stream))
