#!/usr/bin/env bash
# Measures how well the findings name a late rank, with 2 ranks on 2 otherwise idle cores.
#
#   scripts/straggler-study.sh [PART ...]     parts: injected, healthy, outside (default: all)
#
# injected  a delay of 10%, 30% and 100% of the step in each phase of a random rank
# healthy   20 runs without a fault
# outside   a busy process on the core of a random rank
#
# Environment: AMPTRAIN (the program), SEED, REPEATS (of each delay), KEEP (a folder for the runs).
# Needs Open MPI's mpirun, jq and taskset. Exits with 1 if a rate misses its target.
set -euo pipefail

amptrain=${AMPTRAIN:-$(dirname "$0")/../build/amptrain}
repeats=${REPEATS:-3}
RANDOM=${SEED:-1}
folder=${KEEP:-$(mktemp -d)}
busy_process=
missed=0

clean_up() {
  if [[ -n $busy_process ]]; then kill "$busy_process"; fi
  if [[ -z ${KEEP:-} ]]; then rm -rf "$folder"; fi
}
trap clean_up EXIT

mkdir -p "$folder"
# Its 1.1 MiB stay in a core's own cache. What lies in a cache shared with other jobs is evicted while
# a rank waits, and its compute then really is slower.
cat >"$folder/study.yml" <<'CONFIG'
model:
  layers:
    - {type: conv, out: 16, kernel: 3, padding: 1, bias: false}
    - {type: batchnorm}
    - {type: relu}
    - {type: conv, out: 16, kernel: 11, padding: 5, bias: false}
    - {type: batchnorm}
    - {type: relu}
    - {type: global_avgpool}
    - {type: linear}
data: {name: synthetic, shape: [3, 16, 16], batch_per_rank: 8, train_samples: 64}
train: {steps: 60, evaluate: false}
amp: {precision: fp32}
exec: {device: cpu, threads: 1}
CONFIG

# launch COMMAND NAME [key=value ...] leaves its results in $folder/NAME. Mapped by hardware thread,
# the ranks would share one core, and each would speed up while the other is late.
launch() {
  local command=$1 name=$2
  shift 2
  rm -rf "${folder:?}/$name"
  if ! timeout 120 mpirun -np 2 --use-hwthread-cpus --map-by core --bind-to hwthread "$amptrain" \
    "$command" "$folder/study.yml" "output.dir=$folder/$name" "$@" >"$folder/$name.log" 2>&1; then
    cat "$folder/$name.log" >&2
    exit 2
  fi
}

# rate LABEL FILE TEST PERCENT prints for how many of the file's runs the jq test holds.
rate() {
  local good total verdict=met
  good=$(jq -s "map(select($3)) | length" "$2")
  total=$(jq -s length "$2")
  if ((100 * good < $4 * total)); then verdict=MISSED missed=1; fi
  printf '%-58s %3d of %3d   target %3d%%: %s\n' "$1" "$good" "$total" "$4" "$verdict"
}

# shellcheck disable=SC2016 # the variables are jq's
definitions='
  def late: [.findings[] | select(.cause == "straggler" or .cause == "input")];
  def error($actual; $expected): ($actual / $expected - 1) * 100;'

# compute NAME RANK prints the rank's forward plus backward time at the tenth percentile of the
# steps. Waiting booked as compute would raise every step; a noisy machine raises only some.
compute() {
  jq -Rn --arg rank "$2" '(input | split(",")) as $names
    | [inputs | [$names, split(",")] | transpose | map({(.[0]): .[1]}) | add | select(.rank == $rank)
       | (.forward_ms | tonumber) + (.backward_ms | tonumber)] | sort | .[length / 10 | floor]' \
    "$folder/$1/steps.csv"
}

# inject PHASE PERCENT REPEAT prints one result, given the healthy step_ms. The findings are a plain
# run's. Compute is compared in a sweep, whose rows take turns: a machine's speed can drift by more
# than 10% from one launch to the next.
inject() {
  local phase=$1 name=$1-$2-$3 rank=$((RANDOM % 2)) delay_ms
  local fault=("inject.rank=$rank" "inject.phase=$phase")
  delay_ms=$(jq -n "$step_ms * $2 * 10 | round / 1000")
  launch train "$name" "${fault[@]}" "inject.delay_ms=$delay_ms"
  launch sweep "$name-turns" "${fault[@]}" "inject.delay_ms=0,$delay_ms"
  jq -c --arg name "$name" --arg phase "$phase" --argjson rank "$rank" --argjson delay "$delay_ms" \
    --argjson compute "$(compute "$name-turns/inject.delay_ms=$delay_ms" $((1 - rank)))" \
    --argjson healthy "$(compute "$name-turns/inject.delay_ms=0" $((1 - rank)))" \
    "$definitions"'late[0] as $first
    | {$name, $rank, $delay, $healthy, named: ($first.rank == $rank and $first.phase == $phase),
       cost_error: error($first.cost_ms // 0; $delay), compute_error: error($compute; $healthy)}' \
    "$folder/$name/summary.json"
}

study_injected() {
  local results=$folder/injected.jsonl repeat phase percent step_ms
  for repeat in 1 2 3; do launch train "baseline-$repeat"; done
  step_ms=$(jq -s 'map(.overall.step_ms.median) | min' "$folder"/baseline-?/summary.json)
  for ((repeat = 1; repeat <= repeats; repeat++)); do
    for phase in data forward backward optimizer; do
      for percent in 10 30 100; do inject "$phase" "$percent" "$repeat"; done
    done
  done >"$results"
  printf 'A healthy step takes %.1f ms. Its compute varies by %.0f%% between cores and runs.\n' \
    "$step_ms" "$(jq -s 'map(.healthy) | 100 * (max / min - 1)' "$results")"
  rate "injected: the right rank and phase lead" "$results" .named 95
  rate "injected: the cost is within 15% of the delay" "$results" '.cost_error | fabs <= 15' 95
  rate "injected: the other rank's compute stays within 10%" "$results" \
    '.compute_error | fabs <= 10' 95
}

study_healthy() {
  local results=$folder/healthy.jsonl repeat
  for ((repeat = 1; repeat <= 20; repeat++)); do
    launch train "healthy-$repeat" "train.seed=$repeat"
    jq -c "$definitions"'{late: late, causes: [.findings[].cause]}' "$folder/healthy-$repeat/summary.json"
  done >"$results"
  rate "healthy: no straggler is named" "$results" '.late == []' 100
  jq -rs '"healthy: \(map(select(.causes != [])) | length) runs have any finding"' "$results"
}

study_outside() {
  local results=$folder/outside.jsonl repeat rank cores
  launch train baseline
  for ((repeat = 1; repeat <= 5; repeat++)); do
    rank=$((RANDOM % 2))
    cores=$(jq -r ".facts.ranks[$rank].cores" "$folder/baseline/summary.json")
    taskset -c "$cores" bash -c 'while :; do :; done' &
    busy_process=$!
    launch train "outside-$repeat"
    kill "$busy_process"
    busy_process=
    jq -c --argjson rank "$rank" "$definitions"'{$rank, named: (late[0].rank == $rank)}' \
      "$folder/outside-$repeat/summary.json"
  done >"$results"
  rate "outside: the rank beside a busy process leads" "$results" .named 100
}

if (($# == 0)); then set -- injected healthy outside; fi
for part; do
  case $part in
    injected) study_injected ;;
    healthy) study_healthy ;;
    outside) study_outside ;;
    *) echo "unknown part $part; the parts are injected, healthy and outside" >&2 && exit 2 ;;
  esac
done
((missed == 0))
