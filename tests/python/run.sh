#!/bin/sh
# run.sh PYTHON [PYTEST-ARGUMENT...]: runs these checks under each allocator, or those in ALLOCATORS.
python=$1
shift
status=0
for allocator in ${ALLOCATORS:-pytorch mtpool plain}; do
    echo "-- $allocator"
    # The simulator says why it ends a process on its standard output.
    "$python" -m pytest -q -rfEs --tb=short --capture=sys --disable-warnings -p no:cacheprovider \
        --allocator="$allocator" "$(dirname "$0")" "$@" || status=1
done
exit $status
