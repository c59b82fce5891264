/* This program answers the library's calls in libc's place, as a preloaded tracer would, and
 * allocates as it does. */
#include "ours.h"
#include "support/checks.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Volatile, since libc tells the compiler that malloc never comes back into this file. */
static char *volatile records[64];
static volatile size_t record_count;
static volatile size_t refusals;

/* The first call may come before malloc has been called, and start it from here. */
static void keep_a_record(void)
{
    static volatile int depth;
    if (depth == 2 || record_count >= COUNT_OF(records) - 2)
        return;
    depth++;
    free(malloc(3000));
    char *draft = calloc(1, 20);
    refusals += !draft || draft[19];
    if (draft)
        memcpy(draft, "a call", sizeof "a call");
    char *record = realloc(draft, 40000);
    if (!record)
        free(draft);
    refusals += !record;
    records[record_count++] = record;
    depth--;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    if (record_count < 4)
        keep_a_record();
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

char *secure_getenv(const char *name)
{
    keep_a_record();
    return strcmp(name, "MTPOOL_MALLOC") == 0 ? "check=on" : NULL;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void a_tracer_gets_memory_while_malloc_starts(void)
{
    free(MUST(malloc(100)));
    CHECK_GE(record_count, 4);
    CHECK_EQ(refusals, 0);
    for (size_t i = 0; i < record_count; i++) {
        CHECK_GE(malloc_usable_size(records[i]), 40000);
        char *record = MUST(realloc(records[i], i % 2 ? 10 : MIB));
        CHECK(strcmp(record, "a call") == 0);
        free(record);
    }
}

TAP_MAIN(TAP_CASE(malloc_is_ours), TAP_CASE(a_tracer_gets_memory_while_malloc_starts))
