/* The PyTorch and CuPy libraries on the simulated driver, loaded and called as those two do. The
 * simulator ends a case if a launch meets another stream's unfinished work. */
#include "adapters/throws.hpp"
#include "sim/sim.h"
#include "support/random.h"
#include "support/threads.h"

#include <mtpool/backend.h>

#include <dlfcn.h>

namespace
{

template <class Function> Function *load(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY);
    void *function = handle ? dlsym(handle, name) : nullptr;
    if (!function)
        tap_fail(__FILE__, __LINE__, "%s", dlerror());
    return reinterpret_cast<Function *>(function);
}

#define TORCH(name, type) load<type>(MODULES "libmtpool-torch.so", "mtpool_torch_" #name)
#define CUPY(name, type) load<type>(MODULES "libmtpool-cupy.so", "mtpool_cupy_" #name)

const auto torch_alloc = TORCH(alloc, void *(size_t, int, void *));
const auto torch_free = TORCH(free, void(void *, size_t, int, void *));
const auto torch_record_stream = TORCH(record_stream, void(void *, void *));
const auto torch_empty_cache = TORCH(empty_cache, void());
const auto torch_detach_stream = TORCH(detach_stream, mtpool_status(void *));
const auto cupy_malloc = CUPY(malloc, void *(void *, size_t, int));
const auto cupy_free = CUPY(free, void(void *, void *, int));

void *use_tensor(size_t size, int device, void *stream, void *side_stream = nullptr)
{
    char *data = static_cast<char *>(torch_alloc(size, device, stream));
    sim_launch(stream, data, size);
    if (side_stream) {
        sim_stream_wait(side_stream, stream);
        sim_launch(side_stream, data, size);
        torch_record_stream(data, side_stream);
    }
    torch_free(data, size, device, stream);
    return data;
}

void torch_reuses_on_one_stream_without_the_driver()
{
    sim_set_device(0);
    void *default_stream = nullptr;
    void *first = use_tensor(MIB, 0, default_stream);
    size_t calls = sim_calls(SIM_ANY_CALL);
    for (int i = 0; i < 10; i++)
        CHECK_EQ(use_tensor(MIB, 0, default_stream), first);
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

void torch_honours_record_stream()
{
    void *stream = sim_stream_create(1);
    void *side_stream = sim_stream_create(1);
    sim_stream_hold(side_stream);
    void *recorded = use_tensor(MIB, 1, stream, side_stream);
    for (int i = 0; i < 100; i++)
        CHECK_NE(use_tensor(MIB, 1, stream), recorded);
    sim_stream_release(side_stream);
}

void torch_honours_record_stream_under_another_pool()
{
    void *stream = sim_stream_create(0);
    void *side_stream = sim_stream_create(0);
    void *tensor = torch_alloc(MIB, 0, stream);
    mtpool_backend backend{};
    backend.struct_size = sizeof backend;
    backend.name = "tensor";
    backend.alignment = 256;
    backend.alloc = [](void *context, size_t, void **base) {
        *base = context;
        return MTPOOL_OK;
    };
    backend.free = [](void *, void *, size_t) { return MTPOOL_OK; };
    mtpool *inner = MUST(mtpool_create_custom(&backend, tensor, "reserve=1M,limit=1M"));

    sim_stream_hold(side_stream);
    sim_launch(side_stream, tensor, MIB);
    torch_record_stream(tensor, side_stream);
    CHECK_OK(mtpool_destroy(inner));
    torch_free(tensor, MIB, 0, stream);
    CHECK_NE(use_tensor(MIB, 0, stream), tensor);
    sim_stream_release(side_stream);
}

void torch_ignores_records_of_foreign_memory()
{
    void *stream = sim_stream_create(0);
    use_tensor(KIB, 0, stream);
    size_t calls = sim_calls(SIM_ANY_CALL);
    torch_record_stream(nullptr, stream);
    torch_record_stream(&calls, stream);
    torch_record_stream(MUST(mtpool_alloc(mtpool_get("host"), KIB)), stream);
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

void torch_empties_the_cache_of_every_device()
{
    torch_empty_cache();
    CHECK_EQ(sim_calls(SIM_ANY_CALL), 0);
    for (int device = 0; device < 2; device++) {
        void *stream = sim_stream_create(device);
        use_tensor(8 * MIB, device, stream);
        torch_free(MUST(torch_alloc(0, device, stream)), 0, device, stream);
        CHECK_GE(sim_device_bytes(device), 8 * MIB);
    }
    torch_empty_cache();
    CHECK_EQ(sim_device_bytes(0) + sim_device_bytes(1), 0);
}

void torch_raises_our_message_and_goes_on()
{
    setenv("MTPOOL_CUDA", "limit=32M", 1);
    void *stream = sim_stream_create(0);
    CHECK_THROWS(torch_alloc(33 * MIB, 0, stream), std::exception, "CUDA out of memory. ");
    CHECK_THROWS(torch_alloc(33 * MIB, 0, stream), std::exception, mtpool_last_error());
    CHECK_THROWS(torch_alloc(33 * MIB, 0, stream), std::exception, "limit");
    CHECK_THROWS(torch_alloc(KIB, 7, stream), std::exception, "7");
    CHECK_THROWS(torch_alloc(KIB, -1, stream), std::exception, "-1");
    use_tensor(30 * MIB, 0, stream);
}

void torch_lets_an_external_stream_go()
{
    void *stream = sim_stream_create(0);
    void *survivor = torch_alloc(MIB, 0, stream);
    sim_stream_hold(stream);
    sim_launch(stream, survivor, MIB);
    use_tensor(MIB, 0, stream);
    CHECK_OK(torch_detach_stream(stream));
    sim_stream_destroy(stream);
    torch_free(survivor, MIB, 0, stream);

    void *successor = sim_stream_create(0);
    use_tensor(MIB, 0, successor);
    sim_release_all();
    torch_empty_cache();
    CHECK_EQ(sim_device_bytes(0), 0);
}

/* There is no PyTorch here whose hooks it could set. */
void torch_refuses_a_capture_that_it_was_not_told_of()
{
    void *stream = sim_stream_create(0);
    use_tensor(MIB, 0, stream);
    sim_capture_begin(stream);
    CHECK_THROWS(torch_alloc(MIB, 0, stream), std::exception, "graph capture");
    sim_graph_destroy(sim_capture_end(stream));
    use_tensor(MIB, 0, stream);
}

void run_model(void *side_streams, size_t thread)
{
    int device = static_cast<int>(thread % 2);
    void *stream = sim_stream_create(device);
    uint64_t random = random_seed(thread);
    for (int i = 0; i < 2000; i++) {
        void *side_stream = static_cast<void **>(side_streams)[device];
        size_t size = random_size(&random, 256, 4 * MIB);
        use_tensor(size, device, stream, random_below(&random, 4) ? nullptr : side_stream);
    }
}

void torch_serves_threads_on_two_devices()
{
    void *side_streams[] = {sim_stream_create(0), sim_stream_create(1)};
    run_threads(6, run_model, side_streams);
    torch_empty_cache();
    CHECK_EQ(sim_device_bytes(0) + sim_device_bytes(1), 0);
}

void cupy_frees_after_queued_work_on_any_stream()
{
    void *stream = sim_stream_create(1);
    sim_stream_hold(stream);
    for (int i = 0; i < 10; i++) {
        void *array = MUST(cupy_malloc(nullptr, MIB, 1));
        CHECK(!sim_is_busy(array, MIB));
        sim_launch(stream, array, MIB);
        cupy_free(nullptr, array, 1);
    }
    sim_stream_release(stream);
    CHECK_EQ(STATS_AT_REST(mtpool_get("cuda:1")).allocated, 0);
    CHECK_EQ(sim_device_bytes(0), 0);
}

void cupy_takes_a_pool_as_its_parameter()
{
    mtpool *pool = MUST(mtpool_create("cuda:0", "limit=16M"));
    for (int i = 0; i < 100; i++) {
        void *array = MUST(cupy_malloc(pool, 4 * MIB, 0));
        CHECK(mtpool_owner(array) == pool);
        cupy_free(pool, array, 0);
    }
    CHECK_NULL(cupy_malloc(pool, 17 * MIB, 0), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_NULL(cupy_malloc(nullptr, KIB, 7), MTPOOL_UNAVAILABLE, "7");
}

} // namespace

TAP_MAIN(TAP_CASE(torch_reuses_on_one_stream_without_the_driver),
         TAP_CASE(torch_honours_record_stream),
         TAP_CASE(torch_honours_record_stream_under_another_pool),
         TAP_CASE(torch_ignores_records_of_foreign_memory),
         TAP_CASE(torch_empties_the_cache_of_every_device),
         TAP_CASE(torch_raises_our_message_and_goes_on), TAP_CASE(torch_lets_an_external_stream_go),
         TAP_CASE(torch_refuses_a_capture_that_it_was_not_told_of),
         TAP_CASE(torch_serves_threads_on_two_devices),
         TAP_CASE(cupy_frees_after_queued_work_on_any_stream),
         TAP_CASE(cupy_takes_a_pool_as_its_parameter))
