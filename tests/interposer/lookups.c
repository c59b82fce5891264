/* The ways in which a program that is linked with the driver finds its functions. Every case runs
 * with the drop-in and without it. */
#include "interposer/program.h"
#include "sim/sim.h"

#include <dlfcn.h>

typedef CUresult first_get_proc_address_fn(const char *name, void **function, int version,
                                           uint64_t flags);

/* The function is ours exactly if we are preloaded, and is the export of that name. */
static void check_replaced(void *function, const char *symbol)
{
    CHECK(function);
    CHECK_EQ(is_in_drop_in(function), is_preloaded());
    CHECK(function == dlsym(RTLD_DEFAULT, symbol));
}

static void check_not_replaced(const void *function)
{
    CHECK(function && !is_in_drop_in(function));
}

static void *look_up(const char *name, int version, uint64_t flags)
{
    void *function = &function;
    MUST_CALL(get_proc_address, name, &function, version, flags, NULL);
    return function;
}

static void linked_calls_and_looked_up_ones_share_their_blocks(void)
{
    start_program();
    CUdeviceptr block;
    CHECK_EQ(cuMemAlloc(&block, 4 * MIB), CUDA_SUCCESS);
    MUST_CALL(cuMemFree, block);
    CHECK_EQ(cuMemFree(must_alloc(4 * MIB)), CUDA_SUCCESS);
    CHECK_EQ(sim_calls(SIM_ALLOC), is_preloaded() ? 1 : 2);
}

static void dlsym_replaces_only_what_it_finds(void)
{
    void *handles[] = {dlopen("libcuda.so.1", RTLD_NOW), dlopen(NULL, RTLD_NOW), RTLD_DEFAULT,
                       RTLD_NEXT};
    for (size_t i = 0; i < 4; i++) {
        check_replaced(dlsym(handles[i], "cuMemAlloc_v2"), "cuMemAlloc_v2");
        CHECK(!dlerror());
        check_not_replaced(dlsym(handles[i], "cuInit"));
        CHECK(!dlsym(handles[i], "cuMemAlloc_v9") && dlerror());
    }
    /* The simulated driver lacks this one, like a real one that is too old for it. */
    for (size_t i = 0; i < 4; i++)
        CHECK(!dlsym(handles[i], "cuFuncLoad") && dlerror());
    CHECK(!dlsym(dlopen("libc.so.6", RTLD_NOW), "cuMemAlloc_v2") && dlerror());
}

static void each_version_of_a_name_gets_its_own_function(void)
{
    start_program();
    check_replaced(look_up("cuMemAlloc", 3020, 0), "cuMemAlloc_v2");
    check_replaced(look_up("cuMemAlloc", 13000, 0), "cuMemAlloc_v2");
    check_not_replaced(look_up("cuMemAlloc", 3010, 0));
    check_replaced(look_up("cuGetProcAddress", 11030, 0), "cuGetProcAddress");
    check_replaced(look_up("cuGetProcAddress", 12000, 0), "cuGetProcAddress_v2");
    check_replaced(look_up("cuIpcOpenMemHandle", 11000, 0), "cuIpcOpenMemHandle_v2");
    check_not_replaced(look_up("cuInit", 13000, 0));

    first_get_proc_address_fn *first = look_up("cuGetProcAddress", 11080, 0);
    void *function;
    CHECK_EQ(first("cuMemFree", &function, 11080, 0), CUDA_SUCCESS);
    check_replaced(function, "cuMemFree_v2");
}

static void the_flags_choose_the_default_stream(void)
{
    start_program();
    check_replaced(look_up("cuMemFreeAsync", 11020, 0), "cuMemFreeAsync");
    check_replaced(look_up("cuMemFreeAsync", 11020, 1), "cuMemFreeAsync");
    check_replaced(look_up("cuMemFreeAsync", 11020, 2), "cuMemFreeAsync_ptsz");
    check_replaced(look_up("cuStreamBeginCapture", 13000, 2), "cuStreamBeginCapture_v2_ptsz");
    check_replaced(look_up("cuMemFree", 13000, 2), "cuMemFree_v2");
}

static void failed_look_ups_stay_failed(void)
{
    start_program();
    void *function = NULL;
    unsigned status = 0;
    MUST_CALL(get_proc_address, "cuFuncLoad", &function, 13000, 0, &status);
    CHECK(!function && status == 1);
    MUST_CALL(get_proc_address, "cuMemFreeAsync", &function, 11000, 0, &status);
    CHECK(!function && status == 2);
    CHECK(!look_up("cuMemAlloc_v2", 13000, 0));
    CHECK_EQ(driver.get_proc_address("cuMemAlloc", &function, 99000, 0, NULL),
             CUDA_ERROR_INVALID_VALUE);
    CHECK(!function);
    CHECK_EQ(driver.get_proc_address(NULL, &function, 13000, 0, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void a_function_of_the_future_gets_no_pooled_block(void)
{
    sim_machine()->driver_version = 14000;
    start_program();
    check_replaced(look_up("cuMemAlloc", 14000, 0), "cuMemAlloc_v2");
    CUresult (*future_free)(CUdeviceptr, unsigned) = look_up("cuMemFree", 14000, 0);
    check_not_replaced((void *)future_free);
    CUdeviceptr blocks[] = {must_alloc(700), must_alloc(700)};
    CHECK_EQ(future_free(blocks[1], 0), CUDA_SUCCESS);
    CHECK_EQ(future_free(blocks[0], 0), CUDA_SUCCESS);
    CHECK_EQ(sim_device_bytes(0), 0);
}

TAP_MAIN(TAP_CASE(linked_calls_and_looked_up_ones_share_their_blocks),
         TAP_CASE(dlsym_replaces_only_what_it_finds),
         TAP_CASE(each_version_of_a_name_gets_its_own_function),
         TAP_CASE(the_flags_choose_the_default_stream), TAP_CASE(failed_look_ups_stay_failed),
         TAP_CASE(a_function_of_the_future_gets_no_pooled_block))
