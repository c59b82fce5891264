/* The drop-in malloc and the pool interface in one program. */
#include "ours.h"
#include "support/checks.h"
#include "support/random.h"
#include "support/threads.h"

#include <mtpool/backend.h>

#include <stdio.h>
#include <stdlib.h>

static void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

/* The writer allocates from the pool that is being reported on. */
static void reports_show_both_pools(void)
{
    mtpool *pool = MUST(mtpool_create("host", "name=mine"));
    char *text = NULL;
    size_t length = 0;
    FILE *file = open_memstream(&text, &length);
    CHECK_OK(mtpool_report(NULL, MTPOOL_FORMAT_TEXT, write_to_file, file));
    fclose(file);
    CHECK_CONTAINS(text, "malloc");
    CHECK_CONTAINS(text, "mine");
    free(text);
    CHECK_OK(mtpool_destroy(pool));
}

static void each_block_has_one_owner(void)
{
    mtpool *host = MUST(mtpool_get("host"));
    void *ours = MUST(mtpool_alloc(host, 100));
    char *theirs = MUST(malloc(5 * MIB));
    mtpool *malloc_pool = MUST(mtpool_owner(theirs));
    CHECK_EQ(mtpool_get("malloc"), malloc_pool);
    CHECK(malloc_pool != host && mtpool_owner(ours) == host);
    CHECK_STATUS(mtpool_free(host, theirs), MTPOOL_BAD_POINTER);

    mtpool_block_info info;
    CHECK_OK(mtpool_query(malloc_pool, theirs + MIB, &info, sizeof info));
    CHECK(info.base == theirs);
    CHECK_GE(stats_of(malloc_pool).allocated, 5 * MIB);
    CHECK_STATUS(mtpool_destroy(malloc_pool), MTPOOL_INVALID_ARGUMENT);
    free(theirs);
    CHECK_OK(mtpool_free(host, ours));
}

static mtpool_status take_from_malloc(void *context, size_t size, void **base)
{
    (void)context;
    *base = aligned_alloc(256, size);
    return *base ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status return_to_malloc(void *context, void *base, size_t size)
{
    (void)context, (void)size;
    free(base);
    return MTPOOL_OK;
}

static void use_by_turns(void *pool, size_t index)
{
    uint64_t random = random_seed(index);
    for (size_t step = 0; step < 5000; step++) {
        size_t size = random_size(&random, 1, 256 * KIB);
        void *from_pool = MUST(mtpool_alloc(pool, size));
        void *from_malloc = MUST(malloc(size));
        memset(from_pool, (int)(step + index), size);
        memcpy(from_malloc, from_pool, size);
        if (step % 1000 == index)
            CHECK_OK(mtpool_trim(pool, 0));
        CHECK(memcmp(from_malloc, from_pool, size) == 0);
        free(from_malloc);
        CHECK_OK(mtpool_free(pool, from_pool));
    }
}

static void check_threads_use_both(mtpool *pool)
{
    use_by_turns(pool, 0);
    run_threads(4, use_by_turns, pool);
    CHECK_EVENTUALLY(stats_of(pool).allocated == 0); /* decay blurs the figures */
    CHECK_OK(mtpool_destroy(pool));
    free(MUST(malloc(100)));
}

static void threads_use_both_by_turns(void)
{
    check_threads_use_both(MUST(mtpool_create("host", NULL)));
}

static void a_pool_may_take_its_chunks_from_malloc(void)
{
    mtpool_backend backend = {
        .struct_size = sizeof backend,
        .name = "nested",
        .flags = MTPOOL_BACKEND_CPU_ACCESS,
        .alignment = 256,
        .alloc = take_from_malloc,
        .free = return_to_malloc,
    };
    check_threads_use_both(MUST(mtpool_create_custom(&backend, NULL, NULL)));
}

TAP_MAIN(TAP_CASE(malloc_is_ours), TAP_CASE(reports_show_both_pools),
         TAP_CASE(each_block_has_one_owner), TAP_CASE(threads_use_both_by_turns),
         TAP_CASE(a_pool_may_take_its_chunks_from_malloc))
