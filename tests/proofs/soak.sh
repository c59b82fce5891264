#!/bin/sh
# soak.sh MTPOOL SECONDS: stresses a host pool with shifting sizes and thread churn. It fails on any
# error, or if reserved bytes or metadata peak higher in the last quarter than in the third.
set -eu

MOST_GROWTH=1.05

report=$("$1" stress --soak --seconds "$2") || status=$?
echo "$report"
[ "${status-0}" -eq 0 ] || exit "$status"

echo "$report" | awk -v most="$MOST_GROWTH" '
    /^(reserved|metadata) growth/ && $NF ~ /^[0-9.]+$/ {
        seen++
        if ($NF > most) {
            print "soak: " $1 " is not flat: it grew by a factor above " most
            failed = 1
        }
    }
    END {
        if (seen != 2)
            print "soak: the report lacks a growth figure"
        exit failed || seen != 2
    }'
