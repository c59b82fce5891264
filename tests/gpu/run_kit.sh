#!/usr/bin/env bash
# Tests and measures libmtpool on a machine with a GPU, and writes one report.
#
#     run [STEP...]
#
# REPORT names the report (report.txt here), and PYTHON an interpreter that has PyTorch, transformers
# and pytest (python3). The status is 0 only if every step passed.
set -uo pipefail
STEPS=(
    machine tests drop_in torch torch_speed torch_footprint torch_sleep allocators thrust driver
    scaling malloc
)

REPORT=$(realpath "${REPORT:-$(dirname "$0")/report.txt}")
cd "$(dirname "$0")" || exit
export LD_LIBRARY_PATH=$PWD/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
PYTHON=${PYTHON:-python3}
unset GPU_OPTIONAL

# PyTorch has to load its own.
with_cuda_runtime() {
    LD_LIBRARY_PATH=$PWD/cuda:$LD_LIBRARY_PATH "$@"
}

step_machine() {
    uname -srm
    lscpu | grep -E '^(Model name|CPU\(s\)|Thread|Socket|NUMA node\(s\))'
    grep -H . /sys/kernel/mm/transparent_hugepage/enabled
    grep -s 'NVRM' /proc/driver/nvidia/version || true
}

step_tests() {
    with_cuda_runtime tests/gpu/kernels.test && with_cuda_runtime examples/pipeline
}

step_drop_in() {
    with_cuda_runtime tests/gpu/drop_in.sh check
}

step_torch() {
    tests/python/run.sh "$PYTHON"
}

step_torch_speed() {
    "$PYTHON" bench/torch/speed.py
}

step_torch_footprint() {
    "$PYTHON" bench/torch/footprint.py
}

step_torch_sleep() {
    "$PYTHON" bench/torch/sleep.py
}

step_allocators() {
    with_cuda_runtime bench/gpu/allocators
}

step_thrust() {
    tests/gpu/drop_in.sh bench
}

step_driver() {
    with_cuda_runtime bench/gpu/driver_costs
}

# One thread, four times as many at each step, and all cores.
thread_counts() {
    for ((threads = 1; threads < $(nproc); threads *= 4)); do
        printf '%d,' "$threads"
    done
    nproc
}

step_scaling() {
    bench/pool/compare --workloads=small,medium,large,handoff --milliseconds=30 \
        --allocators=mtpool,streams,mimalloc,tcmalloc --threads="$(thread_counts)"
}

step_malloc() {
    bench/malloc/race --workloads=lifo,store,handoff,relay,buffers,trees --threads="$(nproc)"
}

run_steps() {
    local step failed=()
    for step; do
        printf '\n== %s (at %d:%02d)\n' "$step" $((SECONDS / 60)) $((SECONDS % 60))
        "step_$step" || failed+=("$step")
    done
    printf '\nTook %d:%02d. Failed steps: %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "${failed[*]:-none}"
    ((${#failed[@]} == 0))
}

(($#)) || set -- "${STEPS[@]}"
for step; do
    declare -F "step_$step" >/dev/null && continue
    echo "unknown step \"$step\"; the steps are: ${STEPS[*]}" >&2
    exit 2
done
run_steps "$@" 2>&1 | tee "$REPORT"
