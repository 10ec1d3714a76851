#!/usr/bin/env bash
# Runs every amptrain command in the sh blocks of the README and the manual, page by page. Whatever
# a command reads and no earlier one wrote gets a tiny stand-in, as does each shipped config. Other
# lines must be valid shell, and the scripts that they name must exist.
#   docs_test.sh PROGRAM MPIEXEC TRACE_WRITER
repository=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/cli/common.sh
source "$repository/tests/cli/common.sh"

cat >tiny.yml <<'END'
model.layers: [{type: conv, name: conv1, out: 4, kernel: 3}, batchnorm, global_avgpool, linear]
data: {shape: [3, 4, 4], batch_per_rank: 2}
train.steps: 3
timing.warmup_steps: 1
exec: {device: cpu, threads: 1}
END
for picture in pictures/{train,val,test}/{cat,dog}/{1..16}.ppm; do
    [[ -d ${picture%/*} ]] || mkdir -p "${picture%/*}"
    printf 'P6 4 4 255\n%48s' "$picture" >"$picture"
done
launch 0 -np 1 "$amptrain" tiny.yml data.name=folder "data.path=$scratch/pictures" output.dir=run
"$3" .

# provide WORD: prints the word, or what a pattern stands for.
provide() {
    local path=${1#*=} source=run
    case $1 in
    *'*') for path in "${1%'*'}"{1,2,3}; do provide "$path"; done && return ;;
    data.path=* | *photos) source=pictures ;;
    *.safetensors) source=run/model.safetensors ;;
    -* | *=* | [0-9]*) source= ;;
    configs/*) [[ -f $repository/$1 ]] && source=tiny.yml || source= ;;
    *.yml) source=tiny.yml ;;
    *trace*) source=traces ;;
    */*) ;;
    *) source= ;;
    esac
    if [[ -n $source && ! -e $path ]]; then
        mkdir -p "$(dirname "$path")"
        cp -r "$scratch/$source" "$path"
        if [[ $1 == configs/* ]] && grep -q '^variants' "$repository/$1"; then
            echo 'variants: {--small: {}, a: {}, b: {}}' >>"$path"
        fi
    fi
    echo "$1"
}

# The launcher's own options are not ours to check, and two ranks stand in for more.
run_amptrain() {
    local words=("$@") ranks=1 word
    while [[ ${words[0]##*/} != amptrain ]]; do
        words=("${words[@]:1}")
        ranks=2
    done
    mapfile -t words < <(for word in "${words[@]:1}"; do provide "$word"; done)
    if [[ ${words[0]} == selftest ]]; then # its model is built in
        words+=('model.layers=[{type: conv, out: 4, kernel: 3}, batchnorm, global_avgpool, linear]'
            'data.shape=[3,4,4]' data.batch_per_rank=2 exec.device=cpu exec.threads=1)
    fi
    if ((ranks > 1)); then
        launch 0 -np 2 "$amptrain" "${words[@]}"
    else
        timeout 120 "$amptrain" "${words[@]}" </dev/null >output 2>errors || fail "status $? from: $*"
    fi
}

check_page() {
    local line script
    mkdir "page-${1##*/}" && cd "page-${1##*/}" && touch output errors
    # shellcheck disable=SC2016
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$1" | sed -e ':join' -e '/\\$/{N;s/\\\n//;b join}' >lines
    while read -r line; do
        bash -n <<<"$line" || fail "$1: not a command: $line"
        for script in $(grep -oE '\bscripts/[a-z./-]+' <<<"$line" || true); do
            [[ -e $repository/$script ]] || fail "$1: there is no $script"
        done
        if [[ ${line%%#*} =~ (^|[ /])amptrain\  && $line != *'<('* && $line != micromamba* ]]; then
            eval "run_amptrain $line"
            echo "$line" >>../ran
        fi
    done <lines
}

pages=()
for page in "$repository"/README.md "$repository"/docs/*.md; do
    export OMPI_MCA_orte_top_session_dir=$scratch/mpi-${page##*/} # launchers race for a shared one
    check_page "$page" &
    pages+=($!)
done
failures=0
for page in "${pages[@]}"; do
    wait "$page" || failures=$((failures + 1))
done
((failures == 0)) || exit 1
(($(wc -l <ran) >= 15)) || fail "only $(wc -l <ran) commands were found"
