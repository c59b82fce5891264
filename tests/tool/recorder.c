/* The option "trace=FILE". The command's own reader judges whether the order replays. */
#include "support/checks.h"
#include "support/fake_device.h"
#include "support/process.h"
#include "support/random.h"
#include "support/threads.h"
#include "tool/trace_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    THREADS = 4,
    ROUNDS = 30000,
    MANY = 10000 /* pairs of events: several buffers' worth */
};

struct summary {
    size_t allocs;
    size_t frees;
    size_t bytes;
    size_t threads;
    size_t streams;
};

static const char *trace_option(int descriptor)
{
    static char option[64];
    snprintf(option, sizeof option, "trace=/proc/self/fd/%d", descriptor);
    return option;
}

static int new_file(void)
{
    int file = memfd_create("trace", 0);
    CHECK(file >= 0);
    return file;
}

static mtpool *traced_pool(int descriptor)
{
    return MUST(mtpool_create("host", trace_option(descriptor)));
}

static size_t length_of(int file)
{
    return (size_t)lseek(file, 0, SEEK_END);
}

static struct summary summarize(int file)
{
    char last;
    CHECK(pread(file, &last, 1, (off_t)length_of(file) - 1) == 1 && last == '\n');
    lseek(file, 0, SEEK_SET);
    struct trace_reader *reader = trace_reader_open(file, false);
    struct summary summary = {0};
    for (struct event event; trace_reader_read(reader, &event, 1);) {
        summary.allocs += !event.is_free;
        summary.frees += event.is_free;
        summary.bytes += event.is_free ? 0 : event.size;
        summary.threads += event.new_thread;
        summary.streams += event.new_stream;
    }
    if (trace_reader_problem(reader))
        tap_fail(__FILE__, __LINE__, "%s", trace_reader_problem(reader));
    trace_reader_close(reader);
    return summary;
}

static void churn(mtpool *pool, size_t pairs)
{
    for (size_t i = 0; i < pairs; i++) {
        void *block = MUST(mtpool_alloc(pool, 100));
        errno = EDOM;
        CHECK_OK(mtpool_free(pool, block));
        CHECK_EQ(errno, EDOM);
    }
}

static void records_the_sizes_asked_for_and_no_failures(void)
{
    int file = new_file();
    mtpool *pool = traced_pool(file);
    char *block = MUST(mtpool_alloc(pool, 1001));
    MUST(mtpool_alloc(pool, 3 * MIB + 1));
    mtpool_request aligned = {.struct_size = sizeof aligned, .alignment = 4096};
    MUST(mtpool_alloc_with(pool, 7, &aligned));
    CHECK(!mtpool_alloc(pool, SIZE_MAX));
    CHECK_STATUS(mtpool_free(pool, block + 16), MTPOOL_BAD_POINTER);
    CHECK_OK(mtpool_free(pool, NULL));
    CHECK_OK(mtpool_free(pool, block));
    CHECK_STATUS(mtpool_free(pool, block), MTPOOL_BAD_POINTER);
    CHECK_OK(mtpool_destroy(pool));

    struct summary summary = summarize(file);
    CHECK_EQ(summary.allocs, 3);
    CHECK_EQ(summary.frees, 1);
    CHECK_EQ(summary.bytes, 1001 + 3 * MIB + 1 + 7);
    CHECK_EQ(summary.streams, 0);
}

struct market {
    mtpool *pool;
    struct fake_stream *streams[THREADS];
    _Atomic(void *) stalls[8];
    atomic_size_t bytes;
};

static void trade(void *context, size_t index)
{
    struct market *market = context;
    uint64_t random = random_seed(index);
    mtpool_stream *stream = MUST(mtpool_stream_attach(market->pool, market->streams[index]));
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t size = random_size(&random, 256, MIB);
        void *block = random_below(&random, 8) ? MUST(mtpool_alloc(market->pool, size))
                                               : MUST(mtpool_alloc_async(stream, size));
        market->bytes += size;
        block = atomic_exchange(&market->stalls[random_below(&random, 8)], block);
        CHECK_OK(random_below(&random, 8) ? mtpool_free_idle(market->pool, block)
                                          : mtpool_free_async(stream, block));
    }
    CHECK_OK(mtpool_stream_detach(stream));
}

static void threads_and_streams_give_an_order_that_replays(void)
{
    int file = new_file();
    struct fake_device *device =
        fake_device_create((struct fake_features){.synchronize = true, .fences = true});
    struct market market = {.pool = fake_device_pool(device, trace_option(file))};
    for (size_t i = 0; i < THREADS; i++)
        market.streams[i] = fake_stream_create(device);
    run_threads(THREADS, trade, &market);
    CHECK_OK(mtpool_destroy(market.pool));
    fake_device_destroy(device);

    struct summary summary = summarize(file);
    CHECK_EQ(summary.allocs, THREADS * ROUNDS);
    CHECK_EQ(summary.frees, THREADS * ROUNDS - COUNT_OF(market.stalls));
    CHECK_EQ(summary.bytes, market.bytes);
    CHECK_EQ(summary.threads, THREADS);
    CHECK_EQ(summary.streams, THREADS);
}

static void a_size_limit_ends_the_trace_at_a_whole_line(void)
{
    int file = new_file();
    pid_t child = fork();
    if (child == 0) {
        CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){50001, 50001}), 0);
        mtpool *pool = traced_pool(file);
        churn(pool, MANY);
        CHECK_OK(mtpool_destroy(pool));
        _exit(0);
    }
    check_exits_cleanly(child);
    CHECK_GE(length_of(file), 50001 - 40);
    CHECK_GE(summarize(file).allocs, 500);
}

static void a_full_disk_or_a_closed_pipe_spares_the_program(void)
{
    mtpool *pool = MUST(mtpool_create("host", "trace=/dev/full"));
    churn(pool, MANY);
    CHECK_OK(mtpool_destroy(pool));

    signal(SIGPIPE, SIG_DFL);
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    pool = traced_pool(ends[1]);
    close(ends[0]);
    churn(pool, MANY);
    CHECK_OK(mtpool_destroy(pool));
}

static void churn_many(void *pool, size_t index)
{
    (void)index;
    churn(pool, MANY);
}

static void a_stalled_writer_holds_nobody_up(void)
{
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    CHECK(fcntl(ends[1], F_SETPIPE_SZ, 4096) > 0);
    mtpool *pool = traced_pool(ends[1]);
    struct sleeper *first = sleeper_start(churn_many, pool);
    struct sleeper *second = sleeper_start(churn_many, pool);
    CHECK_EVENTUALLY(sleeper_is_asleep(first) || sleeper_is_asleep(second));
    CHECK(!sleeper_is_asleep(first) || !sleeper_is_asleep(second));

    signal(SIGPIPE, SIG_DFL);
    close(ends[0]);
    sleeper_join(first);
    sleeper_join(second);
    CHECK_OK(mtpool_destroy(pool));
}

static void *churn_while_cancelled(void *pool)
{
    pthread_cancel(pthread_self());
    churn(pool, MANY);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return NULL;
}

static void recording_is_no_cancellation_point(void)
{
    int file = new_file();
    mtpool *pool = traced_pool(file);
    pthread_t thread;
    void *result;
    CHECK_EQ(pthread_create(&thread, NULL, churn_while_cancelled, pool), 0);
    CHECK_EQ(pthread_join(thread, &result), 0);
    CHECK(result == NULL);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(summarize(file).frees, MANY);
}

static void a_forked_child_leaves_the_file_alone(void)
{
    int file = new_file();
    mtpool *pool = traced_pool(file);
    churn(pool, 10);
    pid_t child = fork();
    if (child == 0) {
        churn(pool, MANY);
        exit(0);
    }
    check_exits_cleanly(child);
    CHECK_NULL(mtpool_create("host", trace_option(file)), MTPOOL_INVALID_ARGUMENT,
               "another pool is recording");
    churn(pool, 10);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(summarize(file).frees, 20);

    CHECK_OK(mtpool_destroy(traced_pool(file)));
    CHECK_EQ(summarize(file).frees, 0);
}

static mtpool *pool_of_the_last_destructor;

__attribute__((destructor(101))) static void record_late(void)
{
    if (pool_of_the_last_destructor)
        churn(pool_of_the_last_destructor, 500);
}

static void exit_completes_the_file(void)
{
    int file = new_file();
    pid_t child = fork();
    if (child == 0) {
        pool_of_the_last_destructor = traced_pool(file);
        churn(pool_of_the_last_destructor, 10);
        exit(0);
    }
    check_exits_cleanly(child);
    CHECK_EQ(summarize(file).frees, 510);
}

static void *churn_for_ever(void *pool)
{
    for (;;)
        churn(pool, 1);
    return NULL;
}

static void exit_with_threads_running_leaves_whole_lines(void)
{
    for (int round = 0; round < 10; round++) {
        int file = new_file();
        pid_t child = fork();
        if (child == 0) {
            mtpool *pool = traced_pool(file);
            pthread_t thread;
            for (int i = 0; i < 2; i++)
                CHECK_EQ(pthread_create(&thread, NULL, churn_for_ever, pool), 0);
            churn(pool, MANY);
            exit(0);
        }
        check_exits_cleanly(child);
        CHECK_GE(summarize(file).frees, MANY);
        close(file);
    }
}

static void a_reused_descriptor_is_left_alone(void)
{
    int file = new_file();
    int other = new_file();
    mtpool *pool = traced_pool(file);
    for (int descriptor = other + 1; descriptor < 1000; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0)
            CHECK_EQ(dup2(other, descriptor), descriptor);
    churn(pool, MANY);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(length_of(other), 0);
}

static void a_path_that_cannot_be_written_is_refused(void)
{
    CHECK_NULL(mtpool_create("host", "trace=/dev/null/Trace"), MTPOOL_INVALID_ARGUMENT,
               "\"/dev/null/Trace\": Not a directory");
}

TAP_MAIN(TAP_CASE(records_the_sizes_asked_for_and_no_failures),
         TAP_CASE(threads_and_streams_give_an_order_that_replays),
         TAP_CASE(a_size_limit_ends_the_trace_at_a_whole_line),
         TAP_CASE(a_full_disk_or_a_closed_pipe_spares_the_program),
         TAP_CASE(a_stalled_writer_holds_nobody_up), TAP_CASE(recording_is_no_cancellation_point),
         TAP_CASE(a_forked_child_leaves_the_file_alone), TAP_CASE(exit_completes_the_file),
         TAP_CASE(exit_with_threads_running_leaves_whole_lines),
         TAP_CASE(a_reused_descriptor_is_left_alone),
         TAP_CASE(a_path_that_cannot_be_written_is_refused))
