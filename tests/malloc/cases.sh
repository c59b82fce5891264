# shellcheck shell=sh
# Sourced by the scripts here: runs shell functions as TAP cases, in a scratch folder.

# shellcheck disable=SC2034 # for those scripts
library=${top_builddir:?}/.libs/libmtpool-malloc.so
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 1

number=0
variant=

# check CASE PROGRAM...: skips the case if one is missing, and stops it at its first failure.
check() {
    name=$1
    shift
    number=$((number + 1))
    for program; do
        if [ -f "$program" ] || command -v "$program" >/dev/null; then continue; fi
        echo "ok $number - $name$variant # SKIP $program is not installed"
        return
    done
    mkdir $number
    (
        set -e
        cd $number
        "$name"
    ) >log 2>&1
    status=$?
    [ $status -eq 0 ] || { sed 's/^/# /' log && printf 'not '; }
    echo "ok $number - $name$variant"
}
