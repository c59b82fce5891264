#!/bin/sh
# A program's own mistakes with host blocks, as Valgrind and AddressSanitizer see them.
programs=${top_builddir:?}/tests/memcheck
number=0

# expect STATUS NAME COMMAND...
expect() {
    wanted=$1 name=$2
    shift 2
    number=$((number + 1))
    "$@" >/dev/null 2>&1
    [ $? = "$wanted" ] || printf 'not '
    echo "ok $number - $name"
}

for size in 100 1024 4194304; do
    for mistake in none overrun use-after-free; do
        status=9
        [ $mistake != none ] || status=0
        expect $status "valgrind/$mistake/$size" \
            valgrind -q --error-exitcode=9 "$programs/mistakes" $mistake $size
        expect $status "asan/$mistake/$size" \
            env ASAN_OPTIONS=exitcode=9 "$programs/mistakes-asan" $mistake $size
    done
done
echo "1..$number"
