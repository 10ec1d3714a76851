#!/usr/bin/env bash
# Plants faults in real jobs and checks how they end. A few cases run side by side, since most wait.
# usage: faults.sh AMPTRAIN MPIEXEC SHIM DEVICE CASE[,CASE...] [key=value ...]
# shellcheck disable=SC2317  # the cases are called by name
set -u
amptrain=$1 mpiexec=$2 shim=$3 device=$4
IFS=, read -ra cases <<<"$5"
overrides=("${@:6}")
config=$(realpath "$(dirname "$0")/tiny.yml")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
timeout_s=2
most_at_once=6
host=$(uname -n)

fail() {
    echo "FAILED $name: $*"
    cat log run/positions.txt
    exit 1
}

# start RANKS [key=value ...]: a job in the folder `run`; rank N leaves its process id in pid.N.
start() {
    local ranks=$1 preload=(-x "LD_PRELOAD=$shim" -x "ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0")
    shift
    rm -f pid.*
    # shellcheck disable=SC2016
    timeout -k 5 90 "$mpiexec" --oversubscribe --bind-to none -np "$ranks" \
        "${preload[@]}" bash -c 'echo $$ >pid.$OMPI_COMM_WORLD_RANK; exec "$@"' rank \
        "$amptrain" "${COMMAND:-train}" "$config" output.dir=run "exec.device=$device" \
        "comm.timeout_s=$timeout_s" "${overrides[@]}" "$@" >out 2>log &
    job=$!
}

# The same, with the watchdog held still until the job is recording; see shim.c.
start_healthy() {
    touch healthy
    start "$@"
    await is_recording
    rm healthy
}

await() {
    until "$@"; do
        kill -0 "$job" 2>/dev/null || fail "the job ended before: $*"
        sleep 0.05
    done
}

is_recording() { [[ -f run/positions.txt ]]; }
has_steps() { [[ -f run/steps.csv && -f run/positions.txt && $(wc -l <run/steps.csv) -gt 40 ]]; }

# Ended processes may linger until they are reaped.
is_gone() { ! grep -qs '^State:.[^ZX]' "/proc/$1/status"; }

# ends_with STATUS|nonzero
ends_with() {
    wait "$job"
    local status=$? file
    [[ $status == "$1" || ($1 == nonzero && $status != 0 && $status != 124) ]] ||
        fail "status $status, not $1"
    for file in pid.*; do
        for _ in {1..100}; do
            is_gone "$(<"$file")" || sleep 0.05
        done
        is_gone "$(<"$file")" || fail "$file outlived the job"
    done
}

says() {
    [[ $(grep -c '^amptrain: ' log) == 1 ]] || fail "not exactly one message"
    grep -Eq "^amptrain: .*$1" log || fail "no message like: $1"
    grep '^amptrain: ' log
}

reports() {
    "$amptrain" report run >printed 2>>log || fail "the report failed"
    grep -Eq "$1" printed || fail "the report lacks: $1 $(cat printed)"
}

has_status() { grep -Eq "\"status\":\s*\"$1\"" run/summary.json || fail "the summary is not $1"; }

# alone STATUS [key=value ...]: a job of one rank, with no launcher.
alone() {
    timeout 90 "$amptrain" "$config" output.dir=run "exec.device=$device" "${@:2}" >out 2>log
    local status=$?
    [[ $status == "$1" ]] || fail "status $status, not $1"
}

# shellcheck source=tests/faults/hangs.sh
source "$(dirname "$0")/hangs.sh"
# shellcheck source=tests/faults/endings.sh
source "$(dirname "$0")/endings.sh"
# shellcheck source=tests/faults/peers.sh
source "$(dirname "$0")/peers.sh"

if [[ $device == cuda ]] && ! nvidia-smi -L >/dev/null 2>&1; then
    echo "skipped: no GPU"
    exit 77
fi
result=0 runners=()
for name in "${cases[@]}"; do
    while (($(jobs -rp | wc -l) >= most_at_once)); do
        sleep 0.1
    done
    export OMPI_MCA_orte_top_session_dir=$scratch/mpi-$name # launchers race for a shared one
    (mkdir "$scratch/$name" && cd "$scratch/$name" && "$name" && echo "ok $name") &
    runners+=($!)
done
for runner in "${runners[@]}"; do
    wait "$runner" || result=1
done
exit $result
