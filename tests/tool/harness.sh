# shellcheck shell=bash
# Sourced by the command's tests. Each case is a function that runs in a subshell, in an empty
# folder of its own, and stops at the first command that fails.

: "${top_builddir:?}" "${top_srcdir:?}"
PATH=$top_builddir:$top_builddir/tests/tool:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

run_cases() {
    local name number=0
    for name; do
        mkdir "$scratch/$name"
        (
            set -eo pipefail
            cd "$scratch/$name"
            "$name"
        ) >"$scratch/log" 2>&1
        case $? in
        0) echo "ok $((++number)) - $name" ;;
        77) echo "ok $((++number)) - $name # SKIP $(tail -n 1 "$scratch/log")" ;;
        *) sed 's/^/# /' "$scratch/log" && echo "not ok $((++number)) - $name" ;;
        esac
    done
    echo "1..$number"
}

fail() {
    echo "$*"
    tail -n 40 out err 2>/dev/null
    exit 1
}

skip() {
    echo "$*" >&2
    exit 77
}

need() {
    command -v "$1" >/dev/null || skip "$1 is not installed"
}

# run STATUS COMMAND...: leaves the command's output in the files "out" and "err".
run() {
    local status=0
    "${@:2}" >out 2>err || status=$?
    ((status == $1)) || fail "${*:2}: status $status, not $1"
}

# says FILE TEXT
says() {
    grep -qF -- "$2" "$1" || fail "no \"$2\" in $1"
}

# refused TEXT COMMAND...
refused() {
    run 2 "${@:2}"
    says err "$1"
    [[ ! -s out ]] || fail "a refused command printed results"
}

# figure LABEL: the first word of that result in "out".
figure() {
    sed -n "s|^$1   *\([^ ]*\).*|\1|p" out
}

# check ARITHMETIC
check() {
    (($1)) || fail "not true: $1"
}

# json_holds FILTER: about "out".
json_holds() {
    jq -e "$1" out >/dev/null || fail "not true: $1"
}
