#!/usr/bin/env bash
# `mtpool top`: growth, resident memory, and the names of call sites.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

leaker=$top_srcdir/tests/tool/leaker.c

# build ARGUMENT...: makes "program".
build() {
    need cc
    cc -O0 -o program "$@"
}

# Starts "program", and sets pid. It ends with the case. Every block of 256 KiB is sampled.
start() {
    mkfifo input output
    mtpool run --options control=on,profile=on,sample=4K ./program <input >output &
    pid=$!
    exec 3>input 4<output
    read -r _ <&4
}

# shows TEXT
shows() {
    run 0 mtpool top "$pid"
    says out "$1"
}

first_site() {
    grep -A 1 'call site' out | tail -n 1
}

it_shows_resident_memory() {
    build "$leaker"
    start
    run 0 mtpool top "$pid"
    local shown actual
    shown=$(sed -n '1s/.*; resident \([0-9]*\)\.[0-9] MiB$/\1/p' out)
    actual=$(awk '$1 == "VmRSS:" { print int($2 / 1024) }' "/proc/$pid/status")
    check "${shown:-0} > 0 && $shown - $actual <= 1 && $actual - $shown <= 1"
}

a_small_leak_comes_first_by_growth() {
    build "$leaker"
    start
    refused '--sort takes bytes or growth' mtpool top "$pid" --sort size
    run 0 mtpool top "$pid"
    [[ $(first_site) == *' load_table < main'* ]] || fail 'the table is not first'

    # The first frame shows that top has its starting point. A background command empties its file
    # only once it runs, and until then the frame above would be taken for that one.
    : >out
    mtpool top "$pid" --sort growth --frames 1000 --interval 0.02 >out 3>&- &
    trap 'kill $!' EXIT
    until grep -q 'call site' out; do kill -0 $!; done
    echo >&3
    until grep -A 1 'call site' out | grep -E '^ *\+1.0 MiB +2.0 MiB +8  leak_slowly < main'; do
        kill -0 $!
    done
    grep -qE '^ *0 B +64.0 MiB +64  load_table' out || fail 'the table has grown'
}

a_key_changes_the_order() {
    need script
    build "$leaker"
    start
    printf gq | run 0 script -qec "mtpool top $pid --interval 60" /dev/null
    grep -q '^.\{4\} *bytes  *blocks  call site' out
    grep -q 'growth  *bytes  *blocks  call site' out
}

a_program_at_a_fixed_address_has_names() {
    build -no-pie "$leaker"
    start
    shows 'leak_slowly < main'
}

a_stripped_program_has_only_its_exported_names() {
    build -rdynamic -s "$leaker"
    start
    shows '64  load_table < main'
    grep -qE ' 4  program\+0x[0-9a-f]+ < main' out || fail 'a static function has a wrong name'
}

a_debug_link_is_followed() {
    build -g "$leaker"
    mkdir .debug
    objcopy --only-keep-debug program .debug/symbols
    objcopy --strip-all --add-gnu-debuglink=.debug/symbols program
    start
    shows 'leak_slowly < main'
}

# upgrade FILE ARGUMENT...: the new one has other names at the same addresses.
upgrade() {
    cc -O0 -Dleak_slowly=from_the_upgrade -o new "${@:2}" "$leaker"
    mv new "$1"
}

a_replaced_program_keeps_its_names() {
    build "$leaker"
    start
    upgrade program
    shows 'leak_slowly < main'
}

a_replaced_library_never_has_the_new_names() {
    need cc
    cc -O0 -shared -fPIC -o libleaker.so "$leaker"
    build "$PWD/libleaker.so"
    start
    upgrade libleaker.so -shared -fPIC
    local mappings=("/proc/$pid/map_files"/*)
    if cat "${mappings[0]}" >/dev/null; then
        shows 'leak_slowly < main'
    else
        shows 'libleaker.so (deleted)+0x'
    fi
}

cxx_names_are_demangled() {
    need c++
    c++ -O0 -o program -x c++ "$leaker"
    start
    shows 'leak_slowly(unsigned long) < main'
}

# rust_names_are_demangled FLAG...
rust_names_are_demangled() {
    need rustc
    cat >leaker.rs <<'END'
extern "C" { fn malloc(size: usize) -> *mut u8; }
struct Table<T>(T);
impl<T> Table<T> {
    fn load(&self) { unsafe { malloc(1 << 20); } }
}
fn main() {
    Table(0u8).load();
    println!("waiting");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
END
    rustc -o program "$@" leaker.rs
    start
    shows '>::load < leaker::main < '
    says out 'leaker::Table<'
}

rusts_v0_names_are_demangled() {
    rust_names_are_demangled -C symbol-mangling-version=v0
}

without_binutils_it_says_so() {
    build "$leaker"
    start
    run 0 env PATH=/nowhere "$top_builddir/mtpool" top "$pid"
    says out 'install binutils'
    says out '64  program+0x'
}

run_cases it_shows_resident_memory a_small_leak_comes_first_by_growth a_key_changes_the_order \
    a_program_at_a_fixed_address_has_names a_stripped_program_has_only_its_exported_names \
    a_debug_link_is_followed a_replaced_program_keeps_its_names \
    a_replaced_library_never_has_the_new_names cxx_names_are_demangled rust_names_are_demangled \
    rusts_v0_names_are_demangled without_binutils_it_says_so
