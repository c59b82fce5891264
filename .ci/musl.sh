#!/usr/bin/env bash
# Builds the pool and the drop-in malloc for musl and runs their tests, first dynamically linked and
# then statically. `.ci/musl.sh bench [OPTION]...` instead compares the drop-in malloc with musl's
# own, and passes the options to bench/malloc/race.
#
# Everything goes in build-musl/; the system's own packages stay as they are. It needs Debian's
# musl-tools, and builds the libraries that we depend on from Debian's source packages.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=common.sh
. .ci/common.sh

JOBS=${JOBS:-$(nproc)}

build=$PWD/build-musl
sysroot=$build/sysroot
held_output=$build/output
# Some tests run `cc` themselves, so the compiler for musl goes by that name.
export PATH=$sysroot/bin:$PATH PKG_CONFIG_LIBDIR=$sysroot/lib/pkgconfig

# ---- A system like Alpine's ----

source_apt() {
    apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/parts" \
        -o Dir::State="$PWD" -o Dir::Cache="$PWD" "$@"
}

download_sources() {
    mkdir -p lists/partial parts
    sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources >parts/debian.sources
    quietly source_apt update
    quietly source_apt source --download-only ck liburcu zlib
    local name
    for name in ck liburcu zlib; do
        mkdir $name
        tar -C $name --strip-components=1 -xf "$name"_*.orig.tar.*[z2]
    done
}

# musl-gcc sees neither the kernel's headers nor a usable unwinder, and Alpine's gcc has both.
make_compiler() {
    mkdir -p "$sysroot"/{bin,include,lib}
    ln -s /usr/include/{linux,asm-generic} "/usr/include/$(gcc -print-multiarch)/asm" \
        "$sysroot/include"
    musl-gcc -O2 -fPIC -c "$build/../tests/install/musl_find_object.c"
    ar rcs "$sysroot/lib/libfind_object.a" musl_find_object.o
    # Debian's unwinder refers to pthread_once() weakly, but calls it without checking.
    cat >"$sysroot/lib/unwinder.specs" <<END
*libgcc:
+ -lfind_object

*link:
+ --eh-frame-hdr %{static:-u pthread_once} %{!static:-rpath $sysroot/lib}
END
    cat >"$sysroot/bin/cc" <<END
#!/bin/sh
exec gcc "\$@" -isystem "$sysroot/include" -L"$sysroot/lib" \\
    -specs /usr/lib/$(uname -m)-linux-musl/musl-gcc.specs -specs "$sysroot/lib/unwinder.specs"
END
    chmod +x "$sysroot/bin/cc"
}

make_sysroot() (
    rm -rf "$sysroot" "$build/sources"
    mkdir "$build/sources"
    cd "$build/sources"
    download_sources
    make_compiler
    export CC=cc CFLAGS=-O1
    (cd ck && quietly ./configure --prefix="$sysroot" && quietly make install-headers)
    install -D -m 644 ck/build/ck.pc "$PKG_CONFIG_LIBDIR/ck.pc"
    (cd zlib && quietly ./configure --prefix="$sysroot" && quietly make -j"$JOBS" install)
    (cd liburcu && quietly ./configure --prefix="$sysroot" && quietly make -C include install &&
        quietly make -j"$JOBS" -C src install lib_LTLIBRARIES='liburcu-common.la liburcu-bp.la')
    rm -r "$build/sources" "$sysroot"/lib/*.la
    touch "$sysroot/complete"
)

# ---- Building and testing ----

# Debian has no C++ runtime for musl.
configure() (
    [[ -x configure ]] || quietly autoreconf --install
    cd "$build"
    quietly ../configure --enable-werror CC=cc CXX=false CFLAGS=-O2
)

make_here() {
    make -C "$build" -j"$JOBS" --no-print-directory "$@"
}

command -v musl-gcc >/dev/null || fail 'musl-tools is not installed'
mkdir -p "$build"
[[ -e $sysroot/complete ]] || make_sysroot
[[ -e $build/Makefile ]] || configure

# expand TEXT: prints the text with the Makefile's variables expanded.
expand() {
    make_here -s --eval="expand: ; @echo $1" expand
}

# run_tests 'TEST...' [VARIABLE=VALUE]...
run_tests() {
    quietly make_here check-TESTS check_PROGRAMS= check_LTLIBRARIES= TESTS="$1" VERBOSE=1 "${@:2}"
    awk -f tests/support/totals.awk "$build/test-suite.log"
}

quietly make_here Makefile

if [[ ${1-} == bench ]]; then
    quietly make_here bench/malloc/race bench/malloc/serve libmtpool-malloc.la
    cd "$build"
    exec bench/malloc/race --allocators=mtpool,musl "${@:2}"
fi
(($# == 0)) || fail "unknown argument \"$1\"; the only command is bench"

# shellcheck disable=SC2016 # make expands these
read -ra pool_tests < <(expand '$(part_tests) $(pool_tests) $(stream_tests) $(pool_stall_tests)')
pool_tests+=(tests/operators/profile.test) # for the unwinder
malloc_tests=(tests/malloc/{suite,together,page_size,tracer}.test tests/proofs/malloc_stalls.test)

echo 'musl, dynamically linked'
(cd "$build" && rm -f "${pool_tests[@]}" "${malloc_tests[@]}")
quietly make_here all "${pool_tests[@]}" "${malloc_tests[@]}" tests/malloc/{suite,together}-unlinked
run_tests "${pool_tests[*]} ${malloc_tests[*]} $(echo tests/malloc/{preloaded,linking}.sh)"

echo 'musl, statically linked'
# The drop-in malloc gets the flags that pkg-config gives its users. The tests' weak references would
# not pull in the rest of its functions.
malloc_flags="$(grep -o -e '-Wl,-u[^ ]*' "$build/mtpool-malloc.pc" | xargs)"
malloc_flags+=' -Wl,-u,mallinfo2,-u,mallctl,-u,mallocx,-u,mtpool_owner,-u,mtpool_on_pressure'
(cd "$build" && rm "${pool_tests[@]}" "${malloc_tests[@]}")
quietly make_here "${pool_tests[@]}" LDFLAGS=-all-static LIBS=-lurcu-common
quietly make_here "${malloc_tests[@]}" LDFLAGS="-all-static $malloc_flags" LIBS=-lurcu-common
# The program that is left out loads the library with dlopen(), which musl's static programs lack.
run_tests "${pool_tests[*]/*late_loading*/} ${malloc_tests[*]}"
