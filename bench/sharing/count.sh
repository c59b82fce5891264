#!/bin/sh
# Counts the writes to cache lines that more than one group of processors writes, in valgrind's trace
# of every store. Usage: count.sh TURNS
set -eu

# An address is in hexadecimal, so its line is all but the last two digits and a quarter of those.
count() {
    valgrind -q --fair-sched=yes --tool=lackey --basic-counts=no --trace-mem=yes "$@" 2>&1 |
        grep '^ [SM]\|^marks' | awk -F '[ ,]+' '
        function digit(text, at) { return index("0123456789abcdef", substr(text, at, 1)) - 1 }
        BEGIN { group = nobody = 64 }
        $1 == "marks" { marks = substr($2, 1, length($2) - 2); calls = $4; next }
        {
            page = substr($3, 1, (n = length($3)) - 2)
            if (page == marks && (low = 16 * digit($3, n - 1) + digit($3, n)) <= nobody)
                group = low
            else if (group != nobody) {
                line = page "/" int(digit($3, n - 1) / 4)
                if (writes[line]++ && writer[line] != group)
                    is_shared[line] = 1
                writer[line] = group
                all++
            }
        }
        END {
            for (line in is_shared)
                shared += writes[line]
            if (!calls || all < calls)
                exit 1
            printf " %9.4f", shared / calls
        }'
}

printf 'Writes a call to lines that several groups write, on 2 nodes of 96 processors\n'
printf '%-32s %9s %9s\n' '' '64 B' '1 KiB'
for row in 'private:threads that share nothing' 'near:producer to consumer' 'far:the same, across nodes'; do
    printf '%-32s' "${row#*:}"
    count "$1" "${row%:*}" 64
    count "$1" "${row%:*}" 1024
    echo
done
