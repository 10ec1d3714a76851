#!/usr/bin/env bash
# Trains configs/vgg-small.yml on two nodes made by two-nodes.sh, at each link rate, and sets the
# times beside a projection that saw only a one-rank run and `amptrain doctor`. Needs root, jq and
# two idle cores, and takes about half a minute for each rate.
#   scripts/two-node-study.sh AMPTRAIN NEW_FOLDER [RATE...]      (default: 1gbit 500mbit)
set -Eeuo pipefail
scripts=$(dirname "$(realpath "$0")")
if (($# < 2)) || [[ -e $2 ]]; then
    echo "usage: two-node-study.sh AMPTRAIN NEW_FOLDER [RATE...]" >&2
    exit 2
fi
amptrain=$(realpath "$1")
mkdir -p "$2"
cd "$2"
shift 2
(($# > 0)) || set -- 1gbit 500mbit
train=("$amptrain" "$scripts/../configs/vgg-small.yml" exec.device=cpu exec.threads=1
    train.evaluate=false output.save_weights=false)
trap 'tail -n 5 log >&2' ERR

# run_case RATE WIRE_TYPE OVERLAP
run_case() {
    local name=$1-$2-overlap-$3 settings=("comm.dtype=$2" "comm.overlap=$3")
    {
        "${train[@]}" "${settings[@]}" timing.detail=layer "output.dir=$name/one"
        "$amptrain" scale "$name/one" --links "doctor-$1.json" "output.dir=$name/projection"
        "$scripts/two-nodes.sh" --rate "$1" "${train[@]}" "${settings[@]}" "output.dir=$name/two"
    } &>>log
    jq -rs --arg name "$1 | $2 | $3" '
        def ms: . * 10 | round / 10;
        def mean(f): [.ranks[] | f] | add / length;
        .[0] as $run | (.[1].projection.points[] | select(.ranks == 2)) as $model
        | ($run | mean(.allreduce_total_ms)) as $total
        | [$name, ($run.step_ms | ms), ($model.step_ms | ms),
           "\(($model.step_ms / $run.step_ms - 1) * 100 | ms)%",
           ($total | ms), ($model.allreduce_total_ms | ms),
           ($total - ($run | mean(.phase_ms.allreduce)) | ms),
           ($model.allreduce_total_ms - $model.allreduce_ms | ms), $run.findings[0].cause // "none"]
        | "| " + (map(tostring) | join(" | ")) + " |"' \
        "$name/two/summary.json" "$name/projection/scaling.json"
}

echo "| link | wire | overlap | step ms | projected | error | all-reduce ms | projected | hidden ms | projected | first finding |"
echo "|---|---|---|---|---|---|---|---|---|---|---|"
for rate in "$@"; do
    "$scripts/two-nodes.sh" --rate "$rate" "$amptrain" doctor --json exec.device=cpu exec.threads=1 \
        >"doctor-$rate.json"
    run_case "$rate" fp32 false
    run_case "$rate" fp32 true
    run_case "$rate" fp16 false
    run_case "$rate" fp16 true
done
