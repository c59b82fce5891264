/* Usage: reporter FORMS [NAME...], where FORMS has any of text, json and prometheus in it.
 * Prints the report of a known scene: a device pool "gpu", and a host pool for each name. */
#include "support/rig.h"

#include <stdio.h>
#include <string.h>

static struct fake_device *device; /* outlives main() */

static void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

static mtpool_stream *new_stream(mtpool *pool)
{
    struct fake_stream *native = fake_stream_create(device);
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, native));
    fake_stream_hold(native);
    fake_stream_launch(native, MUST(mtpool_alloc_async(stream, 512)), 512);
    return stream;
}

static void set_the_device_scene(void)
{
    device = fake_device_create(
        (struct fake_features){.granularity = GRANULE, .synchronize = true, .fences = true});
    mtpool *pool = fake_device_pool(device, "name=gpu,limit=1G");
    void *released = MUST(mtpool_alloc(pool, 64 * MIB));
    void *hole = MUST(mtpool_alloc(pool, 70 * MIB));
    MUST(mtpool_alloc(pool, 80 * MIB));
    CHECK_OK(mtpool_free(pool, released));
    CHECK_OK(mtpool_trim(pool, 0));

    mtpool_stream *first = new_stream(pool);
    mtpool_stream *second = new_stream(pool);
    mtpool_stream *ended = new_stream(pool);
    mtpool_stream *capturing = new_stream(pool);
    MUST(mtpool_alloc_async(first, 90 * MIB));
    void *on_second = MUST(mtpool_alloc_async(second, 100 * MIB));
    void *on_ended = MUST(mtpool_alloc_async(ended, 110 * MIB));
    void *deferred = MUST(mtpool_alloc(pool, 120 * MIB));

    mtpool_graph_pool *graph = MUST(mtpool_graph_pool_create(pool));
    CHECK_OK(mtpool_capture_begin(capturing, graph));
    CHECK_OK(mtpool_free_async(capturing, MUST(mtpool_alloc_async(capturing, 130 * MIB))));
    CHECK_OK(mtpool_capture_end(capturing));
    CHECK_OK(mtpool_capture_begin(capturing, graph));

    CHECK_OK(mtpool_free_async(second, on_second));
    CHECK_OK(mtpool_free_async(ended, on_ended));
    CHECK_OK(mtpool_stream_detach(ended));
    CHECK_OK(mtpool_free_deferred(pool, deferred));
    CHECK_OK(mtpool_free(pool, hole));
    CHECK(!mtpool_alloc(pool, 2048 * GIB));
    for (int i = 0; i < 2; i++)
        CHECK_STATUS(mtpool_free(pool, hole), MTPOOL_BAD_POINTER);
}

static void add_host_pool(const char *name)
{
    char options[200];
    snprintf(options, sizeof options, "decay=never,name=%s", name);
    mtpool *pool = MUST(mtpool_create("host", options));
    for (int i = 0; i < 1000; i++) {
        MUST(mtpool_alloc(pool, 64));
        CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 256 * KIB))));
    }
}

int main(int argc, char **argv)
{
    CHECK_GE(argc, 2);
    set_the_device_scene();
    for (int i = 2; i < argc; i++)
        add_host_pool(argv[i]);
    static const char *const forms[] = {[MTPOOL_FORMAT_TEXT] = "text",
                                        [MTPOOL_FORMAT_JSON] = "json",
                                        [MTPOOL_FORMAT_PROMETHEUS] = "prometheus"};
    for (mtpool_format format = 0; format < COUNT_OF(forms); format++)
        if (strstr(argv[1], forms[format]))
            CHECK_OK(mtpool_report(NULL, format, write_to_file, stdout));
    return 0;
}
