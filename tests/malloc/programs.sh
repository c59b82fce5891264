#!/bin/sh
# Real programs, unchanged, with the library preloaded: as it comes, checking frees, and guarding.
set -u
: "${top_srcdir:?}"
# shellcheck source=cases.sh
. "$top_srcdir/tests/malloc/cases.sh"

preloaded() {
    timeout -s KILL 100 env LD_PRELOAD="$library" MTPOOL_MALLOC="$options" "$@"
}

the_loader_takes_the_library() {
    preloaded cat /proc/self/maps | grep -q libmtpool-malloc
}

python_runs_threads_and_forks() {
    python=$(python3 -c 'import sys; print(sys.executable)')
    preloaded PYTHONMALLOC=malloc "$python" "$top_srcdir/tests/malloc/threads_and_fork.py"
}

git_commits_packs_and_clones() {
    export HOME="$PWD" GIT_CONFIG_NOSYSTEM=1
    unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE XDG_CONFIG_HOME
    preloaded git init -q origin
    for version in 1 2 3 4 5; do
        for file in $(seq 40); do
            seq "$file" "$version" 9000 >"origin/$file"
        done
        preloaded git -C origin add .
        preloaded git -C origin -c user.name=test -c user.email=test@invalid commit -qm "$version"
    done
    preloaded git -C origin repack -adfq --threads=4
    preloaded git clone -q --no-local origin copy
    git -C copy fsck --strict
    diff -r -x .git origin copy
}

gcc_makes_the_same_code() {
    set -- gcc -O2 -D_GNU_SOURCE -I"$top_srcdir/include" -I"$top_srcdir/src" \
        -I"$top_srcdir/tests" \
        -S "$top_srcdir/tests/malloc/footprint.c" -o
    "$@" expected.s
    preloaded "$@" actual.s
    cmp expected.s actual.s
}

ask_redis() {
    redis-cli -s redis.sock "$@" | tr -d '\r'
}

await_redis() {
    for _ in $(seq 300); do
        if ask_redis info persistence 2>/dev/null | grep -qx "$1"; then return; fi
        sleep 0.1
    done
    return 1
}

start_redis() {
    timeout 100 env LD_PRELOAD="$1" MTPOOL_MALLOC="$options" redis-server --port 0 \
        --unixsocket redis.sock --dir . --save '' --io-threads 2 --enable-debug-command yes &
    server=$!
    trap 'kill "$server"' EXIT
    await_redis loading:0
}

stop_redis() {
    ask_redis shutdown nosave
    trap - EXIT
    wait "$server"
}

redis_saves_under_load() {
    start_redis "$library"
    grep -q libmtpool-malloc "/proc/$(ask_redis info server | sed -n 's/^process_id://p')/maps"
    set -- redis-benchmark -s redis.sock -q -n 20000 -r 20000 -P 16 -d 300
    preloaded "$@" -t set,hset
    preloaded "$@" -t set,get,lpush,lpop,sadd,zadd &
    load=$!
    ask_redis bgsave | grep -q started
    wait "$load"
    await_redis rdb_bgsave_in_progress:0
    await_redis rdb_last_bgsave_status:ok
    redis-check-rdb dump.rdb

    # What a forked child saves must be what the server held, as read back without the library.
    [ "$(ask_redis dbsize)" -gt 10000 ]
    digest=$(ask_redis debug digest)
    ask_redis bgsave | grep -q started
    await_redis rdb_bgsave_in_progress:0
    stop_redis
    start_redis ''
    [ "$(ask_redis debug digest)" = "$digest" ]
    stop_redis
}

for options in check=off check=on guard=100; do
    variant=", $options"
    check the_loader_takes_the_library cat
    check python_runs_threads_and_forks python3
    check git_commits_packs_and_clones git
    check gcc_makes_the_same_code gcc
    check redis_saves_under_load redis-server redis-benchmark redis-cli
done
echo "1..$number"
