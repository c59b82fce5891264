#!/usr/bin/env bash
# Traces as people save them give the same result as clean ones; broken ones are refused by line.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

clean() {
    printf '%s\n' '# a comment' 'a 1 1000' 'a 2 3000000 t=7 s=2' 'f 1' 'a 3 500 s=2' 'f 2 s=2' 'f 3'
}

# Reads a trace, which must replay as the clean one does.
same_as_clean() {
    cat >variant
    clean | mtpool replay - | grep -v '^ns an event' >expected
    run 0 mtpool replay variant
    grep -v '^ns an event' out | diff expected -
    check "$(figure events) == 6 && $(figure 'peak live') == 3001000"
}

# refused_trace TEXT LINE...
refused_trace() {
    printf '%s\n' "${@:2}" >trace
    refused "trace: $1" mtpool replay trace
}

long_trace() {
    awk -v count="$1" 'BEGIN { for (i = 1; i <= count; i++) print "a", i, 1 + i % 999 "\nf", i }'
}

line_endings() {
    clean | sed 's/$/\r/' | same_as_clean
    clean | tr '\n' '\r' | same_as_clean
    printf '%s' "$(clean)" | same_as_clean
}

byte_order_mark() {
    { printf '\xef\xbb\xbf' && clean; } | same_as_clean
    { printf '\xef\xbb\xbf' && clean | tail -n +2; } | same_as_clean
}

spacing_case_and_comments() {
    clean | tr ' ' '\t' | same_as_clean
    clean | sed 's/ /   /g; s/^/ /; s/$/ \t/' | same_as_clean
    clean | sed 's/ /\xc2\xa0/g' | same_as_clean
    clean | sed 's/$/\n\n  /' | same_as_clean
    clean | tr '[:lower:]' '[:upper:]' | same_as_clean
    clean | sed 's/$/ # why/; s/t=7 s=2/s=2 t=7/' | same_as_clean
}

gzipped() {
    clean | gzip | same_as_clean
    { clean | head -n 3 | gzip && clean | tail -n +4 | gzip; } | same_as_clean
    clean | gzip | run 0 mtpool replay -
    check "$(figure events) == 6"
}

any_ids() {
    clean | sed 's/^\(.\) 1/\1 18446744073709551615/; s/^\(.\) 2/\1 0/' | same_as_clean
    clean | sed 's/^a 1/a 0xFf/; s/^f 1/f 255/' | same_as_clean
    clean | sed 's/^\(.\) 3/\1 1/' | same_as_clean
}

blocks_never_freed_and_empty_traces() {
    printf 'a 1 100\na 2 0\n' | run 0 mtpool replay -
    check "$(figure 'peak live') == 100"
    [[ ! -s err ]]
    run 0 mtpool replay /dev/null --find-limit
    check "$(figure events) == 0"
    says err '/dev/null has no events'
    echo '# mtpool trace, version 1' | run 0 mtpool replay - --json
    says err 'standard input has no events'
}

malformed_lines() {
    refused_trace 'line 2: expected "a ID BYTES" or "f ID", found "x"' 'a 1 1' 'x 1'
    refused_trace 'line 1: the size is missing' 'a 1'
    refused_trace 'line 3: the id is missing' '' '#' 'f'
    refused_trace 'line 1: expected the size' 'a 1 -5'
    refused_trace 'line 1: expected the size' 'a 1 1,024'
    refused_trace 'line 1: expected the id' 'a 18446744073709551616 1'
    refused_trace 'line 1: expected t=THREAD, s=STREAM or the end of the line, found "024"' 'a 1 1 024'
    refused_trace 'line 1: expected the stream' 'a 1 1 s='
    refused_trace 'line 1: expected each of t= and s= only once' 'a 1 1 t=1 t=2'
    refused_trace 'line 1: expected version 1' '# mtpool trace, version 2'
    printf 'a 1 1\r\n\r\nx\r\n' | refused 'standard input: line 3' mtpool replay -
    printf 'a 1 1\na 2\0 1\n' | refused 'line 2: a NUL byte' mtpool replay -
    printf '\xff\xfea\0 \0' | refused 'line 1: the file is UTF-16' mtpool replay -
}

wrong_ids() {
    refused_trace 'line 2: unknown id 9' 'a 1 1' 'f 9'
    refused_trace 'line 3: unknown id 1' 'a 1 1' 'f 1' 'f 1'
    refused_trace 'line 3: id 1 is still live, from line 2' '' 'a 1 1' 'a 1 1'
}

long_lines() {
    printf 'a 1 %4092d\r\n' 5 | run 0 mtpool replay -
    printf 'f 1\na 1 %4093d\n' 5 | sed '1s/.*//' |
        refused 'line 2: the line is longer than 4096 bytes' mtpool replay -
    head -c 1000000 /dev/zero | tr '\0' '#' >trace
    refused 'line 1: the line is longer' mtpool replay trace
}

damaged_gzip() {
    long_trace 30000 | gzip >whole
    local size cut
    size=$(wc -c <whole)
    for cut in 5 $((size / 2)) $((size - 1)); do
        head -c "$cut" whole >trace
        refused 'the gzip file is cut off' mtpool replay trace
    done
    says err 'line 60001:'
    { head -c $((size - 8)) whole && printf 'checksum'; } >trace
    refused 'the gzip file is corrupt' mtpool replay trace
}

unreadable_files() {
    refused 'cannot open missing: No such file' mtpool replay missing
    refused 'Is a directory' mtpool replay .
}

memory_follows_live_blocks() {
    [[ -x /usr/bin/time ]] || skip "GNU time is not installed"
    long_trace 10000 | /usr/bin/time -o short -f %M mtpool replay - >out
    long_trace 1000000 | /usr/bin/time -o long -f %M mtpool replay - >out
    check "$(figure events) == 2000000 && $(cat long) < $(cat short) + 2048"
}

run_cases line_endings byte_order_mark spacing_case_and_comments gzipped any_ids \
    blocks_never_freed_and_empty_traces malformed_lines wrong_ids long_lines damaged_gzip \
    unreadable_files memory_follows_live_blocks
