/* A running program loads the library, and later closes it. This test is not linked with it. */
#include "support/tap.h"
#include "support/threads.h"

#include <mtpool/mtpool.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *library;

#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, #function))(__VA_ARGS__)

static void load(void)
{
    const char *build = getenv("top_builddir");
    char path[4096];
    snprintf(path, sizeof path, "%s/.libs/libmtpool.so", build ? build : ".");
    if (access(path, R_OK) != 0)
        tap_skip("the shared library was not built");
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        tap_fail(__FILE__, __LINE__, "%s", dlerror());
}

static void use(void)
{
    mtpool *pool = CALL(mtpool_get, "host");
    CHECK(pool);
    CHECK_EQ(CALL(mtpool_configure, pool, "decay=1ms"), MTPOOL_OK);
    for (size_t size = 1; size <= 1 << 20; size *= 32) {
        void *block = CALL(mtpool_alloc, pool, size);
        CHECK(CALL(mtpool_owner, block) == pool);
        CHECK_EQ(CALL(mtpool_free, pool, block), MTPOOL_OK);
    }
    mtpool_stats stats;
    CHECK_EQ(CALL(mtpool_get_stats, pool, &stats, sizeof stats), MTPOOL_OK);
    CHECK_LE(stats.metadata, 1 << 20);
}

static pthread_barrier_t turn;

static void outlive_the_library(void *context, size_t index)
{
    (void)context;
    if (index == 0)
        load();
    pthread_barrier_wait(&turn);
    use();
    pthread_barrier_wait(&turn);
    if (index == 0)
        CHECK_EQ(dlclose(library), 0);
    pthread_barrier_wait(&turn);
    sleep_ms(5);
}

static void threads_older_than_the_library_use_it_and_outlive_it(void)
{
    CHECK(!dlsym(RTLD_DEFAULT, "mtpool_get"));
    pthread_barrier_init(&turn, NULL, 4);
    for (int round = 0; round < 20; round++)
        run_threads(4, outlive_the_library, NULL);
}

TAP_MAIN(TAP_CASE(threads_older_than_the_library_use_it_and_outlive_it))
