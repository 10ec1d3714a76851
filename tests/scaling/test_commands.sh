#!/usr/bin/env bash
# amptrain scale and amptrain doctor, from the command line.
# shellcheck source=tests/scaling/common.sh
source "$(dirname "$0")/common.sh"
launch=(timeout 300 mpirun --oversubscribe --bind-to none -np 3 "$amptrain")

# A study takes the powers of two and the launch's size, and its losses add up.
expect 0 "Projected, not measured" "${launch[@]}" scale tiny.yml --repeats 2 output.dir=weak
holds weak/scaling.json '[.runs[] | [.ranks, .global_batch, .repeats]] == [[1,4,2], [2,8,2], [3,12,2]]'
holds weak/scaling.json 'all(.runs[]; (.efficiency + (.loss | add) - 1 | fabs) < 1e-6)'
holds weak/scaling.json '.projection | .projected and .points[-1].ranks == 1024'
holds weak/ranks-3-repeat-2/summary.json '.world_size == 3 and .steps == 6'
[[ -s weak/report.html && $(grep -c ^measured weak/scaling.csv) == 3 ]] || fail "files are missing"

# A strong study leaves out a size that does not divide the batch. A late rank shows as waiting.
expect 0 "left out: at 2 ranks" "${launch[@]}" scale tiny.yml --strong --repeats 1 output.dir=strong \
    data.global_batch=9 inject.rank=2 inject.delay_ms=300 --within 1,10 --between 5,1
holds strong/scaling.json '.mode == "strong" and [.runs[].batch_per_rank] == [9, 3] and .injected != ""'
holds strong/scaling.json '.runs[1].loss.wait > 0.1 and .projection.network.source == "given"'
[[ $(awk -F, '{ print $NF }' weak/scaling.csv strong/scaling.csv | uniq | xargs) == "injected 0 injected 1" ]] ||
    fail "the CSV does not tell which study had a fault injected"

# Run folders make the same study again, with the doctor's links.
expect 0 '"network"' "${launch[@]}" doctor --json exec.device=cpu exec.threads=1
mv out links.json
holds links.json '(.ranks | length) == 3 and all(.ranks[]; .tflops.fp32 > 0 and .tflops.fp16 > 0)'
holds links.json '.links | .within.ranks == 3 and .between.ranks == 0 and .within.gigabytes_per_s > 0'
expect 0 "measured by amptrain doctor" "$amptrain" scale weak/ranks-* --links links.json output.dir=again
holds again/scaling.json "[.runs[].step_ms * 1000 | round] as \$own
    | $(jq -c '[.runs[].step_ms * 1000]' weak/scaling.json) as \$first
    | all(range(3); (\$own[.] - \$first[.] | fabs) < 1)"

expect 2 "already holds" "$amptrain" scale weak/ranks-1 output.dir=again
expect 2 "neither is constant" "$amptrain" scale weak/ranks-1 strong/ranks-3
expect 2 "given twice" "$amptrain" scale weak/ranks-1 ./weak/ranks-1/
expect 2 "mpirun -np 4" "$amptrain" scale tiny.yml --ranks 4,1
expect 2 "--ranks 1,,2" "$amptrain" scale tiny.yml --ranks 1,,2
expect 2 "--between 5,nan" "$amptrain" scale tiny.yml --between 5,nan
[[ ! -e runs ]] || fail "a refused study left a folder"
