#!/usr/bin/env bash
# Checks each model beside this script with Spin, and speaks TAP. A model must pass a complete
# search as it stands, and must break an assertion under each MISTAKE_* that it names.
set -euo pipefail
shopt -s inherit_errexit

models=$(cd "$(dirname "$0")" && pwd)
if ! command -v spin >/dev/null; then
    echo 'check.sh: Spin is not installed (Debian: apt-get install spin)' >&2
    exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cases=0
failures=0

# search MODEL OPTIMIZATION [DEFINITION]: leaves Spin's findings in ./findings.
search() {
    rm -f pan pan.* findings
    {
        spin "${@:3}" -a "$1" && cc "$2" -w -DSAFETY -DNOFAIR -o pan pan.c && ./pan -n -m200000 -w22
    } >findings 2>&1
}

is_proved() {
    search "$1" -O1 && grep -q 'errors: 0$' findings &&
        ! grep -qi 'not completed\|too small\|out of memory' findings
}

is_refuted() {
    search "$1" -O0 "-D$2" && grep -q '^pan:1: assertion violated' findings
}

# report NAME COMMAND...
report() {
    cases=$((cases + 1))
    if "${@:2}"; then
        echo "ok $cases - $1"
        sed -n 's/^pan:1: /# /p; s/^ *\([0-9]* states\), stored/# \1/p' findings | cut -c -100
    else
        echo "not ok $cases - $1"
        sed 's/^/# /' findings
        failures=$((failures + 1))
    fi
}

for model in "$models"/*.pml; do
    name=$(basename "$model" .pml)
    report "$name holds" is_proved "$model"
    mapfile -t mistakes < <(grep -o 'MISTAKE_[a-z_]*' "$model" | sort -u)
    for mistake in "${mistakes[@]}"; do
        report "$name fails with ${mistake#MISTAKE_}" is_refuted "$model" "$mistake"
    done
done
echo "1..$cases"
((failures == 0))
