#!/usr/bin/env bash
# Usage: run.sh FUZZER SEEDS FLAG...
# Each line of SEEDS, with printf's escapes, is a first input, plain and gzipped. An input that
# fails is left beside the fuzzer, which takes its name as an argument to run it again.
set -euo pipefail
fuzzer=$1
corpus=$(mktemp -d)
trap 'rm -rf "$corpus"' EXIT

count=0
while IFS= read -r seed; do
    count=$((count + 1))
    printf '%b' "$seed" >"$corpus/$count"
    gzip --keep --no-name "$corpus/$count"
done <"$2"

if ! "$fuzzer" -artifact_prefix="$fuzzer-" -timeout=20 "${@:3}" "$corpus" 2>"$fuzzer.log"; then
    tail -n 60 "$fuzzer.log"
    exit 1
fi
echo "$(basename "$fuzzer"): $(tail -n 1 "$fuzzer.log")"
