/* A back end that draws on another pool, and passes the calls about streams on to its device. */
#include "rig.h"

static mtpool_status take(void *parent, size_t size, void **base)
{
    *base =
        mtpool_alloc_with(((struct rig *)parent)->pool, size, REQUEST(.alignment = FAKE_ALIGNMENT));
    mtpool_status status = *base ? MTPOOL_OK : mtpool_last_status();
    return status == MTPOOL_LIMIT_EXCEEDED ? MTPOOL_OUT_OF_MEMORY : status;
}

static mtpool_status give(void *parent, void *base, size_t size)
{
    (void)size;
    return mtpool_free(((struct rig *)parent)->pool, base);
}

#define PASS_ON(parent, call, ...)                                                                 \
    fake_device_backend(((struct rig *)(parent))->device)                                          \
        ->call(((struct rig *)(parent))->device, ##__VA_ARGS__)

static mtpool_status synchronize(void *parent)
{
    return PASS_ON(parent, synchronize);
}

static mtpool_status fence_record(void *parent, void *stream, void **fence)
{
    return PASS_ON(parent, fence_record, stream, fence);
}

static mtpool_status fence_query(void *parent, void *fence)
{
    return PASS_ON(parent, fence_query, fence);
}

static void fence_destroy(void *parent, void *fence)
{
    PASS_ON(parent, fence_destroy, fence);
}

struct rig rig_open_inside(struct rig *parent, const char *options)
{
    struct rig rig = *parent;
    const mtpool_backend table = {
        .struct_size = sizeof table,
        .name = "nested",
        .flags = rig.features.cpu_access ? MTPOOL_BACKEND_CPU_ACCESS : 0,
        .alignment = FAKE_ALIGNMENT,
        .alloc = take,
        .free = give,
        .synchronize = rig.features.synchronize ? synchronize : NULL,
        .fence_record = rig.features.fences ? fence_record : NULL,
        .fence_query = rig.features.fences ? fence_query : NULL,
        .fence_destroy = rig.features.fences ? fence_destroy : NULL,
    };
    rig.features.granularity = 0;
    rig.features.device_fence = false;
    rig.pool = MUST(mtpool_create_custom(&table, parent, options));
    return rig;
}
