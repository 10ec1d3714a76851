#!/usr/bin/env bash
# Runs a program as a real two-node MPI job on one machine: two network namespaces, each with its
# own host name and half of the cores, joined by a veth pair.
#   scripts/two-nodes.sh [--rate 1gbit] [--slots RANKS_PER_NODE] [mpirun options] PROGRAM [ARG...]
# The namespaces have no names and the host's network is not touched. All processes live in one PID
# namespace, so the kernel removes everything when the script ends, however it ends.
# Exit status: the program's; 2 for a bad option; 77 without the privilege or the tools.
set -euo pipefail
script=$(realpath "$0")
export PATH=$PATH:/usr/sbin:/sbin
subnet=192.0.2.0/30
addresses=(192.0.2.1 192.0.2.2)
isolate=(unshare --net --uts --pid --fork --kill-child --mount-proc)

fail() {
    echo "two-nodes.sh: $2" >&2
    exit "$1"
}

# Prints the first node's cores, a space, and the second's. With one core they share it.
split_cores() {
    local range ranges cores=() half
    IFS=, read -ra ranges < <(awk '/^Cpus_allowed_list/ {print $2}' /proc/self/status)
    for range in "${ranges[@]}"; do
        mapfile -t -O "${#cores[@]}" cores < <(seq "${range%-*}" "${range#*-}")
    done
    ((${#cores[@]} > 1)) || cores+=("${cores[0]}")
    half=$((${#cores[@]} / 2))
    local IFS=,
    echo "${cores[*]:0:half} ${cores[*]:half:half}"
}

# set_up_node INDEX PID: configures the namespaces of that process.
set_up_node() {
    local enter=(nsenter --target "$2" --net --uts)
    "${enter[@]}" hostname "node$1"
    "${enter[@]}" ip link set lo up
    "${enter[@]}" ip address add "${addresses[$1]}/30" dev "wire$1"
    "${enter[@]}" ip link set "wire$1" up
    # Linux's usual congestion control, whatever the host has chosen for itself.
    "${enter[@]}" ip route replace "$subnet" dev "wire$1" congctl cubic 2>/dev/null || true
    if [[ -n $rate ]]; then
        "${enter[@]}" tc qdisc add dev "wire$1" root tbf rate "$rate" burst 128kb limit 16mb ||
            fail 77 "this kernel cannot limit a link's rate"
    fi
}

# This is process 1 of the new namespaces, which are the first node.
run_job() {
    local first_cores
    mount -t tmpfs tmpfs /dev/shm # Open MPI's files there are named by host and process number
    unshare --net --uts sleep infinity &
    export TWO_NODES_PID=$!
    while [[ /proc/$TWO_NODES_PID/ns/net -ef /proc/1/ns/net ]]; do
        sleep 0.01
    done
    ip link add wire0 type veth peer name wire1 netns "$TWO_NODES_PID" ||
        fail 77 "this kernel cannot make a veth pair"
    set_up_node 0 1
    set_up_node 1 "$TWO_NODES_PID"
    read -r first_cores TWO_NODES_CORES < <(split_cores)
    export TWO_NODES_CORES OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    ln -s "$script" /dev/shm/agent # mpirun splits the agent's path at spaces
    TWO_NODES_ROLE=agent taskset --cpu-list "$first_cores" mpirun --bind-to none \
        --host "${addresses[0]}:$slots,${addresses[1]}:$slots" --mca plm_rsh_agent /dev/shm/agent \
        --mca pml ob1 --mca btl self,vader,tcp --mca orte_tmpdir_base /dev/shm "$@"
}

# mpirun calls this in place of ssh, with a host and a shell command.
if [[ ${TWO_NODES_ROLE:-} == agent ]]; then
    shift
    exec nsenter --target "$TWO_NODES_PID" --net --uts taskset --cpu-list "$TWO_NODES_CORES" sh -c "$*"
fi

words=("$@")
rate=
slots=1
while [[ ${1:-} == --rate || ${1:-} == --slots ]]; do
    case $1 in
    --rate)
        [[ ${2:-} =~ ^[1-9][0-9]*[kmg]bit$ ]] || fail 2 "--rate ${2:-}: expected one such as 1gbit or 250mbit"
        rate=$2
        ;;
    --slots)
        [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || fail 2 "--slots ${2:-}: expected a number of ranks per node"
        slots=$2
        ;;
    esac
    shift 2
done
(($# > 0)) || fail 2 "usage: two-nodes.sh [--rate 1gbit] [--slots N] [mpirun options] PROGRAM [ARG...]"

if [[ ${TWO_NODES_ROLE:-} == job ]]; then
    run_job "$@"
    exit
fi

for tool in ip tc unshare nsenter setpriv taskset hostname mount mpirun; do
    command -v "$tool" >/dev/null || fail 77 "$tool is missing (iproute2, util-linux and Open MPI are needed)"
done
"${isolate[@]}" true 2>/dev/null || fail 77 "no privilege to make namespaces; run it as root"

# unshare ignores the polite signals, so it is killed, and takes the namespaces with it.
TWO_NODES_ROLE=job setpriv --pdeathsig KILL "${isolate[@]}" "$script" "${words[@]}" &
trap 'kill -KILL $! 2>/dev/null; exit 130' INT TERM HUP
wait $!
