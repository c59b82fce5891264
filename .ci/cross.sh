#!/usr/bin/env bash
# Builds the part, pool, stream and stall suites for aarch64 and runs them under qemu-user, with
# 4 KiB pages and then with 64 KiB ones. Everything goes in build-aarch64/; the system's own packages stay as
# they are. It needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
#
# Emulation keeps the memory ordering of the machine underneath, so a missing barrier will not show.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=common.sh
. .ci/common.sh

HOST=aarch64-linux-gnu
LIBRARIES=(libck-dev libck0 liburcu-dev liburcu8 zlib1g-dev zlib1g)
PAGE_SIZES=(4096 65536)
# qemu keeps a record for every page of a mapping, which makes ranges of 64 GiB slow. Under a limit
# on data the pool reserves smaller ones.
DATA_LIMIT=$((8 << 30))
LEFT_OUT=(
    %/fork.test                                    # qemu 7.2 aborts if the child starts a thread
    %/fork_order.test                              # the same
    %/interruptions.test                           # the same, and it ignores MADV_WIPEONFORK
    %/destroy.test %/query.test %/thread_life.test # thousands of mappings or threads take minutes
    %/own_rcu.test %/trim.test                     # their bounds on metadata need addresses reused
)
SKIPPED_CASES=(
    a_request_beyond_the_machine_disturbs_nothing # qemu runs out of memory for its records
    equal_buffers_fill_a_device_or_a_limit        # the same
    equal_buffers_fill_what_weights_leave         # the same
    caches_serve_one_pool_after_another           # those records count as resident
    a_freed_locked_page_goes_back_with_the_rest   # qemu accepts MADV_DONTNEED_LOCKED and ignores it
)
export TAP_SKIP=${SKIPPED_CASES[*]}
JOBS=${JOBS:-$(nproc)}

build=$PWD/build-aarch64
sysroot=$build/sysroot
held_output=$build/output

arm64_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Acquire::Languages=none \
        -o Dir::State="$build/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$build/apt" "$@"
}

unpack_libraries() (
    mkdir -p "$build/apt/lists/partial"
    cd "$build/apt"
    quietly arm64_apt update
    quietly arm64_apt download "${LIBRARIES[@]}"
    for package in ./*.deb; do
        dpkg-deb --extract "$package" root
    done
    # Some links name their library by an absolute path, which would lead out of the sysroot.
    find root -type l -lname '/*' | while read -r link; do
        ln -sfr "root$(readlink "$link")" "$link"
    done
    mv root "$sysroot"
    rm -r "$build/apt"
)

configure() (
    [[ -x configure ]] || quietly autoreconf --install
    cd "$build"
    quietly ../configure --host=$HOST --disable-static --enable-werror CFLAGS=-O2 \
        CPPFLAGS="-isystem $sysroot/usr/include -isystem $sysroot/usr/include/$HOST" \
        LDFLAGS="-Wl,-rpath-link,$sysroot/usr/lib/$HOST" \
        PKG_CONFIG="env PKG_CONFIG_SYSROOT_DIR=$sysroot \
            PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$HOST/pkgconfig pkg-config"
)

# -no-install makes each test a program, where libtool would make a script that qemu cannot run.
make_tests() {
    make -C "$build" -j"$JOBS" --no-print-directory AM_LDFLAGS=-no-install "$@"
}

# A qemu that ignored -p would pass the second round without having tried it.
check_page_size() {
    local wanted=$1 found
    shift
    $HOST-gcc -x c -o "$build/page-size" - <<'END'
#include <stdio.h>
#include <unistd.h>
int main(void) { return printf("%d", getpagesize()) < 0; }
END
    found=$("$@" "$build/page-size")
    [[ $found == "$wanted" ]] || fail "this qemu gives pages of $found bytes, not $wanted"
}

for tool in $HOST-gcc qemu-aarch64 prlimit apt-get; do
    command -v "$tool" >/dev/null || fail "$tool is not installed"
done
mkdir -p "$build"
[[ -d $sysroot ]] || unpack_libraries
[[ -e $build/Makefile ]] || configure

# shellcheck disable=SC2016 # make expands these
listing='list-tests: ; @echo $(filter-out $(LEFT_OUT),$(part_tests) $(pool_tests) $(stream_tests) \
    $(pool_stall_tests))'
quietly make_tests Makefile
read -ra tests < <(make_tests -s --eval="$listing" LEFT_OUT="${LEFT_OUT[*]}" list-tests)
((${#tests[@]})) || fail 'the Makefile lists no tests'
quietly make_tests "${tests[@]}"

for page_size in "${PAGE_SIZES[@]}"; do
    echo "aarch64, with pages of $page_size bytes"
    qemu=(prlimit --data="$DATA_LIMIT" qemu-aarch64 -p "$page_size" -L "/usr/$HOST"
        -E "LD_LIBRARY_PATH=$sysroot/usr/lib/$HOST:$sysroot/lib/$HOST")
    check_page_size "$page_size" "${qemu[@]}"
    quietly make_tests check-TESTS check_PROGRAMS= check_LTLIBRARIES= TESTS="${tests[*]}" \
        TEST_LOG_COMPILER="${qemu[*]}" VERBOSE=1
    awk -f tests/support/totals.awk "$build/test-suite.log"
done
