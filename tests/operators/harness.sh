# shellcheck shell=bash
# Sourced by the tests that run programs under the drop-in malloc and look at them from outside.
# shellcheck source=../tool/harness.sh
. "${top_srcdir:?}/tests/tool/harness.sh"

library=$top_builddir/.libs/libmtpool-malloc.so
holder=$top_builddir/tests/operators/holder

# preloaded OPTIONS COMMAND...
preloaded() {
    env LD_PRELOAD="$library" MTPOOL_MALLOC="$1" "${@:2}"
}

# start_holder OPTIONS [PROGRAM]: sets pid. The program ends with the case, which closes its input.
start_holder() {
    mkfifo input output
    preloaded "$1" "${2:-$holder}" <input >output &
    exec 3>input
    # shellcheck disable=SC2034 # the case reads it
    read -r pid <output
}

# holds FUNCTION MIB [COLUMN]: checks the table that a pprof has left in "out", to within a quarter.
# Column 1, the default, has the function's own memory, and column 4 includes that of its callees.
holds() {
    awk -v name="$1" -v wanted="$2" -v column="${3:-1}" '
        $6 == name { found = $column + 0 }
        END { exit !(found > 0.75 * wanted && found < 1.25 * wanted) }' out ||
        fail "$1 does not hold $2 MiB"
}
