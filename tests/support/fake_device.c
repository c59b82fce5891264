/* The fake device's life, counters and faults. */
#include "fake_state.h"

#include <stdlib.h>

void *fake_zeroed(size_t size)
{
    void *memory = calloc(1, size);
    CHECK(memory);
    return memory;
}

struct fake_device *fake_device_create(struct fake_features features)
{
    struct fake_device *device = fake_zeroed(sizeof *device);
    pthread_mutex_init(&device->lock, NULL);
    device->features = features;
    device->backend = (mtpool_backend){
        .struct_size = sizeof device->backend,
        .name = "fake",
        .flags = features.cpu_access ? MTPOOL_BACKEND_CPU_ACCESS : 0,
        .alignment = FAKE_ALIGNMENT,
    };
    fake_memory_open(device);
    fake_streams_open(device);
    return device;
}

void fake_device_destroy(struct fake_device *device)
{
    fake_streams_close(device);
    fake_memory_close(device);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

const mtpool_backend *fake_device_backend(const struct fake_device *device)
{
    return &device->backend;
}

mtpool *fake_device_pool(struct fake_device *device, const char *options)
{
    mtpool *pool = mtpool_create_custom(&device->backend, device, options);
    FAKE_REQUIRE(pool, "no pool: %s", mtpool_last_error());
    return pool;
}

static bool fault_strikes(struct fake_fault *fault, enum fake_call call)
{
    if (!fault->count || call == FAKE_FENCE_DESTROY ||
        (fault->call != call && fault->call != FAKE_ANY_CALL))
        return false;
    if (fault->skip) {
        fault->skip--;
        return false;
    }
    fault->count--;
    return true;
}

mtpool_status fake_enter(struct fake_device *device, enum fake_call call)
{
    pthread_mutex_lock(&device->lock);
    fake_observer *observer = device->observer;
    if (observer) {
        void *context = device->observer_context;
        pthread_mutex_unlock(&device->lock);
        observer(context, call);
        pthread_mutex_lock(&device->lock);
    }
    device->calls[call]++;
    device->calls[FAKE_ANY_CALL]++;
    if (!fault_strikes(&device->fault, call))
        return MTPOOL_OK;
    device->failed_calls++;
    if (call == FAKE_FREE || call == FAKE_DECOMMIT || call == FAKE_UNRESERVE ||
        call == FAKE_SYNCHRONIZE)
        device->refused_release = true;
    return device->fault.status;
}

mtpool_status fake_leave(struct fake_device *device, mtpool_status status)
{
    pthread_mutex_unlock(&device->lock);
    return status;
}

uint64_t fake_device_calls(struct fake_device *device, enum fake_call call)
{
    pthread_mutex_lock(&device->lock);
    uint64_t calls = device->calls[call];
    pthread_mutex_unlock(&device->lock);
    return calls;
}

static size_t read_figure(struct fake_device *device, const size_t *figure)
{
    pthread_mutex_lock(&device->lock);
    size_t value = *figure;
    pthread_mutex_unlock(&device->lock);
    return value;
}

size_t fake_device_bytes(struct fake_device *device)
{
    return read_figure(device, &device->bytes);
}

size_t fake_device_peak_bytes(struct fake_device *device)
{
    return read_figure(device, &device->peak_bytes);
}

size_t fake_device_live_fences(struct fake_device *device)
{
    return read_figure(device, &device->live_fences);
}

void fake_device_inject(struct fake_device *device, struct fake_fault fault)
{
    pthread_mutex_lock(&device->lock);
    device->fault = fault;
    device->failed_calls = 0;
    pthread_mutex_unlock(&device->lock);
}

uint64_t fake_device_heal(struct fake_device *device)
{
    pthread_mutex_lock(&device->lock);
    device->fault.count = 0;
    uint64_t failed = device->failed_calls;
    pthread_mutex_unlock(&device->lock);
    return failed;
}

void fake_device_observe(struct fake_device *device, fake_observer *observer, void *context)
{
    pthread_mutex_lock(&device->lock);
    device->observer = observer;
    device->observer_context = context;
    pthread_mutex_unlock(&device->lock);
}
