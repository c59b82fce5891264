/* The life of the simulated driver: start, faults, fork and exit. */
#include "sim/model.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct fault {
    unsigned successes;
    unsigned failures;
    enum sim_result result;
};

_Thread_local struct model_thread model_thread = {.context = -1};
void (*model_configure)(void);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static struct sim_machine machine = {
    .devices = 2,
    .device_memory = (size_t)1 << 30,
    .pinned_memory = SIZE_MAX,
    .virtual_memory = true,
    .virtual_rdma = true,
    .peer_access = true,
    .max_peers = 8,
    .exportable_memory = true,
    .registers_host_memory = true,
    .counts_cheap_queries = true,
    .driver_version = 13000,
    .copy_limit = (size_t)64 << 20,
    .races_are_misuse = true,
};

static _Atomic enum {
    UNSTARTED,
    RUNNING,
    FORKED,
    TORN_DOWN
} life;

static bool lost;
static struct fault faults[SIM_ANY_CALL];
static size_t calls[SIM_ANY_CALL + 1];
static size_t driver_nanoseconds;

void model_misuse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("# simulated %s driver: ", model_vendor.place);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    if (machine.misuse_aborts)
        abort();
    _exit(SIM_EXIT_MISUSE);
}

bool model_caller_is_program(void)
{
    return model_thread.in_runtime || machine.serves_programs;
}

enum sim_result model_refuse(enum sim_result result, const char *mistake)
{
    REQUIRE(model_caller_is_program(), "%s", mistake);
    return result;
}

void *model_new(size_t size)
{
    void *object = calloc(1, size);
    REQUIRE(object, "the simulator is out of memory");
    return object;
}

uint64_t model_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

int model_lock(void)
{
    return pthread_mutex_lock(&mutex);
}

void model_unlock(const int *locked)
{
    (void)locked;
    pthread_mutex_unlock(&mutex);
}

void model_sleep(void)
{
    pthread_cond_wait(&progress, &mutex);
}

void model_sleep_briefly(void)
{
    pthread_mutex_unlock(&mutex);
    nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    pthread_mutex_lock(&mutex);
}

void model_wake(void)
{
    pthread_cond_broadcast(&progress);
}

static void before_fork(void)
{
    model_lock();
}

static void in_parent(void)
{
    model_unlock(NULL);
}

static void in_child(void)
{
    life = FORKED;
    model_unlock(NULL);
}

static void tear_down(void)
{
    LOCKED;
    life = TORN_DOWN;
}

void model_start(void)
{
    if (life != UNSTARTED)
        return;
    if (model_configure)
        model_configure();
    if (machine.devices == 0)
        return;
    life = RUNNING;
    pthread_atfork(before_fork, in_parent, in_child);
    atexit(tear_down);
}

/* The vendors do not list every call that invalidates a capture. So while a test is capturing, all
 * calls but these few count as unsafe, unless the thread's capture mode is relaxed. */
static bool is_barred_by_capture(enum sim_call call)
{
    return call != SIM_INIT && call != SIM_QUERY && call != SIM_RETAIN &&
           call != SIM_EVENT_RECORD && call != SIM_STREAM_WAIT && call != SIM_LAUNCH &&
           model_thread.capture_mode != MODEL_CAPTURE_RELAXED && model_test_is_capturing();
}

static enum sim_result injected(struct fault *fault)
{
    if (fault->successes > 0) {
        fault->successes--;
    } else if (fault->failures > 0) {
        fault->failures--;
        return fault->result;
    }
    return SIM_OK;
}

enum sim_result model_admit(enum sim_call call)
{
    calls[call]++;
    calls[SIM_ANY_CALL]++;
    if (life == TORN_DOWN)
        return model_refuse(SIM_SHUT_DOWN, "a call after the driver's exit handler");
    if (life == FORKED || (life == UNSTARTED && call != SIM_INIT))
        return SIM_NOT_INITIALIZED;
    REQUIRE(!is_barred_by_capture(call), "an unsafe call (kind %d) has ruined a capture", call);
    if (lost && call != SIM_INIT && call != SIM_QUERY)
        return SIM_DEVICE_LOST;
    return injected(&faults[call]);
}

bool model_is_lost(void)
{
    return lost;
}

bool model_is_running(void)
{
    return life == RUNNING;
}

enum sim_result model_init(void)
{
    DRIVER_CALL(SIM_INIT);
    model_start();
    return machine.devices == 0 ? SIM_NO_DEVICE : SIM_OK;
}

enum sim_result model_query(void)
{
    DRIVER_CALL(SIM_QUERY);
    return SIM_OK;
}

enum sim_result model_count_devices(int *count)
{
    DRIVER_CALL(SIM_QUERY);
    *count = machine.devices;
    return SIM_OK;
}

enum sim_result model_exchange_capture_mode(int *mode)
{
    DRIVER_CALL(SIM_QUERY);
    int previous = model_thread.capture_mode;
    model_thread.capture_mode = *mode;
    *mode = previous;
    return SIM_OK;
}

enum sim_result model_remember(enum sim_result result)
{
    if (result != SIM_OK)
        model_thread.last_error = result;
    return result;
}

enum sim_result model_take_last_error(void)
{
    enum sim_result result = model_thread.last_error;
    model_thread.last_error = SIM_OK;
    return result;
}

struct sim_machine *sim_machine(void)
{
    return &machine;
}

const char *sim_place(void)
{
    return model_vendor.place;
}

bool sim_thread_is_disturbed(void)
{
    return model_thread.pushed != 0 || model_thread.capture_mode != 0 ||
           model_thread.last_error != SIM_OK;
}

void sim_fail(enum sim_call call, unsigned successes, unsigned failures, enum sim_result result)
{
    LOCKED;
    REQUIRE(call < SIM_ANY_CALL, "sim_fail needs one kind of call");
    faults[call] = (struct fault){successes, failures, result};
}

void sim_set_last_error(enum sim_result result)
{
    model_thread.last_error = result;
}

enum sim_result sim_last_error(void)
{
    return model_thread.last_error;
}

void sim_lose_devices(void)
{
    LOCKED;
    lost = true;
    model_wake();
}

size_t sim_calls(enum sim_call call)
{
    LOCKED;
    return calls[call];
}

void model_spend(enum driver_call call, size_t size)
{
    driver_nanoseconds += driver_cost(call, size);
}

size_t sim_driver_nanoseconds(void)
{
    LOCKED;
    return driver_nanoseconds;
}

enum sim_result model_cheap_query(void)
{
    return !machine.counts_cheap_queries && model_is_running() ? SIM_OK : model_query();
}
