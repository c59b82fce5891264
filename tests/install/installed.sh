#!/usr/bin/env bash
# Builds and runs programs against the installed files alone.
# shellcheck source=../tool/harness.sh
. "${top_srcdir:?}/tests/tool/harness.sh"
: "${bindir:?}" "${libdir:?}" "${mandir:?}" "${version:?}"

hello=$top_srcdir/examples/hello.c
whose_malloc=$top_srcdir/tests/install/whose_malloc.c
export PKG_CONFIG_PATH=$libdir/pkgconfig

need_library() {
    [[ -e $libdir/$1 ]] || skip "$1 is not installed"
}

says_hello() {
    run 0 "$@"
    says out '1048576 bytes at 0x'
}

uses_our_malloc() {
    run 0 "$@"
    says out "a pool's"
}

# compile PKG-CONFIG-OPTION COMMAND...
compile() {
    local flags
    read -ra flags < <(pkg-config --cflags --libs "$1" mtpool)
    "${@:2}" "${flags[@]}"
}

# cmake_for VERSION
cmake_for() {
    cmake -S "$top_srcdir/tests/install/cmake" -B "for-$1" -DWANTED_VERSION="$1" -DHELLO="$hello" \
        -DCMAKE_PREFIX_PATH="$libdir/cmake"
}

pkg_config_links_the_shared_library() {
    need_library libmtpool.so
    compile --shared cc -o hello "$hello"
    LD_LIBRARY_PATH=$libdir says_hello ./hello
    run 0 pkg-config --exact-version="$version" mtpool
}

pkg_config_links_a_static_program() {
    need_library libmtpool.a
    compile --static cc -static -o hello "$hello"
    says_hello ./hello
}

cmake_finds_the_package() {
    need cmake
    cmake_for "$version"
    cmake --build "for-$version"
    says_hello "for-$version/shared"
    [[ ! -e $libdir/libmtpool.a ]] || says_hello "for-$version/static"
    [[ ! -e $libdir/libmtpool.so ]] || uses_our_malloc "for-$version/whose_malloc"
    run 1 cmake_for 99
    says err 'considered but not accepted'
}

# sample LANGUAGE: prints the code block in that language from docs/installing.md.
sample() {
    awk -v start='```'"$1" '/^```/ { inside = $0 == start; next } inside' \
        "$top_srcdir/docs/installing.md"
}

the_manuals_cmake_project_builds() {
    need cmake
    need_library libmtpool.so
    sample cmake >CMakeLists.txt
    cp "$hello" hello.c
    cmake -B build -DCMAKE_PREFIX_PATH="$libdir/cmake"
    cmake --build build
    says_hello build/hello
    MTPOOL_MALLOC=colour=blue run 0 build/hello
    says err libmtpool-malloc
}

the_manuals_rust_program_builds() {
    need cargo
    need rustc
    need_library libmtpool.so
    cargo init --offline --vcs none --name hello
    sample rust >src/main.rs
    RUSTFLAGS="-D warnings -L $libdir" cargo build --offline --target-dir target
    LD_LIBRARY_PATH=$libdir says_hello target/debug/hello
}

each_header_stands_alone() {
    need c++
    local header strict=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -fsyntax-only)
    for header in mtpool.h backend.h profile.h resource.h; do
        echo "#include <mtpool/$header>" | compile --shared cc -std=c99 "${strict[@]}" -x c -
    done
    for header in mtpool.h backend.h profile.h resource.h allocator.hpp stream_table.hpp; do
        echo "#include <mtpool/$header>" | compile --shared c++ -std=c++17 "${strict[@]}" -x c++ -
    done
}

the_manual_has_every_exported_name() {
    need_library libmtpool.so
    local name count=0
    for name in $(nm -D --defined-only --without-symbol-versions "$libdir/libmtpool.so" |
        awk '$2 != "A" && $3 !~ /^mtpool_private_/ { print $3 }'); do
        says "$mandir/man3/libmtpool.3" "$name("
        count=$((count + 1))
    done
    check "$count > 0"
    says "$mandir/man1/mtpool.1" stress
}

the_command_runs() {
    run 0 "$bindir/mtpool" stress --threads 4 --seconds 1
}

the_drop_in_malloc_preloads() {
    need_library libmtpool.so
    cc -o program "$whose_malloc" -ldl
    run 0 ./program
    says out "the C library's"
    uses_our_malloc env LD_PRELOAD="$libdir/libmtpool-malloc.so" ./program
    uses_our_malloc "$bindir/mtpool" run -- ./program
}

the_drop_in_malloc_links() {
    need_library libmtpool.so
    cc -DCALLS_MALLOC -o by-name "$whose_malloc" -L"$libdir" -lmtpool-malloc -ldl
    LD_LIBRARY_PATH=$libdir uses_our_malloc ./by-name

    local flags
    read -ra flags < <(pkg-config --libs mtpool-malloc)
    cc -Wl,--as-needed -o by-pkg-config "$whose_malloc" "${flags[@]}" -ldl
    LD_LIBRARY_PATH=$libdir uses_our_malloc ./by-pkg-config
}

a_static_program_gets_the_background_thread() {
    need_library libmtpool-malloc.a
    local flags
    read -ra flags < <(pkg-config --static --libs mtpool-malloc)
    cc -static -o count "$(dirname "$whose_malloc")/count_threads.c" "${flags[@]}"
    run 0 ./count
    says out 'threads: 3'
}

run_cases pkg_config_links_the_shared_library pkg_config_links_a_static_program \
    cmake_finds_the_package each_header_stands_alone the_manual_has_every_exported_name \
    the_command_runs the_drop_in_malloc_preloads the_drop_in_malloc_links \
    a_static_program_gets_the_background_thread the_manuals_cmake_project_builds \
    the_manuals_rust_program_builds
