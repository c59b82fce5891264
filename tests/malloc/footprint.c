/* What the process holds and asks of the kernel, as the kernel sees it. */
#include "suite.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SLEEPERS = 16,
    IDLE_SECONDS = 10
};

/* Blocks chained through their first word. Stops at `bytes`, or when memory runs out. */
static void *allocate_chain(uint64_t seed, size_t bytes, size_t largest, size_t *total)
{
    uint64_t random = random_seed(seed);
    void *chain = NULL;
    for (*total = 0; *total < bytes;) {
        size_t size = random_size(&random, sizeof chain, largest);
        void **block = malloc(size);
        if (!block)
            break;
        memset(block, 1, size);
        *block = chain;
        chain = block;
        *total += size;
    }
    return chain;
}

static void free_chain(void *chain)
{
    while (chain) {
        void *next = *(void **)chain;
        free(chain);
        chain = next;
    }
}

static void take_part_in_a_burst(void *barrier, size_t index)
{
    (void)index;
    size_t total = 0;
    void *small = allocate_chain((uint64_t)gettid(), 4 * MIB, 2 * KIB, &total);
    void *mixed = allocate_chain((uint64_t)gettid(), 8 * MIB, MIB, &total);
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    free_chain(small);
    free_chain(mixed);
}

/* No thread calls the allocator meanwhile. */
static void check_resident_falls_to(size_t allowed)
{
    for (int tenths = 0; tenths < 10 * IDLE_SECONDS && resident_bytes() > allowed; tenths++)
        sleep_ms(100);
    CHECK_LE(resident_bytes(), allowed);
}

static size_t huge_bytes_in_burst;

static void burst_and_fall_idle(void)
{
    size_t before = resident_bytes();
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, SLEEPERS + 1);
    struct sleeper *sleepers[SLEEPERS];
    for (size_t i = 0; i < SLEEPERS; i++)
        sleepers[i] = sleeper_start(take_part_in_a_burst, &barrier);
    pthread_barrier_wait(&barrier);
    CHECK_GE(resident_bytes(), SLEEPERS * 12 * MIB);
    huge_bytes_in_burst = proc_field("/proc/self/smaps_rollup", "AnonHugePages:", 10) * KIB;
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < SLEEPERS; i++)
        sleeper_await(sleepers[i]);

    /* The allowance is for stacks and metadata, and is less than the sleepers' caches hold. */
    check_resident_falls_to(before + 12 * MIB);
    for (size_t i = 0; i < SLEEPERS; i++)
        sleeper_join(sleepers[i]);
}

static void an_idle_program_gives_memory_back(void)
{
    struct fresh fresh = {.options = "huge_pages=off"};
    if (IN_FRESH_PROCESS(&fresh))
        burst_and_fall_idle();
    else
        CHECK_EQ(fresh.status, 0);
}

static void an_idle_program_gives_huge_pages_back(void)
{
    burst_and_fall_idle();
    if (!huge_bytes_in_burst)
        tap_skip("the kernel gave no huge pages");
}

static void free_whole_chain(void *chain, size_t index)
{
    (void)index;
    free_chain(*(void **)chain);
}

/* The second thread never allocates, and the first never calls again. */
static void memory_that_a_consumer_freed_goes_back(void)
{
    size_t before = resident_bytes();
    size_t total = 0;
    void *chain = allocate_chain(0, 64 * MIB, 64 * KIB, &total);
    struct sleeper *consumer = sleeper_start(free_whole_chain, &chain);
    sleeper_await(consumer);
    check_resident_falls_to(before + 12 * MIB);
    sleeper_join(consumer);
}

static void churn_a_little(void *context, size_t index)
{
    (void)context;
    churn(index, 2000, MIB);
}

static void an_idle_child_of_a_threaded_program_gives_memory_back(void)
{
    run_threads(2, churn_a_little, NULL);
    pid_t child = fork();
    if (child == 0) {
        burst_and_fall_idle();
        _exit(EXIT_SUCCESS);
    }
    check_exits_cleanly(child);
}

static void malloc_trim_gives_memory_back_at_once(void)
{
    size_t before = resident_bytes();
    size_t total = 0;
    free_chain(allocate_chain(0, 32 * MIB, MIB, &total));
    CHECK_EQ(malloc_trim(0), 1);
    CHECK_LE(resident_bytes(), before + 6 * MIB);
    CHECK_EQ(malloc_trim(0), 0);
}

enum {
    BUFFER_STEPS = 2000
};

/* Returns the number of pages that it wrote to. */
static size_t churn_buffers(uint64_t seed)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uint64_t random = random_seed(seed);
    char *buffers[8] = {0};
    size_t pages = 0;
    for (size_t step = 0; step < BUFFER_STEPS; step++) {
        char **buffer = &buffers[random_below(&random, COUNT_OF(buffers))];
        size_t size = random_size(&random, 64 * KIB, 16 * MIB);
        free(*buffer);
        CHECK(*buffer = malloc(size));
        for (size_t offset = 0; offset < size; offset += page, pages++)
            (*buffer)[offset] = 1;
    }
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        free(buffers[i]);
    return pages;
}

static void steady_churn_of_large_buffers_hardly_faults(void)
{
    /* With huge pages, even an allocator that reused nothing would fault little. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    churn_buffers(0);
    size_t before = page_faults();
    size_t pages = churn_buffers(1);
    CHECK_LE(page_faults() - before, pages / 50);
}

/* Now and then no hole fits a request, and the pool exchanges some holes for new pages in a burst
 * of up to about 100 calls. When that happens depends on the addresses that the kernel gives, so
 * the rate is taken over several rounds. */
static void steady_churn_of_large_buffers_hardly_calls_the_kernel(void)
{
    const size_t warm_up_rounds = 6;
    const size_t counted_rounds = 10;
    pid_t child = fork();
    if (child == 0) {
        for (size_t round = 0; round < warm_up_rounds + counted_rounds; round++) {
            if (round == warm_up_rounds &&
                (ptrace(PTRACE_TRACEME, 0, NULL, NULL) || raise(SIGSTOP)))
                break;
            churn_buffers(round);
        }
        _exit(EXIT_SUCCESS);
    }
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    if (status == 0)
        tap_skip("ptrace is not allowed");

    size_t stops = 0; /* two for each call */
    for (; WIFSTOPPED(status); stops++) {
        CHECK(WSTOPSIG(status) == (stops ? SIGTRAP : SIGSTOP));
        CHECK(ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0);
        CHECK_EQ(waitpid(child, &status, 0), child);
    }
    CHECK_EQ(status, 0);
    CHECK_LE(stops / 2, counted_rounds * BUFFER_STEPS / 50);
}

struct conveyor {
    pthread_barrier_t turn;
    void *chain;
    size_t resident_when_warm;
};

static void make_or_free(void *context, size_t frees)
{
    struct conveyor *conveyor = context;
    for (size_t round = 0; round < 400; round++) {
        size_t total = 0;
        if (!frees)
            conveyor->chain = allocate_chain(round, MIB, round % 2 ? KIB : 256 * KIB, &total);
        pthread_barrier_wait(&conveyor->turn);
        if (frees)
            free_chain(conveyor->chain);
        pthread_barrier_wait(&conveyor->turn);
        if (frees && round == 100)
            conveyor->resident_when_warm = resident_bytes();
        if (frees && round > 100)
            CHECK_LE(resident_bytes(), conveyor->resident_when_warm + 12 * MIB);
    }
}

static void a_thread_that_only_frees_causes_no_growth(void)
{
    struct conveyor conveyor = {0};
    pthread_barrier_init(&conveyor.turn, NULL, 2);
    run_threads(2, make_or_free, &conveyor);
}

static void inherit_and_bequeath(void *context, size_t index)
{
    void **chain = (void **)context + index;
    size_t total = 0;
    free_chain(*chain);
    *chain = allocate_chain((uint64_t)gettid(), 64 * KIB, 16 * KIB, &total);
}

static void thousands_of_short_lived_threads_cause_no_growth(void)
{
    void *chains[4] = {0};
    for (size_t i = 0; i < 250; i++)
        run_threads(COUNT_OF(chains), inherit_and_bequeath, chains);
    size_t resident = resident_bytes();
    size_t mappings = mapping_count();
    for (size_t i = 0; i < 1250; i++)
        run_threads(COUNT_OF(chains), inherit_and_bequeath, chains);
    CHECK_LE(resident_bytes(), resident + 6 * MIB);
    CHECK_LE(mapping_count(), mappings + 16);
}

static void it_works_in_512_mib_of_address_space(void)
{
    struct fresh fresh = {.address_space = 512 * MIB};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    /* The program's own mappings must still fit after the allocator's first. */
    churn(0, 2000, MIB);
    run_threads(8, churn_a_little, NULL);

    size_t total = 0;
    void *chain = allocate_chain(0, SIZE_MAX, MIB, &total);
    CHECK_EQ(errno, ENOMEM);
    CHECK_GE(total, 256 * MIB);
    free_chain(chain);
    free(filled_block(200 * MIB, 1));
}

static void holes_add_no_mappings(void)
{
    static char *blocks[8000];
    size_t before = mapping_count();
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK(blocks[i] = malloc(i % 16 < 2 ? 4 * MIB : 300 * KIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        free(blocks[i]);
    malloc_trim(0);
    CHECK_LE(mapping_count(), before + 64);
}

static void store_and_evict(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    struct {
        void *block;
        size_t size;
    } values[64];
    size_t count = 0;
    size_t live = 0;
    for (size_t put = 0; put < 80; put++) {
        size_t size = 8 * MIB + random_below(&random, 40 * MIB);
        while (count && live + size > 512 * MIB) {
            size_t victim = random_below(&random, count);
            free(values[victim].block);
            live -= values[victim].size;
            values[victim] = values[--count];
        }
        CHECK(values[count].block = malloc(size));
        live += values[count++].size = size;
        CHECK_LE(mallinfo2().arena, 512 * MIB + 80 * MIB);
    }
}

/* With a background thread, no free gives anything back. */
static void growth_first_returns_the_holes_that_did_not_serve(void)
{
    run_threads(1, store_and_evict, NULL);
}

static void replace_large_blocks_by_small_ones(void *context, size_t index)
{
    (void)context, (void)index;
    size_t before = resident_bytes();
    free(filled_block(48 * MIB, 1));
    for (size_t i = 0; i < 48 * MIB / KIB; i++)
        filled_block(KIB, 1);
    CHECK_LE(resident_bytes(), before + 72 * MIB);
}

static void small_blocks_take_the_place_of_large_ones(void)
{
    run_threads(1, replace_large_blocks_by_small_ones, NULL);
}

static void a_trickle_of_requests_does_not_keep_a_spikes_pages(void)
{
    struct fresh fresh = {.options = "decay=40ms"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    provoke_background_thread();
    size_t before = resident_bytes();
    static void *blocks[40000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled_block(2000, 1);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (i % 16)
            free(blocks[i]);
    CHECK_EVENTUALLY((free(filled_block(2 * MIB, 1)), resident_bytes() < before + 24 * MIB));
}

const struct tap_case footprint_cases[] = {
    TAP_CASE(an_idle_program_gives_memory_back),
    TAP_CASE(an_idle_program_gives_huge_pages_back),
    TAP_CASE(memory_that_a_consumer_freed_goes_back),
    TAP_CASE(an_idle_child_of_a_threaded_program_gives_memory_back),
    TAP_CASE(malloc_trim_gives_memory_back_at_once),
    TAP_CASE(steady_churn_of_large_buffers_hardly_faults),
    TAP_CASE(steady_churn_of_large_buffers_hardly_calls_the_kernel),
    TAP_CASE(a_thread_that_only_frees_causes_no_growth),
    TAP_CASE(thousands_of_short_lived_threads_cause_no_growth),
    TAP_CASE(it_works_in_512_mib_of_address_space),
    TAP_CASE(holes_add_no_mappings),
    TAP_CASE(growth_first_returns_the_holes_that_did_not_serve),
    TAP_CASE(small_blocks_take_the_place_of_large_ones),
    TAP_CASE(a_trickle_of_requests_does_not_keep_a_spikes_pages),
    {0},
};
