/* The background thread: where it starts, how it is scheduled, and when it ends. */
#include "suite.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

typedef int thread_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

static void do_nothing(void *context, size_t index)
{
    (void)context, (void)index;
}

/* ---- Starting ---- */

static void *churn_and_count_threads(void *count)
{
    churn(1, 2000, 2 * MIB);
    *(size_t *)count = thread_count();
    return NULL;
}

/* The thread is made as libc makes its own helpers, so only malloc and free could start ours. */
static void malloc_and_free_create_no_thread(void)
{
    skip_if_static();
    void *libc = dlopen("libpthread.so.0", RTLD_NOW);
    thread_creator *create = libc ? (thread_creator *)dlsym(libc, "pthread_create") : NULL;
    CHECK(create && create != pthread_create);
    churn(0, 100, MIB);
    pthread_t thread;
    size_t count = 0;
    CHECK(create(&thread, NULL, churn_and_count_threads, &count) == 0);
    pthread_join(thread, NULL);
    CHECK_EQ(count, 2);
}

static int wait_for_ever(void *unused)
{
    while (!unused)
        pause();
    return 0;
}

static int return_a_number(void *unused)
{
    (void)unused;
    return -7;
}

static void a_c11_thread_starts_it_too(void)
{
    thrd_t thread;
    int result = 0;
    CHECK(thrd_create(&thread, return_a_number, NULL) == thrd_success);
    CHECK(thrd_join(thread, &result) == thrd_success && result == -7);
    CHECK_EVENTUALLY(thread_count() == 1);
    CHECK(thrd_create(&thread, wait_for_ever, NULL) == thrd_success);
    CHECK_EQ(thread_count(), 3);
}

static void *sleep_for_ever(void *unused)
{
    wait_for_ever(unused);
    return unused;
}

static void starting_it_keeps_the_loaders_last_error(void)
{
    skip_if_static();
    CHECK(!dlopen("libabsent.so", RTLD_NOW));
    sleeper_join(sleeper_start(do_nothing, NULL));
    const char *error = dlerror();
    CHECK(error && strstr(error, "libabsent.so"));
}

/* The program's thread brings its own stack, so only ours is refused. */
static void a_failed_start_is_tried_again(void)
{
    static _Alignas(4096) char stack[1 << 20];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    churn(0, 2000, 4 * KIB);
    free(filled_block(MIB, 1));
    void *kept = filled_block(4 * KIB, 1);
    struct rlimit usual;
    pthread_t thread;
    CHECK(!getrlimit(RLIMIT_AS, &usual) &&
          !setrlimit(RLIMIT_AS, &(struct rlimit){1, usual.rlim_max}));
    int error = pthread_create(&thread, &attributes, sleep_for_ever, NULL);
    CHECK(!setrlimit(RLIMIT_AS, &usual) && !error);
    CHECK_EQ(thread_count(), 2);
    CHECK(pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0);
    CHECK_EQ(thread_count(), 4);
    free(kept);
}

static void it_gives_way_under_a_limit_on_threads(void)
{
    /* The limit is for all of a user's processes, so this is a user who has no other. */
    if (setuid(50000 + (uid_t)getpid() % 10000) != 0)
        tap_skip("only root can take another user's id");
    CHECK(!setrlimit(RLIMIT_NPROC, &(struct rlimit){5, 5}));
    struct sleeper *sleepers[4];
    for (size_t i = 0; i < COUNT_OF(sleepers); i++)
        sleepers[i] = sleeper_start(do_nothing, NULL);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, sleep_for_ever, NULL), EAGAIN);
    sleeper_join(sleepers[0]);
    CHECK_EVENTUALLY(thread_count() == 4);
    /* The next thread to end finds room for ours, which takes its place in the count. */
    sleeper_join(sleepers[1]);
    sleep_ms(50);
    CHECK_EVENTUALLY(thread_count() == 4);
}

/* ---- Scheduling ---- */

static void it_inherits_no_affinity(void)
{
    size_t allowed = pin_to_one_processor();
    cpu_set_t set;
    CHECK(!sched_getaffinity((pid_t)provoke_background_thread(), sizeof set, &set));
    CHECK_EQ(CPU_COUNT(&set), allowed);
}

static void it_inherits_no_real_time_policy(void)
{
    /* musl's wrappers for these calls always fail. */
    if (syscall(SYS_sched_setscheduler, 0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}))
        tap_skip("a real-time policy is not allowed here");
    CHECK_EQ(syscall(SYS_sched_getscheduler, provoke_background_thread()), SCHED_OTHER);
}

/* ---- Ending ---- */

static void tell_id(void *id, size_t index)
{
    (void)index;
    *(pid_t *)id = gettid();
}

static void allocate_and_tell_id(void *id, size_t index)
{
    churn(index, 20, 100 * KIB);
    tell_id(id, index);
}

/* The kernel counts the program's own thread, too, for a moment after the join. */
static void run_and_reap(thread_body *body)
{
    pid_t id;
    run_threads(1, body, &id);
    while (syscall(SYS_tgkill, getpid(), id, 0) == 0)
        sched_yield();
}

static void it_is_gone_when_the_join_returns(void)
{
    for (int round = 0; round < 2; round++) {
        run_and_reap(round ? allocate_and_tell_id : tell_id);
        CHECK_EQ(thread_count(), 1);
    }
}

static void start_and_join_many_threads(void)
{
    for (int round = 0; round < 20; round++)
        run_and_reap(allocate_and_tell_id);
}

static void it_stops_lingering_after_a_pause(void)
{
    start_and_join_many_threads();
    CHECK_EVENTUALLY(thread_count() == 1);
    usleep(300 * 1000);
    run_and_reap(allocate_and_tell_id);
    CHECK_EQ(thread_count(), 1);
}

/* libc aborts a later setgid() if it succeeds on one thread and fails on another. */
static void it_is_gone_before_privileges_change(void)
{
    start_and_join_many_threads();
    CHECK_EQ(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0), 0);
    CHECK_EQ(thread_count(), 1);
    CHECK_EQ(prctl(PR_GET_KEEPCAPS, 0, 0, 0, 0), 1);

    int capset(void *header, const void *data);
    start_and_join_many_threads();
    CHECK(capset(NULL, NULL) == -1 && errno == EFAULT);
    CHECK_EQ(thread_count(), 1);
}

static void unshare_works_among_short_lived_threads(void)
{
    if (unshare(CLONE_THREAD) != 0)
        tap_skip("unshare is not allowed here");
    for (int round = 0; round < 200; round++) {
        for (int more = round % 8; more >= 0; more--)
            run_and_reap(allocate_and_tell_id);
        CHECK_EQ(unshare(CLONE_THREAD), 0);
    }
}

static void memory_goes_back_after_many_short_lived_threads(void)
{
    size_t before = resident_bytes();
    for (int round = 0; round < 20; round++) {
        struct sleeper *sleeper = sleeper_start(do_nothing, NULL);
        free(filled_block(16 * MIB, 1));
        sleeper_join(sleeper);
    }
    CHECK_EVENTUALLY(thread_count() == 1);
    CHECK_LE(resident_bytes(), before + 4 * MIB);
}

static void check_ordinary_thread(void)
{
    pthread_attr_t attributes;
    size_t usual_size;
    size_t stack_size;
    sigset_t blocked;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &usual_size);
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &stack_size);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    bool is_ordinary = stack_size >= usual_size / 2 && !sigismember(&blocked, SIGTERM);
    _exit(is_ordinary ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void *outlive(void *first_thread)
{
    pthread_join(*(pthread_t *)first_thread, NULL);
    free(filled_block(MIB, 1));
    return NULL;
}

static void exit_handlers_run_on_an_ordinary_thread(void)
{
    static const char *const settings[] = {"", "background=on", "control=on"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct fresh fresh = {.options = settings[i]};
        if (IN_FRESH_PROCESS(&fresh)) {
            static pthread_t threads[2];
            threads[0] = pthread_self();
            atexit(check_ordinary_thread);
            CHECK(pthread_create(&threads[1], NULL, outlive, &threads[0]) == 0);
            pthread_exit(NULL);
        }
        CHECK_EQ(fresh.status, 0);
    }
}

static bool exchange_background_thread(bool wanted)
{
    bool was_on;
    CHECK_EQ(mallctl("background_thread", &was_on, &(size_t){1}, &wanted, 1), 0);
    return was_on;
}

static void mallctl_tells_whether_it_runs_and_stops_it(void)
{
    provoke_background_thread();
    CHECK(exchange_background_thread(false));
    CHECK_EQ(thread_count(), 2);
    CHECK(!exchange_background_thread(true));
    CHECK_EQ(thread_count(), 3);
}

static void a_daemon_gets_the_thread_that_it_asked_for(void)
{
    exchange_background_thread(true);
    pid_t child = fork();
    if (child == 0)
        _exit(thread_count() == 2 ? EXIT_SUCCESS : EXIT_FAILURE);
    check_exits_cleanly(child);
}

const struct tap_case background_cases[] = {
    TAP_CASE(malloc_and_free_create_no_thread),
    TAP_CASE(a_c11_thread_starts_it_too),
    TAP_CASE(starting_it_keeps_the_loaders_last_error),
    TAP_CASE(a_failed_start_is_tried_again),
    TAP_CASE(it_gives_way_under_a_limit_on_threads),
    TAP_CASE(it_inherits_no_affinity),
    TAP_CASE(it_inherits_no_real_time_policy),
    TAP_CASE(it_is_gone_when_the_join_returns),
    TAP_CASE(it_stops_lingering_after_a_pause),
    TAP_CASE(it_is_gone_before_privileges_change),
    TAP_CASE(unshare_works_among_short_lived_threads),
    TAP_CASE(memory_goes_back_after_many_short_lived_threads),
    TAP_CASE(exit_handlers_run_on_an_ordinary_thread),
    TAP_CASE(mallctl_tells_whether_it_runs_and_stops_it),
    TAP_CASE(a_daemon_gets_the_thread_that_it_asked_for),
    {0},
};
