/* Calls that are cancelled, left by longjmp, or stopped, and forks in the middle of a release. */
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <mtpool/profile.h>
#include <mtpool/resource.h>

#include <dirent.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static struct rig rig;
static jmp_buf way_out;

static size_t descriptor_count(void)
{
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* Each of these would wait for ever for something that an interrupted call had kept. */
static void check_nothing_is_held(void)
{
    CHECK_OK(mtpool_configure(rig.pool, "control=off"));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_OK(mtpool_destroy(rig.pool));
}

/* ---- Cancellation ---- */

/* AddressSanitizer does not notice that a cancellation unwinds frames. Unless it is told, their red
 * zones stay poisoned, and it reports its own use of that stack when the thread ends. */
__attribute__((weak)) void __asan_handle_no_return(void);

static void be_cancelled_here(void *context, const char *text, size_t length)
{
    (void)context, (void)text, (void)length;
    if (__asan_handle_no_return)
        __asan_handle_no_return();
    pthread_testcancel();
}

static void reach_a_cancellation_point(void *context, void *base, size_t size, int is_backed)
{
    (void)context, (void)base, (void)size, (void)is_backed;
    pthread_testcancel();
}

static void *call_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    CHECK_OK(mtpool_configure(rig.pool, "control=on"));
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 8 * MIB)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    if (!UNDER_SANITIZER && fork() == 0)
        _exit(mtpool_alloc(rig.pool, 8 * MIB) ? EXIT_SUCCESS : EXIT_FAILURE);
    mtpool_write_profile(rig.pool, be_cancelled_here, NULL);
    return unused;
}

static void a_cancelled_thread_keeps_nothing(void)
{
    size_t descriptors = descriptor_count();
    rig = rig_open("profile=on,sample=1K");
    CHECK_OK(mtpool_on_backing(rig.pool, reach_a_cancellation_point, NULL));
    for (size_t i = 0; i < 1000; i++)
        rig_alloc(&rig, KIB);
    pthread_t thread;
    void *result;
    int status = 0;
    CHECK(!pthread_create(&thread, NULL, call_while_cancelled, NULL) &&
          !pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
    CHECK(UNDER_SANITIZER || (wait(&status) > 0 && status == 0));
    check_nothing_is_held();
    CHECK_EVENTUALLY(descriptor_count() == descriptors);
}

/* ---- longjmp ---- */

static void leave_at_the_mappings(void *context, const char *text, size_t length)
{
    if (!context || memmem(text, length, "r-xp", 4))
        longjmp(way_out, 1);
}

static void a_writer_may_leave_by_longjmp(void)
{
    size_t descriptors = descriptor_count();
    rig = rig_open("profile=on,sample=1K");
    for (size_t i = 0; i < 1000; i++)
        rig_alloc(&rig, KIB);
    if (!setjmp(way_out))
        mtpool_write_profile(rig.pool, leave_at_the_mappings, NULL);
    if (!setjmp(way_out))
        mtpool_write_profile(rig.pool, leave_at_the_mappings, &rig);
    if (!setjmp(way_out))
        mtpool_report(rig.pool, MTPOOL_FORMAT_JSON, leave_at_the_mappings, NULL);
    CHECK_EQ(descriptor_count(), descriptors);
    check_nothing_is_held();
}

static unsigned pressure_calls;

static int leave(void *context, const mtpool_pressure *pressure)
{
    (void)context;
    pressure_calls++;
    CHECK(!mtpool_alloc(pressure->pool, 8 * MIB)); /* which must not call this again */
    longjmp(way_out, 1);
}

/* The array is never written, so the frames of an earlier call are still there. */
static __attribute__((noinline)) void run_out_below(size_t stack_bytes)
{
    char *volatile untouched = __builtin_alloca(stack_bytes + 1);
    mtpool_alloc(rig.pool, 8 * MIB + (untouched == NULL));
    tap_fail(__FILE__, __LINE__, "the callback was not called below %zu bytes", stack_bytes);
}

static void the_pressure_callback_may_leave_by_longjmp(void)
{
    static const size_t depths[] = {0, 0, 64, 16 * KIB, 48 * KIB, KIB};
    rig = rig_open("limit=4M");
    CHECK_OK(mtpool_on_pressure(rig.pool, leave, NULL));
    for (volatile size_t i = 0; i < COUNT_OF(depths); i++)
        if (!setjmp(way_out))
            run_out_below(depths[i]);
    CHECK_EQ(pressure_calls, COUNT_OF(depths));
    check_nothing_is_held();
}

static void leaving_keeps_no_workspace_slot_or_private_pool(void)
{
    rig = rig_open("limit=4M");
    CHECK_OK(mtpool_on_pressure(rig.pool, leave, NULL));
    mtpool_workspace *workspace = MUST(mtpool_workspace_create(rig.pool, 1));
    mtpool *private_pool = MUST(mtpool_create_private(rig.pool, NULL, NULL, NULL));
    if (!setjmp(way_out))
        mtpool_workspace_acquire(workspace, NULL, 8 * MIB);
    if (!setjmp(way_out))
        mtpool_alloc(private_pool, 8 * MIB);
    CHECK_EQ(pressure_calls, 2);
    CHECK_OK(mtpool_workspace_destroy(workspace));
    CHECK_OK(mtpool_trim(private_pool, 0));
    CHECK_OK(mtpool_destroy(private_pool));
    check_nothing_is_held();
}

/* ---- In the middle of another thread's release ---- */

static atomic_bool is_releasing;
static atomic_bool may_go_on;

static void stall_in_release(void *context, void *base, size_t size, int is_backed)
{
    (void)base, (void)size;
    if (is_backed || getpid() != *(pid_t *)context)
        return;
    is_releasing = true;
    while (!may_go_on)
        sleep_ms(1);
}

static void trim(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_trim(rig.pool, 0));
}

static struct sleeper *stall_a_release(const char *options)
{
    static pid_t process;
    process = getpid();
    rig = rig_open(options);
    CHECK_OK(mtpool_on_backing(rig.pool, stall_in_release, &process));
    void *blocks[12];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, 4 * MIB);
    for (size_t i = 1; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    struct sleeper *trimmer = sleeper_start(trim, NULL);
    CHECK_EVENTUALLY(is_releasing);
    return trimmer;
}

static void take_the_rest_of_the_limit(void *unused)
{
    (void)unused;
    CHECK_EQ(STATS_AT_REST(rig.pool).pending, 0);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 58 * MIB)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 4 * MIB);
    CHECK_OK(mtpool_destroy(rig.pool));
}

static void a_child_gets_the_memory_that_was_being_released(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    static const char *const settings[] = {"limit=64M,decay=never",
                                           "limit=64M,decay=never,virtual=off,growth=0"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        is_releasing = may_go_on = false;
        struct sleeper *trimmer = stall_a_release(settings[i]);
        run_in_child(take_the_rest_of_the_limit, NULL);
        run_in_raw_child(take_the_rest_of_the_limit, NULL);
        may_go_on = true;
        sleeper_join(trimmer);
    }
}

static void stop_the_process_while_a_request_waits(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_EVENTUALLY(rig_step_runs(&rig, "flush") > 0);
    kill(getpid(), SIGSTOP);
    uint64_t runs = rig_step_runs(&rig, "other_pools");
    CHECK_EVENTUALLY(rig_step_runs(&rig, "other_pools") > runs + 1);
    may_go_on = true;
}

/* The stop is longer than a request's deadline, and the release ends only some passes after it. */
static void a_stop_of_the_whole_process_fails_no_request(void)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        stall_a_release("limit=64M,decay=never");
        sleeper_start(stop_the_process_while_a_request_waits, NULL);
        rig_alloc(&rig, 58 * MIB);
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    sleep_ms(5200);
    kill(child, SIGCONT);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

TAP_MAIN(TAP_VARIANT(a_cancelled_thread_keeps_nothing, "host"),
         TAP_VARIANT(a_writer_may_leave_by_longjmp, "host"),
         TAP_VARIANT(the_pressure_callback_may_leave_by_longjmp, "host"),
         TAP_VARIANT(leaving_keeps_no_workspace_slot_or_private_pool, "host"),
         TAP_VARIANT(a_child_gets_the_memory_that_was_being_released, "host"),
         TAP_VARIANT(a_stop_of_the_whole_process_fails_no_request, "host"))
