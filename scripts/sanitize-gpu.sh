#!/usr/bin/env bash
# Runs our CUDA kernels, side by side, and a two-rank NCCL job under compute-sanitizer. Needs a GPU.
#   scripts/sanitize-gpu.sh [BUILD_FOLDER [PATTERN]]      after scripts/test.sh has built it
# PATTERN, a regular expression such as 'racecheck-(line|halo)$', picks checks by name.
set -euo pipefail
repository=$(dirname "$(dirname "$(realpath "$0")")")
build=${1:-$repository/build}
pattern=${2:-.}
logs=$(mktemp -d)
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# The libraries probe the driver with calls that are meant to fail.
memcheck=(compute-sanitizer --tool memcheck --error-exitcode 1 --report-api-errors no)
# Only our own kernels are searched for races.
# The libraries' Hopper kernels fault under racecheck, so the tuner is kept from them.
racecheck=(env 'AMPTRAIN_EXCLUDE=cublaslt|engine [3-9][0-9]'
    compute-sanitizer --tool racecheck --error-exitcode 1)
for library in cudnn xmma cutlass nvjet cublas gemm gemv sm80_ sm90_ _engine convolve winograd; do
    racecheck+=(--kernel-name-exclude "kns=$library")
done

# check NAME COMMAND...
check() {
    [[ $1 =~ $pattern ]] || return 0
    local verdict=clean
    "${@:2}" >"$logs/$1.log" 2>&1 || verdict=FAILED
    echo "$verdict $1: $(grep -E 'passed|SUMMARY' "$logs/$1.log" | tr -d = | tr '\n' ' ')" |
        tee -a "$logs/verdicts"
}

# Verbose, so that the log of an interrupted check says how far it came.
table=("$build/tests/device/test_operations" cuda --in-process --verbose)

# check_provider NAME PROVIDER WORD...: the cases whose names hold the words, under both tools.
check_provider() {
    AMPTRAIN_PROVIDER=$2 check "memcheck-$1" "${memcheck[@]}" "${table[@]}" "${@:3}" &
    AMPTRAIN_PROVIDER=$2 check "racecheck-$1" "${racecheck[@]}" "${table[@]}" "${@:3}" &
}

echo "The logs are in $logs"
for shard in 1 2; do
    check "memcheck-table-$shard" "${memcheck[@]}" "${table[@]}" --quick --shard $shard/2 &
    check "racecheck-table-$shard" "${racecheck[@]}" "${table[@]}" --quick --shard $shard/2 \
        --not convolution_ --not linear_ &
done
check_provider conv3x3 conv3x3:0 conv3x3 stride fp16 default --quick
check_provider conv1x1-forward conv1x1 forward conv1x1 "rows 147" fp16 default
check_provider conv1x1-backward conv1x1 gradient conv1x1 "rows 147" fp16 default
check_provider conv1x1-hopper conv1x1:6 conv1x1 "rows 147" fp16 default
check_provider conv1x1-both conv1x1:12 conv1x1 with_weights fp16 default --quick
check_provider line line:1 "on a line" fp16 default --quick
# The stem of 3x1x1 has too many samples for these tools.
check_provider line-stem line:0 stem7x7 fp16 --not 3x1x1
check_provider conv3d conv3d:0 conv3d fp16 default --quick
check_provider depthwise depthwise:0 strips fp16 default --quick
check_provider halo halo:0 halo fp16 default --quick
check_provider head head:0 "head " fp16 default --quick
check_provider thin1x1 thin1x1:0 "thin " fp16 default --quick
check_provider thin1x1-both thin1x1:3 "thin " with_weights fp16 default --quick
check_provider folded-stem folded_stem:2 stem 7x7 fp16 channels_last --not input_gradient --not 3x1x1
check_provider stem7x7 stem7x7:1 stem7x7 fp16 --not 3x1x1
wait # since NCCL's kernels spin through their turns on the GPU
check memcheck-nccl mpirun --oversubscribe --bind-to none -np 2 "${memcheck[@]}" "$build/amptrain" \
    "$repository/configs/layers.yml" comm.backend=nccl exec.autotune=false train.steps=2 \
    data.batch_per_rank=4 data.test_samples=8 "output.dir=$logs/run"
if [[ ! -e $logs/verdicts ]]; then
    echo "No check has a name that matches '$pattern'" >&2
    exit 2
fi
! grep -q FAILED "$logs/verdicts"
