#!/usr/bin/env bash
# The report files of several processes, as node_exporter's textfile collector serves them.
# shellcheck source=harness.sh
. "$(dirname "$0")/harness.sh"

# report_to FILE: runs a process whose pool has the same name as every other's.
report_to() {
    LD_PRELOAD=$top_builddir/.libs/libmtpool-malloc.so MTPOOL_MALLOC=report=$1 sleep 0
}

# Serves this folder on a port of the kernel's choice, and leaves the metrics in "out".
scrape() {
    : >err # the loop below may read it before the exporter has opened it
    prometheus-node-exporter --web.listen-address=127.0.0.1:0 --collector.disable-defaults \
        --collector.textfile --collector.textfile.directory="$PWD" 2>err &
    exporter=$!
    trap 'kill $exporter' EXIT
    local port=
    until [[ $port ]]; do
        kill -0 "$exporter"
        sleep 0.02
        port=$(sed -n 's/.*Listening on.* address=127.0.0.1:\([1-9][0-9]*\)$/\1/p' err)
    done
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
    cat <&3 >out
}

every_process_has_its_own_series() {
    need prometheus-node-exporter
    report_to web.prom
    report_to 'odd "\ name.prom'
    report_to worker-%p.prom
    report_to worker-%p.prom
    scrape
    says out 'node_textfile_scrape_error 0'
    says out "mtpool_limit_bytes{file=\"$PWD/web.prom\",place=\"host\",pool=\"malloc\"} +Inf"
    check "$(grep -c '^mtpool_reserved_bytes{' out) == 4"
    if grep -i 'level=error' err; then fail 'node_exporter complains'; fi
}

run_cases every_process_has_its_own_series
