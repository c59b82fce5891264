#!/bin/sh
# Fails if object files call each other in a circle, which the order of includes cannot show.
# Usage: cycles.sh OBJECT...
set -eu

# Each line of the result names a file, and one that defines a symbol which it uses.
dependencies() {
    nm --portability --print-file-name --extern-only "$@" | awk '
        $3 == "U" { users[$2] = users[$2] " " $1 }
        $3 != "U" && $3 != "w" { definer[$2] = $1 }
        END {
            for (symbol in users)
                for (i = symbol in definer ? split(users[symbol], files) : 0; i > 0; i--)
                    print files[i], definer[symbol]
        }'
}

dependencies "$@" | sort -u | tsort >/dev/null
