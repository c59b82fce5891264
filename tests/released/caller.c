/* A program of the first release. It calls every function that it had, and sets the options of a
 * host pool. */
#include "support/tap.h"

#include <mtpool/backend.h>
#include <mtpool/resource.h>

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(MTPOOL_VERSION) && MTPOOL_VERSION > 200
#error "these are today's headers, and not those of a release"
#endif

#define MIB ((size_t)1 << 20)
#define CHECK_OK(call) CHECK_EQ(call, MTPOOL_OK)

/* A copy that ends where memory does, so that touching a newer member faults. */
#define AT_THE_EDGE(type, ...) ((type *)copy_to_edge(&(type){__VA_ARGS__}, sizeof(type)))

static void *copy_to_edge(const void *value, size_t size)
{
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - size, value, size);
}

static mtpool_stats *stats_of(mtpool *pool)
{
    mtpool_stats *stats = AT_THE_EDGE(mtpool_stats, 0);
    CHECK_OK(mtpool_get_stats(pool, stats, sizeof *stats));
    return stats;
}

static void count_text(void *total, const char *text, size_t length)
{
    (void)text;
    *(size_t *)total += length;
}

static void blocks_and_figures(void)
{
    mtpool *pool = mtpool_get("host");
    char *block = mtpool_alloc_with(
        pool, 3 * MIB, AT_THE_EDGE(mtpool_request, sizeof(mtpool_request), .alignment = MIB));
    CHECK(block && (uintptr_t)block % MIB == 0 && mtpool_owner(block + 1) == pool);
    CHECK_OK(mtpool_resize(pool, block, 2 * MIB));
    CHECK_EQ(mtpool_usable_size(pool, block), 2 * MIB);

    mtpool_block_info *info = AT_THE_EDGE(mtpool_block_info, 0);
    CHECK_OK(mtpool_query(pool, block + MIB, info, sizeof *info));
    CHECK(info->base == block && info->size == 2 * MIB && (char *)info->chunk_base <= block);
    size_t before;
    size_t after;
    CHECK_OK(mtpool_adjacent_free(pool, block, &before, &after));
    CHECK_GE(after, MIB);
    for (mtpool_format format = MTPOOL_FORMAT_TEXT; format <= MTPOOL_FORMAT_PROMETHEUS; format++) {
        size_t length = 0;
        CHECK_OK(mtpool_report(pool, format, count_text, &length));
        CHECK_NE(length, 0);
    }

    CHECK_EQ(mtpool_free(pool, block + 1), MTPOOL_BAD_POINTER);
    CHECK_CONTAINS(mtpool_status_name(mtpool_last_status()), "BAD_POINTER");
    CHECK(*mtpool_last_error() && *mtpool_version());
    CHECK(stats_of(pool)->allocated == 2 * MIB && stats_of(pool)->bad_frees == 1);
    CHECK_OK(mtpool_free(pool, block));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(stats_of(pool)->reserved, 0);
}

static int note_pressure(void *size, const mtpool_pressure *pressure)
{
    *(size_t *)size = pressure->cause == MTPOOL_LIMIT_EXCEEDED ? pressure->size : 0;
    return 0;
}

static void options_and_pressure(void)
{
    mtpool *pool = mtpool_create(
        "host", "limit=none,max_alloc=1T,cache=8M,decay=never,background=off,oom_wait=all,"
                "min_chunk=2M,growth=0.28,max_overhead=1G,direct_above=off,name=old,reserve=0,"
                "alignment=64,padding=0,virtual=on,check=on,huge_pages=on,trace=off");
    CHECK(pool);
    CHECK_OK(mtpool_configure(pool, "limit=8M"));
    size_t refused = 0;
    CHECK_OK(mtpool_on_pressure(pool, note_pressure, &refused));
    CHECK(!mtpool_alloc(pool, 9 * MIB) && refused == 9 * MIB);
    CHECK_OK(mtpool_destroy(pool));
}

/* ---- A device whose work is done at once ---- */

static mtpool_status map_chunk(void *context, size_t size, void **base)
{
    (void)context;
    *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *base == MAP_FAILED ? MTPOOL_OUT_OF_MEMORY : MTPOOL_OK;
}

static mtpool_status unmap_chunk(void *context, void *base, size_t size)
{
    (void)context;
    return munmap(base, size) == 0 ? MTPOOL_OK : MTPOOL_DRIVER_ERROR;
}

static mtpool_status synchronize(void *context)
{
    (void)context;
    return MTPOOL_OK;
}

static mtpool_status add_chunk(void *chunks, void *base, size_t size, void **cookie)
{
    (void)base, (void)size, (void)cookie;
    ++*(int *)chunks;
    return MTPOOL_OK;
}

static void remove_chunk(void *chunks, void *base, size_t size, void *cookie)
{
    (void)base, (void)size, (void)cookie;
    --*(int *)chunks;
}

static void use_resources(mtpool *pool, mtpool_stream *stream)
{
    mtpool_workspace *workspace = mtpool_workspace_create(pool, 2);
    void *buffer = mtpool_workspace_acquire(workspace, stream, MIB);
    CHECK(buffer);
    CHECK_OK(mtpool_workspace_release(workspace, buffer));
    CHECK_OK(mtpool_workspace_destroy(workspace));
    mtpool_random_seed(7);
    mtpool_random_slice *slice = AT_THE_EDGE(mtpool_random_slice, 0);
    CHECK_OK(mtpool_random_reserve(pool, 100, slice));
    CHECK_OK(mtpool_random_reserve(pool, 100, slice));
    CHECK_GE(slice->offset, 100);
}

static void a_back_end_with_streams(void)
{
    mtpool *pool = mtpool_create_custom(
        AT_THE_EDGE(mtpool_backend, sizeof(mtpool_backend), "old", .alignment = 256,
                    .alloc = map_chunk, .free = unmap_chunk, .synchronize = synchronize),
        NULL, NULL);
    int chunks = 0;
    CHECK_OK(mtpool_set_chunk_hooks(
        pool, AT_THE_EDGE(mtpool_chunk_hooks, sizeof(mtpool_chunk_hooks), add_chunk, remove_chunk),
        &chunks));
    mtpool_stream *stream = mtpool_stream_attach(pool, &chunks);
    void *block = mtpool_alloc_async(stream, 2 * MIB);
    CHECK_OK(mtpool_free_async(stream, block));
    CHECK(mtpool_alloc_async(stream, 2 * MIB) == block && chunks == 1);
    CHECK_OK(mtpool_free_idle(pool, block));
    CHECK_OK(mtpool_record_use(stream, block = mtpool_alloc(pool, MIB)));
    CHECK_OK(mtpool_free_deferred(pool, block));

    mtpool_graph_pool *graph_pool = mtpool_graph_pool_create(pool);
    CHECK_OK(mtpool_capture_begin(stream, graph_pool));
    CHECK_OK(mtpool_free_async(stream, mtpool_alloc_async(stream, MIB)));
    CHECK_OK(mtpool_capture_end(stream));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    use_resources(pool, stream);
    CHECK_OK(mtpool_stream_detach(stream));
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(chunks, 0);
}

TAP_MAIN(TAP_CASE(blocks_and_figures), TAP_CASE(options_and_pressure),
         TAP_CASE(a_back_end_with_streams))
