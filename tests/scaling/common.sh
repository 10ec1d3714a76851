# shellcheck shell=bash disable=SC2034
# What the scaling scripts share. Source it with the program as $1; it enters a scratch folder.
set -euo pipefail
amptrain=$(realpath "$1")
scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../scripts")
command -v jq >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export OMP_WAIT_POLICY=passive

# Its first linear layer is large enough for the ring.
cat >tiny.yml <<'END'
model:
  layers:
    - {type: conv, out: 8, kernel: 3, padding: 1}
    - {type: batchnorm}
    - {type: flatten}
    - {type: linear, out: 64}
    - {type: linear, out: 10}
data: {name: synthetic, shape: [3, 8, 8], batch_per_rank: 4, train_samples: 256}
train: {steps: 6, evaluate: false}
optimizer: {lr: 0.01}
amp: {precision: fp32}
comm: {bucket_mib: 0.01}
exec: {device: cpu, threads: 1}
timing: {warmup_steps: 2}
END

fail() {
    echo "FAILED: $*" >&2
    tail -n 30 out err >&2
    exit 1
}

# expect STATUS WORDS COMMAND...: it ends so, with the words in its output or its messages.
expect() {
    local status=0
    "${@:3}" >out 2>err || status=$?
    ((status == $1)) || fail "${*:3} ended with $status, not $1"
    grep -qF -- "$2" out err || fail "${*:3} did not say: $2"
}

# holds FILE JQ_CONDITION
holds() {
    jq -e "$2" "$1" >/dev/null || fail "$1 does not satisfy $2: $(jq -c . "$1" | head -c 3000)"
}
