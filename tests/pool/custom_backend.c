/* Tables that users fill in. */
#include "support/rig.h"

#include <string.h>

static struct fake_device *full_device(void)
{
    return fake_device_create((struct fake_features){
        .granularity = GRANULE, .synchronize = true, .fences = true, .device_fence = true});
}

static void use_and_destroy(mtpool *pool)
{
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, size))));
    CHECK_OK(mtpool_destroy(pool));
}

#define CHECK_INVALID_WITH(device, member, value, words)                                           \
    do {                                                                                           \
        mtpool_backend table = *fake_device_backend(device);                                       \
        table.member = value;                                                                      \
        CHECK_NULL(mtpool_create_custom(&table, device, NULL), MTPOOL_INVALID_ARGUMENT, words);    \
    } while (0)
#define CHECK_NEEDED(device, member) CHECK_INVALID_WITH(device, member, 0, #member)

static void an_incomplete_table_is_refused(void)
{
    struct fake_device *device = full_device();
    CHECK_NULL(mtpool_create_custom(NULL, device, NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NEEDED(device, struct_size);
    CHECK_NEEDED(device, name);
    CHECK_NEEDED(device, alignment);
    CHECK_NEEDED(device, alloc);
    CHECK_NEEDED(device, free);
    CHECK_NEEDED(device, fence_record);
    CHECK_NEEDED(device, fence_query);
    CHECK_NEEDED(device, fence_destroy);
    CHECK_NEEDED(device, granularity);
    CHECK_NEEDED(device, reserve);
    CHECK_NEEDED(device, commit);
    CHECK_NEEDED(device, decommit);
    CHECK_NEEDED(device, unreserve);
    CHECK_INVALID_WITH(device, alignment, 48, "alignment");
    CHECK_INVALID_WITH(device, flags, 2, "flag");
    CHECK_EQ(fake_device_calls(device, FAKE_ANY_CALL), 0);
    fake_device_destroy(device);
}

static void a_device_fence_needs_a_way_to_query_it(void)
{
    struct fake_device *device = fake_device_create((struct fake_features){.device_fence = true});
    CHECK_NULL(mtpool_create_custom(fake_device_backend(device), device, NULL),
               MTPOOL_INVALID_ARGUMENT, "fence");
    fake_device_destroy(device);
}

static void tables_from_older_and_newer_callers(void)
{
    struct fake_device *device = full_device();
    struct {
        mtpool_backend known;
        void *unknown;
    } table = {*fake_device_backend(device), NULL};
    table.known.struct_size = offsetof(mtpool_backend, memory_info);
    use_and_destroy(MUST(mtpool_create_custom(&table.known, device, NULL)));
    CHECK_EQ(fake_device_calls(device, FAKE_ANY_CALL), 2 * fake_device_calls(device, FAKE_ALLOC));

    table.known.struct_size = sizeof table;
    use_and_destroy(MUST(mtpool_create_custom(&table.known, device, NULL)));
    table.unknown = device;
    CHECK_NULL(mtpool_create_custom(&table.known, device, NULL), MTPOOL_INVALID_ARGUMENT, "");
    fake_device_destroy(device);
}

static void the_table_and_its_name_are_copied(void)
{
    struct fake_device *device = full_device();
    char name[] = "scratchpad";
    mtpool_backend table = *fake_device_backend(device);
    table.name = name;
    mtpool *pool = MUST(mtpool_create_custom(&table, device, "limit=8M"));
    memset(&table, 0xff, sizeof table);
    memset(name, 'x', sizeof name - 1);
    CHECK_NULL(mtpool_alloc(pool, GIB), MTPOOL_LIMIT_EXCEEDED, "scratchpad");
    use_and_destroy(pool);
    fake_device_destroy(device);
}

static void the_virtual_option_chooses_the_calls(void)
{
    struct fake_device *device = full_device();
    use_and_destroy(fake_device_pool(device, "virtual=off"));
    CHECK_EQ(fake_device_calls(device, FAKE_RESERVE), 0);
    uint64_t plain_calls = fake_device_calls(device, FAKE_ALLOC);
    use_and_destroy(fake_device_pool(device, NULL));
    CHECK_NE(fake_device_calls(device, FAKE_COMMIT), 0);
    CHECK_EQ(fake_device_calls(device, FAKE_ALLOC), plain_calls);
    fake_device_destroy(device);

    device = fake_device_create((struct fake_features){0});
    use_and_destroy(fake_device_pool(device, "virtual=on"));
    fake_device_destroy(device);
}

static void any_granularity_serves(void)
{
    for (size_t granularity = 4 * KIB; granularity <= 64 * MIB; granularity *= 4) {
        struct fake_device *device =
            fake_device_create((struct fake_features){.granularity = granularity});
        use_and_destroy(fake_device_pool(device, NULL));
        fake_device_destroy(device);
    }
}

static mtpool_status take_from_pool(void *pool, size_t size, void **base)
{
    *base = mtpool_alloc(pool, size);
    return *base ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status return_to_pool(void *pool, void *base, size_t size)
{
    CHECK_GE(mtpool_usable_size(pool, base), size);
    return mtpool_free(pool, base);
}

static void a_back_end_may_be_another_pool(void)
{
    struct rig outer = rig_open("limit=16M");
    const mtpool_backend table = {.struct_size = sizeof table,
                                  .name = "nested",
                                  .alignment = 16,
                                  .alloc = take_from_pool,
                                  .free = return_to_pool};
    struct rig inner = {.pool = MUST(mtpool_create_custom(&table, outer.pool, NULL))};
    for (SMALL_AND_LARGE(size))
        CHECK_GE(rig_exhaust(&inner, size, 0), 14 * MIB);
    CHECK(!mtpool_owner(rig_alloc(&inner, SMALL)));
    CHECK_GE(STATS_AT_REST(outer.pool).allocated, stats_of(inner.pool).reserved);
    rig_close(&inner);
    CHECK_EQ(stats_of(outer.pool).allocated, 0);
    rig_close(&outer);
}

static mtpool_status take_offset(void *next, size_t size, void **base)
{
    *base = (void *)*(uintptr_t *)next;
    *(uintptr_t *)next += (size + FAKE_ALIGNMENT - 1) / FAKE_ALIGNMENT * FAKE_ALIGNMENT;
    return MTPOOL_OK;
}

static mtpool_status forget_offset(void *next, void *base, size_t size)
{
    CHECK_LE((uintptr_t)base + size, *(uintptr_t *)next);
    return MTPOOL_OK;
}

static void devices_may_use_any_addresses_and_the_same_ones(void)
{
    static const uintptr_t starts[] = {FAKE_ALIGNMENT, ((uintptr_t)1 << 48) - FAKE_ALIGNMENT,
                                       (uintptr_t)0xffff8000 << 32};
    const mtpool_backend table = {.struct_size = sizeof table,
                                  .name = "offsets",
                                  .alignment = FAKE_ALIGNMENT,
                                  .alloc = take_offset,
                                  .free = forget_offset};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        uintptr_t next[] = {starts[i], starts[i]};
        mtpool *first = MUST(mtpool_create_custom(&table, &next[0], NULL));
        mtpool *second = MUST(mtpool_create_custom(&table, &next[1], NULL));
        void *block = MUST(mtpool_alloc(first, LARGE));
        CHECK(mtpool_owner(block) == first);
        CHECK(mtpool_alloc(second, LARGE) == block);
        CHECK(!mtpool_owner(block));
        CHECK_OK(mtpool_free(first, block));
        CHECK_EQ(mtpool_usable_size(second, block), LARGE);
        use_and_destroy(first);
        use_and_destroy(second);
    }
}

TAP_MAIN(TAP_CASE(an_incomplete_table_is_refused), TAP_CASE(a_device_fence_needs_a_way_to_query_it),
         TAP_CASE(tables_from_older_and_newer_callers), TAP_CASE(the_table_and_its_name_are_copied),
         TAP_CASE(the_virtual_option_chooses_the_calls), TAP_CASE(any_granularity_serves),
         ON_MEMORIES(a_back_end_may_be_another_pool),
         TAP_CASE(devices_may_use_any_addresses_and_the_same_ones))
