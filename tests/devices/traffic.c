/* The conditions under which traffic_run.h runs. */
#include "devices/places.h"
#include "devices/traffic_run.h"
#include "support/process.h"

static void skip_unless_cuda(void)
{
    if (!vendor_is("cuda"))
        tap_skip("only CUDA has this");
}

static void on_a_device(void)
{
    run_traffic((struct traffic){0});
}

static void under_a_limit_with_decay(void)
{
    run_traffic((struct traffic){.options = "limit=96M,decay=2ms"});
}

static void on_a_full_device(void)
{
    run_traffic((struct traffic){.device_memory = 64 * MIB});
}

static void with_direct_blocks_and_only_fences(void)
{
    run_traffic((struct traffic){.options = "direct_above=1M,oom_wait=fences"});
}

static void on_pinned_memory(void)
{
    run_traffic((struct traffic){.options = "limit=128M", .pinned = true});
}

static void with_a_failing_driver(void)
{
    run_traffic((struct traffic){.options = "limit=96M", .faults = true});
}

static void while_the_process_forks(void)
{
    if (UNDER_SANITIZER)
        tap_skip("a sanitizer's locks do not survive a fork");
    run_traffic((struct traffic){.options = "decay=2ms", .forks = true});
}

static void with_graphs(void)
{
    skip_without_capture();
    run_traffic((struct traffic){.options = "decay=2ms", .captures = true});
}

static void with_graphs_on_pinned_memory(void)
{
    skip_without_capture();
    run_traffic((struct traffic){.pinned = true, .captures = true});
}

static void on_virtual_memory_with_graphs(void)
{
    skip_unless_cuda();
    run_traffic((struct traffic){.options = "virtual=on,limit=160M,decay=2ms", .captures = true});
}

static void on_virtual_memory_with_everything_in_the_way(void)
{
    skip_unless_cuda();
    run_traffic((struct traffic){.options = "virtual=on,decay=2ms",
                                 .device_memory = 128 * MIB,
                                 .captures = true,
                                 .faults = true});
}

static void on_a_driver_without_device_fences(void)
{
    skip_unless_cuda();
    sim_machine()->driver_version = 11080;
    run_traffic((struct traffic){.options = "virtual=on,cache=0"});
}

static void where_streams_keep_their_blocks(void)
{
    run_traffic((struct traffic){.options = "cross_stream_reuse=off,limit=96M,decay=2ms"});
}

static void where_streams_keep_pinned_blocks(void)
{
    run_traffic((struct traffic){.options = "cross_stream_reuse=off,limit=128M", .pinned = true});
}

static void with_pieces_that_move(void)
{
    skip_unless_cuda();
    run_traffic((struct traffic){
        .options = "virtual=on", .largest_block = 48 * MIB, .device_memory = 4 * GIB});
}

static void with_the_python_packages_options_and_everything_in_the_way(void)
{
    skip_unless_cuda();
    run_traffic((struct traffic){.options = "virtual=on,cross_stream_reuse=off,alignment=512",
                                 .device_memory = GIB,
                                 .largest_block = 48 * MIB,
                                 .captures = true,
                                 .faults = true});
}

TAP_MAIN(TAP_CASE(where_streams_keep_their_blocks), TAP_CASE(where_streams_keep_pinned_blocks),
         TAP_CASE(with_pieces_that_move),
         TAP_CASE(with_the_python_packages_options_and_everything_in_the_way),
         TAP_CASE(on_a_device), TAP_CASE(under_a_limit_with_decay), TAP_CASE(on_a_full_device),
         TAP_CASE(with_direct_blocks_and_only_fences), TAP_CASE(on_pinned_memory),
         TAP_CASE(with_a_failing_driver), TAP_CASE(while_the_process_forks), TAP_CASE(with_graphs),
         TAP_CASE(with_graphs_on_pinned_memory), TAP_CASE(on_virtual_memory_with_graphs),
         TAP_CASE(on_virtual_memory_with_everything_in_the_way),
         TAP_CASE(on_a_driver_without_device_fences))
