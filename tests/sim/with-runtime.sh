#!/bin/sh
# Runs a program, and every process that it starts, on the simulated CUDA runtime.
# runtime/runtime.h says what is simulated, and runtime/settings.c how to choose the machine.
set -eu

if [ $# -lt 2 ]; then
    echo "usage: $0 BUILD_DIR PROGRAM [ARGUMENT...]" >&2
    exit 2
fi
library=$(cd "$1" && pwd)/tests/sim/runtime/.libs/libcuda.so.1
if [ ! -e "$library" ]; then
    echo "$0: run 'make sim-runtime' in $1 first" >&2
    exit 2
fi
shift

export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$library"
PYTHONPATH="$(cd "$(dirname "$0")/python" && pwd)${PYTHONPATH:+:$PYTHONPATH}"
export PYTHONPATH
# Otherwise PyTorch's expandable segments call NVML, which is not simulated, and crash.
export TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC="${TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC:-0}"
exec "$@"
