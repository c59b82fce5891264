#!/usr/bin/env bash
# `mtpool run`, in the build tree and in copies of the other layouts.
# shellcheck disable=SC2016 # the variables of other programs are in single quotes
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

unset LD_PRELOAD MTPOOL_MALLOC MTPOOL_CUDA
libraries=$top_builddir/.libs

# lay_out BINDIR LIBDIR: the drop-in cudaMalloc is a stand-in.
lay_out() {
    mkdir -p "$1" "$2"
    cp "$top_builddir/mtpool" "$1"
    cp "$libraries"/libmtpool{.so.0,-malloc.so} "$2"
    echo 'int stand_in;' | cc -shared -o "$2/libmtpool-cuda.so" -x c -
}

the_program_and_its_children_use_the_pool() {
    run 0 mtpool run --options report=%p.prom -- sh -c 'sleep 0 & echo $!; wait'
    says "$(<out).prom" 'mtpool_reserved_bytes{pool="malloc"'
}

it_becomes_the_program() {
    mtpool run sh -c 'echo $$' >pid &
    wait $!
    check "$(<pid) == $!"
    run 7 mtpool run -- sh -c 'exit 7'
    run 143 mtpool run -- sh -c 'kill $$'
    echo input | run 0 mtpool run cat
    says out input
    run 0 mtpool run printf '[%s]' --help '' -- --cuda 'a b'
    says out '[--help][][--][--cuda][a b]'
}

a_program_that_cannot_run_fails_as_in_a_shell() {
    run 127 mtpool run -- no-such-program
    says err 'cannot run no-such-program: No such file'
    touch text
    run 126 mtpool run -- ./text
    refused 'run needs a COMMAND' mtpool run --options limit=1G --
    refused 'run needs a COMMAND' mtpool run
}

the_environment_is_added_to() {
    LD_PRELOAD=libm.so.6 run 0 mtpool run printenv LD_PRELOAD
    [[ $(<out) == "$(realpath "$libraries")/libmtpool-malloc.so:libm.so.6" ]]
    run 1 mtpool run printenv MTPOOL_MALLOC
    MTPOOL_MALLOC='"limit=1G,report=file.prom"' run 0 mtpool run --options "'limit=2G'" sleep 0
    grep -q '^mtpool_limit_bytes.* 2147483648$' file.prom
}

bad_options_start_nothing() {
    refused '--options: unknown option "limmit"' mtpool run --options limmit=1G touch ran
    refused 'option decay cannot be "soon"' mtpool run --cuda --options decay=soon touch ran
    MTPOOL_MALLOC=limit=lots refused 'MTPOOL_MALLOC: option limit' mtpool run touch ran
    refused 'below the reserve' mtpool run --options limit=1M,reserve=2M touch ran
    refused 'add profile=FILE' mtpool run --options limit=10M,profile_interval=1s touch ran
    local option
    for option in profile report trace; do
        refused "cannot write the $option" mtpool run --options $option=no/file touch ran
    done
    [[ ! -e ran ]]
}

the_python_package_has_both_libraries() {
    need cc
    lay_out mtpool/bin mtpool
    run 0 mtpool/bin/mtpool run cat /proc/self/maps
    says out "$(realpath mtpool)/libmtpool-malloc.so"

    run 0 mtpool/bin/mtpool run --cuda --options virtual=on -- \
        sh -c 'echo "[$MTPOOL_CUDA][$MTPOOL_MALLOC]"; cat /proc/self/maps'
    says out '[virtual=on][]'
    says out "$(realpath mtpool)/libmtpool-cuda.so"
    if grep libmtpool-malloc out; then fail 'malloc is replaced too'; fi
}

an_installation_can_be_moved() {
    need cc
    local bindir libdir
    read -r bindir libdir < <(MAKEFLAGS='' make -s -C "$top_builddir" \
        --eval 'folders:; @echo $(bindir) $(libdir)' folders)
    lay_out "root$bindir" "root$libdir"
    ln -s "root$bindir/mtpool" link
    run 0 ./link run cat /proc/self/maps
    says out "$(realpath "root$libdir")/libmtpool-malloc.so"

    rm "root$libdir/libmtpool-cuda.so"
    [[ -e $libdir/libmtpool-cuda.so ]] ||
        refused 'libmtpool-cuda.so was not built or installed' ./link run --cuda true
}

a_path_may_have_a_space_but_no_colon() {
    need cc
    lay_out 'my tools/bin' 'my tools'
    run 0 'my tools/bin/mtpool' run cat /proc/self/maps
    says out '/my tools/libmtpool-malloc.so'
    mv 'my tools' my:tools
    refused colon my:tools/bin/mtpool run true
}

run_cases the_program_and_its_children_use_the_pool it_becomes_the_program \
    a_program_that_cannot_run_fails_as_in_a_shell the_environment_is_added_to \
    bad_options_start_nothing the_python_package_has_both_libraries an_installation_can_be_moved \
    a_path_may_have_a_space_but_no_colon
