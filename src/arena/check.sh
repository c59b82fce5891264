#!/bin/sh
# check.sh NM OBJDUMP OBJECT...: writes a C file that says whether the arena's code is closed. It is
# if it lies in its own section alone, and refers to nothing that these objects do not define. A
# sanitizer or a profiler makes it open, and holds are then irrevocable.
set -eu
nm=$1 objdump=$2
shift 2

outside=$(
    # shellcheck disable=SC2086 # each may be a command with flags
    {
        $nm -P "$@" | awk '
            $2 == "U" { used[$1] } NF > 2 { defined[$1] }
            END { for (name in used) if (!(name in defined)) print name }'
        $objdump -h "$@" | awk '
            $1 ~ /^[0-9]+$/ { name = $2; size = $3; seen += name == "mtp_revocable" }
            /CODE/ && name != "mtp_revocable" && size !~ /^0+$/ { print name }
            END { if (!seen) print "no-section" }'
    } | sort -u | head -n 4 | tr '\n' ' '
)
closed=true
if [ -n "$outside" ]; then
    closed=false
    echo "note: holds will be irrevocable, as the arena's code has $outside" >&2
fi
printf '#include "arena/enter.h"\n\nconst bool mtp_section_is_closed = %s;\n' $closed
