/* The awkward moments: the first and last of a process and a thread, the loader, and fork. */
#include "suite.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static void churn_briefly(void *context, size_t index)
{
    (void)context;
    churn(index, 500, MIB);
}

static void *earliest_block;

/* Using up glibc's first 32 keys makes pthread_setspecific() itself allocate for the key that the
 * allocator gets. */
static void allocate_before_constructors(int argc, char **argv)
{
    if (!is_fresh_run_of("the_earliest_constructor_may_allocate", argc, argv))
        return;
    for (pthread_key_t key = 0; key < 40;)
        CHECK(pthread_key_create(&key, NULL) == 0);
    churn(0, 500, MIB);
    earliest_block = filled_block(1000, 5);
}

RUN_FIRST(allocate_before_constructors);

static void the_earliest_constructor_may_allocate(void)
{
    struct fresh fresh = {0};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    run_threads(4, churn_briefly, NULL);
    CHECK(earliest_block && holds_only(earliest_block, 1000, 5));
    free(earliest_block);
}

static bool allocates_at_exit;

__attribute__((destructor(101))) static void allocate_after_exit_handlers(void)
{
    if (allocates_at_exit)
        churn(0, 500, MIB);
}

enum {
    PLUGINS = 40, /* enough to make the loader grow each thread's table of them */
    PLUGIN_USERS = 4
};

struct plugins {
    pthread_barrier_t loaded;
    char *(*storage[PLUGINS])(void);
};

/* The loader tells libraries apart by their files, so each copy is a new one. */
static void *load_copy_of_plugin(void)
{
    int original = open(PLUGIN_PATH, O_RDONLY | O_CLOEXEC);
    int copy = memfd_create("plugin", MFD_CLOEXEC);
    CHECK(original >= 0 && copy >= 0 && sendfile(copy, original, NULL, GIB) > 0);
    close(original);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    return plugin;
}

/* The users' first allocations are the loader's own, from inside __tls_get_addr(). */
static void load_or_use_plugins(void *context, size_t index)
{
    struct plugins *plugins = context;
    for (size_t i = 0; index == 0 && i < PLUGINS; i++)
        CHECK(plugins->storage[i] = dlsym(load_copy_of_plugin(), "plugin_storage"));
    pthread_barrier_wait(&plugins->loaded);
    for (size_t i = 0; i < PLUGINS; i++)
        memset(plugins->storage[i](), (int)(index * PLUGINS + i), 3000);
    churn_briefly(NULL, index);
    for (size_t i = 0; i < PLUGINS; i++)
        CHECK(holds_only(plugins->storage[i](), 3000, (int)(index * PLUGINS + i)));
}

static void the_loader_may_allocate(void)
{
    skip_if_static();
    struct plugins plugins;
    pthread_barrier_init(&plugins.loaded, NULL, 1 + PLUGIN_USERS);
    for (int round = 0; round < 3; round++)
        run_threads(1 + PLUGIN_USERS, load_or_use_plugins, &plugins);
}

static pthread_key_t stubborn_key;
static size_t last_rounds;

/* Sets its key again until glibc's last round, after which no destructor will run. */
static void allocate_in_last_round(void *value)
{
    uintptr_t round = (uintptr_t)value;
    if (round < PTHREAD_DESTRUCTOR_ITERATIONS) {
        pthread_setspecific(stubborn_key, (void *)(round + 1));
        return;
    }
    churn(++last_rounds, 40, 32 * KIB);
}

static void end_stubbornly(void *allocates_in_life, size_t index)
{
    (void)index;
    if (*(bool *)allocates_in_life)
        free(filled_block(100, 1));
    pthread_setspecific(stubborn_key, (void *)1);
}

static void check_last_rounds_leave_nothing(bool allocates_in_life)
{
    free(filled_block(100, 1)); /* so that the allocator's key comes before ours */
    CHECK(pthread_key_create(&stubborn_key, allocate_in_last_round) == 0);
    while (last_rounds < 500)
        run_threads(1, end_stubbornly, &allocates_in_life);
    malloc_trim(0);
    size_t resident = resident_bytes();
    for (size_t i = 0; i < 4000; i++)
        run_threads(1, end_stubbornly, &allocates_in_life);
    CHECK_EQ(last_rounds, 4500);
    malloc_trim(0);
    CHECK_LE(resident_bytes(), resident + 3 * MIB);
}

static void the_last_tls_destructor_leaves_no_cache(void)
{
    check_last_rounds_leave_nothing(true);
}

static void a_first_call_from_the_last_tls_destructor_leaves_no_cache(void)
{
    check_last_rounds_leave_nothing(false);
}

static void *wait_at(void *barrier)
{
    pthread_barrier_wait(barrier);
    return NULL;
}

/* Once its cache of stacks is full, glibc frees from an ending thread with that cache locked. */
static void a_first_call_may_come_under_glibcs_stack_lock(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 32 * MIB);
    static pthread_barrier_t turns[4];
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        pthread_t thread;
        pthread_barrier_init(&turns[i], NULL, 2);
        CHECK(pthread_create(&thread, &attributes, wait_at, &turns[i]) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        wait_at(&turns[i]);
        size_t left = COUNT_OF(turns) - i;
        CHECK_EVENTUALLY(thread_count() == left + (left > 1)); /* with the background thread */
    }
}

static atomic_bool forks_done;

/* Busy in every way: churning, trimming, and starting threads that end. */
static void keep_busy(size_t index)
{
    for (uint64_t round = 0; !forks_done; round++) {
        churn(round, 200, index % 2 ? KIB : 2 * MIB);
        if (index == 1)
            malloc_trim(0);
        if (index == 2)
            run_threads(1, churn_briefly, NULL);
    }
}

static void live_as_a_child(void *inherited, size_t number)
{
    alarm(30);
    CHECK(holds_only(inherited, 100 * KIB, 3));
    free(inherited);
    churn(number, 200, MIB);
    if (number % 8 == 0) {
        run_threads(2, churn_briefly, NULL);
        malloc_trim(0);
    }
    _exit(EXIT_SUCCESS);
}

static void fork_or_keep_busy(void *context, size_t index)
{
    (void)context;
    if (index > 0) {
        keep_busy(index);
        return;
    }
    for (size_t number = 0; number < 24; number++) {
        void *inherited = filled_block(100 * KIB, 3);
        pid_t child = fork();
        if (child == 0)
            live_as_a_child(inherited, number);
        check_exits_cleanly(child);
        free(inherited);
    }
    forks_done = true;
}

static void allocate_in_fork_handler(void)
{
    churn(0, 20, MIB);
}

static void add_fork_handlers(void)
{
    pthread_atfork(allocate_in_fork_handler, allocate_in_fork_handler, allocate_in_fork_handler);
}

/* Handlers that are older than the allocator's run between its own. */
static void add_inner_fork_handlers(int argc, char **argv)
{
    if (is_fresh_run_of("the_oldest_fork_handlers_may_allocate", argc, argv))
        add_fork_handlers();
}

RUN_FIRST(add_inner_fork_handlers);

static void the_oldest_fork_handlers_may_allocate(void)
{
    struct fresh fresh = {0};
    if (IN_FRESH_PROCESS(&fresh))
        run_threads(5, fork_or_keep_busy, NULL);
    else
        CHECK_EQ(fresh.status, 0);
}

static void a_busy_process_may_fork(void)
{
    add_fork_handlers();
    run_threads(5, fork_or_keep_busy, NULL);
}

static void a_single_thread_stays_single(void)
{
    struct fresh fresh = {.options = "decay=10ms"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    for (uint64_t round = 0; round < 10; round++) {
        churn(round, 200, 4 * MIB);
        sleep_ms(20);
        CHECK_EQ(thread_count(), 1);
    }
    malloc_trim(0);
    CHECK_EQ(thread_count(), 1);
}

static void churn_and_tell_id(void *id, size_t index)
{
    *(long *)id = gettid();
    churn_briefly(NULL, index);
}

static struct sleeper *second_thread;

long provoke_background_thread(void)
{
    long second = 0;
    churn_briefly(NULL, 0);
    sleeper_await(second_thread = sleeper_start(churn_and_tell_id, &second));
    CHECK_EQ(thread_count(), 3);
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    long other = 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        long id = strtol(task->d_name, NULL, 10);
        other = id && id != gettid() && id != second ? id : other;
    }
    closedir(tasks);
    return other;
}

static void a_forked_child_stays_single(void)
{
    provoke_background_thread();
    pid_t child = fork();
    if (child == 0) {
        churn(1, 500, 4 * MIB);
        CHECK_EQ(thread_count(), 1);
        _exit(EXIT_SUCCESS);
    }
    check_exits_cleanly(child);
}

static void the_background_thread_takes_no_signals(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%ld/status", provoke_background_thread());
    uint64_t blocked = proc_field(path, "SigBlk:", 16);
    for (int number = 1; number <= SIGRTMAX; number++)
        if (number != SIGKILL && number != SIGSTOP && (number <= SIGSYS || number >= SIGRTMIN))
            CHECK(blocked >> (number - 1) & 1);
    CHECK_EQ(proc_field("/proc/thread-self/status", "SigBlk:", 16), 0);
}

static void *outlive_main(void *unused)
{
    sleep_ms(50);
    churn_briefly(NULL, 0);
    return unused;
}

/* After pthread_exit() from main, a process ends only when its last thread does. */
static void the_background_thread_keeps_no_process_alive(void)
{
    struct fresh fresh = {0};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    provoke_background_thread();
    /* No thread would be left to take a signal, save this one. */
    timer_t timer;
    struct sigevent kill = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK(timer_create(CLOCK_MONOTONIC, &kill, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 20}, NULL) == 0);
    pthread_t last;
    CHECK(pthread_create(&last, NULL, outlive_main, NULL) == 0);
    sleeper_join(second_thread);
    pthread_exit(NULL);
}

static _Atomic size_t threads_churning;

static void *churn_for_ever(void *unused)
{
    churn_briefly(NULL, 0);
    threads_churning++;
    while (!unused)
        churn_briefly(NULL, 0);
    return unused;
}

static void exit_with_threads_allocating_is_clean(void)
{
    allocates_at_exit = true;
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, churn_for_ever, NULL) == 0);
    CHECK_EVENTUALLY(threads_churning == COUNT_OF(threads));
    exit(EXIT_SUCCESS);
}

const struct tap_case lifetime_cases[] = {
    TAP_CASE(the_earliest_constructor_may_allocate),
    TAP_CASE(the_loader_may_allocate),
    TAP_CASE(the_last_tls_destructor_leaves_no_cache),
    TAP_CASE(a_first_call_from_the_last_tls_destructor_leaves_no_cache),
    TAP_CASE(a_first_call_may_come_under_glibcs_stack_lock),
    TAP_CASE(a_busy_process_may_fork),
    TAP_CASE(the_oldest_fork_handlers_may_allocate),
    TAP_CASE(a_single_thread_stays_single),
    TAP_CASE(a_forked_child_stays_single),
    TAP_CASE(the_background_thread_takes_no_signals),
    TAP_CASE(the_background_thread_keeps_no_process_alive),
    TAP_CASE(exit_with_threads_allocating_is_clean),
    {0},
};
