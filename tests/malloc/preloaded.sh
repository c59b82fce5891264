#!/bin/sh
# The cases of the linked programs, from programs that were built without the library.
set -u
: "${top_builddir:?}"

for program in suite operators replaced together; do
    program=$top_builddir/tests/malloc/$program-unlinked
    [ -x "$program" ] || continue # there may be no C++ compiler
    LD_PRELOAD=$top_builddir/.libs/libmtpool-malloc.so "$program" "$@" ||
        echo "not ok 0 - $program failed"
done | awk '
    /^1\.\./ { next }
    /^(not )?ok / { sub(/[0-9]+/, ++count) }
    { print }
    END { print "1.." count }'
