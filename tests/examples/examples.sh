#!/usr/bin/env bash
# shellcheck source=../tool/harness.sh
. "${top_srcdir:?}/tests/tool/harness.sh"

hello_allocates() {
    run 0 "$top_builddir/examples/hello"
    says out '1048576 bytes at 0x'
}

opencl_kernels_verify_every_buffer() {
    local program=$top_builddir/examples/opencl/queues
    [[ -x $program ]] || skip 'built without OpenCL'
    # The program's status for "no device" is the one that skips.
    POCL_CACHE_DIR=$PWD timeout -s KILL 120 "$program" | tee out
    says out '1600 buffers verified, 0 wrong words'
}

rdma_keys_are_those_of_the_region_around_the_address() {
    local program=$top_builddir/tests/examples/rdma
    [[ -x $program ]] || skip 'built without libibverbs'
    run 0 "$program"
    awk '$1 == "region" { start[$2] = $3; end[$2] = $3 + $4; regions++ }
         $6 == "lkey" { covered += start[$7] <= $4 && $4 + $1 <= end[$7] }
         END { exit !(covered == 5 && regions > 1) }' out || fail 'a key misses its bytes'
}

run_cases hello_allocates opencl_kernels_verify_every_buffer \
    rdma_keys_are_those_of_the_region_around_the_address
