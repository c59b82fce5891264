/* A program's own back end can sleep too. This one has the host's pages, and no pieces. */
#include "support/checks.h"

#include <mtpool/backend.h>

#include <string.h>
#include <sys/mman.h>

#define PAGE (64 * KIB)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static size_t committed;
static size_t copied;

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static mtpool_status reserve(void *context, size_t size, void **base)
{
    char *room = mmap(NULL, size + PAGE, PROT_NONE, ANONYMOUS, -1, 0);
    *base = room + (-(uintptr_t)room & (PAGE - 1));
    return room == MAP_FAILED ? MTPOOL_OUT_OF_MEMORY : MTPOOL_OK;
}

static mtpool_status unreserve(void *context, void *base, size_t size)
{
    CHECK_EQ(munmap(base, size), 0);
    return MTPOOL_OK;
}

static mtpool_status commit(void *context, void *address, size_t size)
{
    CHECK_EQ(mprotect(address, size, PROT_READ | PROT_WRITE), 0);
    committed += size;
    return MTPOOL_OK;
}

static mtpool_status decommit(void *context, void *address, size_t size)
{
    CHECK(mmap(address, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) == address);
    committed -= size;
    return MTPOOL_OK;
}

static mtpool_status copy(void *context, void *to, const void *from, size_t size, void **fence)
{
    memcpy(to, from, size);
    copied += size;
    return MTPOOL_OK;
}

static mtpool_status synchronize(void *context)
{
    return MTPOOL_OK;
}

static mtpool_status fence_record(void *context, void *native_stream, void **fence)
{
    return MTPOOL_OK;
}

static mtpool_status fence_query(void *context, void *fence)
{
    return MTPOOL_OK;
}

static void fence_destroy(void *context, void *fence)
{
}

/* NOLINTEND(misc-unused-parameters) */

static mtpool_backend backend = {
    .struct_size = sizeof backend,
    .name = "own",
    .flags = MTPOOL_BACKEND_CPU_ACCESS,
    .alignment = 256,
    .alloc = reserve, /* which a virtual pool does not call */
    .free = unreserve,
    .synchronize = synchronize,
    .fence_record = fence_record,
    .fence_query = fence_query,
    .fence_destroy = fence_destroy,
    .granularity = PAGE,
    .reserve = reserve,
    .commit = commit,
    .decommit = decommit,
    .unreserve = unreserve,
    .copy = copy,
};

static void its_blocks_are_saved(void)
{
    mtpool *pool = MUST(mtpool_create_custom(&backend, NULL, NULL));
    char *block = MUST(mtpool_alloc(pool, 2 * MIB));
    for (size_t i = 0; i < 2 * MIB; i++)
        block[i] = (char)(i % 101);
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, pool), MTPOOL_INVALID_ARGUMENT, "backup");
    CHECK_OK(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, mtpool_get("host")));
    CHECK_EQ(committed, 0);
    CHECK_EQ(copied, 2 * MIB);
    CHECK_OK(mtpool_wake(pool));
    for (size_t i = 0; i < 2 * MIB; i++)
        CHECK_EQ(block[i], i % 101);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(committed, 0);
}

static void it_needs_a_whole_table(void)
{
    backend.synchronize = NULL;
    CHECK_NULL(mtpool_create_custom(&backend, NULL, NULL), MTPOOL_INVALID_ARGUMENT,
               "has copy, but lacks synchronize");
    backend.copy = NULL;
    mtpool *pool = MUST(mtpool_create_custom(&backend, NULL, NULL));
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_DISCARD, NULL), MTPOOL_INVALID_ARGUMENT, "copy");
}

TAP_MAIN(TAP_CASE(its_blocks_are_saved), TAP_CASE(it_needs_a_whole_table))
