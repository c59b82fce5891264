#!/bin/sh
# The ways in which a user's own compiler brings the library and the C++ runtime into a program.
set -u
: "${top_builddir:?}" "${top_srcdir:?}"
# shellcheck source=cases.sh
. "$top_srcdir/tests/malloc/cases.sh"

tests=$top_srcdir/tests

link_with_library() {
    "$@" -L"$top_builddir/.libs" -Wl,-rpath,"$top_builddir/.libs" -lmtpool-malloc -ldl
}

a_linked_program_gets_the_library() {
    link_with_library cc -o trivial "$tests/malloc/trivial.c"
    MTPOOL_MALLOC=colour=blue ./trivial 2>&1 | grep 'libmtpool-malloc.*colour'
}

a_static_program_gets_the_library() {
    cc -static -o trivial "$tests/malloc/trivial.c" -L"$top_builddir/.libs" -lmtpool-malloc \
        -lmtpool -lurcu-bp -lurcu-common -ldl -pthread
    ./trivial
    MTPOOL_MALLOC=colour=blue ./trivial 2>&1 | grep 'libmtpool-malloc.*colour'
}

# Linked with the flags from mtpool-malloc.pc. The program installs its handler after ours.
a_static_program_gets_reports_of_guarded_blocks() {
    cat >stale.c <<'END'
#include <signal.h>
#include <stdlib.h>
int main(void)
{
    char *volatile block = malloc(100);
    free(block);
    signal(SIGSEGV, _Exit);
    return *block;
}
END
    # shellcheck disable=SC2046
    cc -static -o stale stale.c -L"$top_builddir/.libs" -pthread \
        $(sed -n 's/^Libs.private://p' "$top_builddir/mtpool-malloc.pc")
    MTPOOL_MALLOC=guard=1 ./stale 2>&1 | grep 'use after free'
}

# How many of libc's pages are mapped varies from run to run, by a tenth of the bound.
median_of_runs() {
    for _ in $(seq 201); do "$@"; done | sort -n | sed -n 101p
}

a_trivial_program_gains_under_a_mebibyte() {
    cc -o trivial "$tests/malloc/trivial.c" -ldl
    without=$(median_of_runs ./trivial)
    with=$(median_of_runs env LD_PRELOAD="$library" ./trivial)
    echo "$without KiB, then $with KiB"
    [ "$with" -gt "$without" ]
    [ $((with - without)) -lt 1024 ]
}

compile_operators() {
    [ -e ../tap.o ] || cc -D_GNU_SOURCE -fPIC -c -o ../tap.o "$tests/support/tap.c"
    [ -e ../operators.o ] || c++ -std=gnu++17 -fsized-deallocation -fno-builtin -fPIC -I"$tests" \
        -c -o ../operators.o "$tests/malloc/operators.cc"
}

new_works_with_a_static_runtime() {
    compile_operators
    link_with_library c++ -static-libstdc++ -o operators ../operators.o ../tap.o
    ./operators
}

new_throws_from_a_static_runtime_without_bad_alloc() {
    link_with_library c++ -static-libstdc++ -o catcher "$tests/malloc/catcher.cc"
    ./catcher
    c++ -static-libstdc++ -shared -fPIC -o catcher.so "$tests/malloc/catcher.cc"
    cc -o trivial "$tests/malloc/trivial.c" -ldl
    LD_PRELOAD=$library ./trivial ./catcher.so
}

new_works_in_a_plugin_of_a_c_program() {
    compile_operators
    c++ -shared -o operators.so ../operators.o ../tap.o -ldl
    cc -o trivial "$tests/malloc/trivial.c" -ldl
    LD_PRELOAD=$library ./trivial ./operators.so
}

check a_linked_program_gets_the_library cc
check a_static_program_gets_the_library cc "$top_builddir/.libs/libmtpool-malloc.a"
check a_static_program_gets_reports_of_guarded_blocks cc "$top_builddir/.libs/libmtpool-malloc.a"
check a_trivial_program_gains_under_a_mebibyte cc
# This program exists only if configure found a C++ compiler for the same libc as the C compiler's.
built_with_cxx=$top_builddir/tests/malloc/operators.test
static_runtime=$(c++ -print-file-name=libstdc++.a 2>/dev/null)
check new_works_with_a_static_runtime cc c++ "$built_with_cxx" "$static_runtime"
check new_throws_from_a_static_runtime_without_bad_alloc cc c++ "$built_with_cxx" "$static_runtime"
check new_works_in_a_plugin_of_a_c_program cc c++ "$built_with_cxx"
echo "1..$number"
