# shellcheck shell=bash
# Shared by the tests that run the real program. Their arguments are the program and mpiexec. They
# work in a scratch folder, where job.yml is a tiny config.
set -euo pipefail
amptrain=$1
mpiexec=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export OMPI_MCA_odls_base_sigkill_timeout=0 # or the launcher lingers for seconds after each failure

cat >job.yml <<'END'
model:
  layers:
    - {type: conv, out: 8, kernel: 3, padding: 1, bias: false}
    - {type: batchnorm}
    - {type: relu}
    - {type: global_avgpool}
    - {type: linear}
data: {shape: [3, 8, 8], batch_per_rank: 8, train_samples: 128, test_samples: 37, augment: [flip]}
train: {steps: 30, deterministic: true}
exec: {device: cpu}
END

fail() {
  echo "FAILED: $*"
  tail -n 40 output errors
  exit 1
}

# launch STATUS MPIEXEC_ARGUMENTS...: leaves the files `output` and `errors`. A hang gives 124.
launch() {
  local expected=$1 status=0
  shift
  timeout 120 "$mpiexec" --oversubscribe --bind-to none "$@" </dev/null >output 2>errors || status=$?
  [ "$status" = "$expected" ] || fail "status $status, not $expected, from: $*"
}

# expect_lines COUNT FILE PATTERN
expect_lines() {
  local count
  count=$(grep -cE -- "$3" "$2" || true)
  [ "$count" = "$1" ] || fail "$2 has $count lines, not $1, that match: $3"
}

npy_header() {
  printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' "{'descr': '|u1', 'fortran_order': False, 'shape': $1}"
}

"$amptrain" --version >version
grep -q 'back ends: .*cpu' version || exit 77
