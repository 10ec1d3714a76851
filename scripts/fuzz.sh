#!/usr/bin/env bash
# Runs libFuzzer on each parser, or on those named, for SECONDS each (default 60).
#   scripts/fuzz.sh [SECONDS] [TARGET ...]
# Each target's corpus, log and failing inputs stay in build-fuzz/fuzz/TARGET. To repeat a failure:
#   AMPTRAIN_FUZZ_TARGET=TARGET build-fuzz/tests/fuzz/fuzzer FILE
set -euo pipefail
scripts=$(dirname "$(realpath "$0")")
AMPTRAIN_BUILD=${AMPTRAIN_BUILD:-$scripts/../build-fuzz}
# shellcheck source=scripts/setup.sh
source "$scripts/setup.sh"

seconds=${1:-60}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    say "usage: fuzz.sh [SECONDS] [TARGET ...]"
    exit 2
fi
targets=("${@:2}")

install_dependencies clang:clang libclang-rt-dev llvm:llvm-symbolizer libcmocka-dev
build fuzzer -DCMAKE_C_COMPILER=clang -DAMPTRAIN_FUZZ=ON -DAMPTRAIN_CUDA=OFF -DAMPTRAIN_CPU=OFF
fuzzer=$build_folder/tests/fuzz/fuzzer
if ((${#targets[@]} == 0)); then
    mapfile -t targets < <(env -u AMPTRAIN_FUZZ_TARGET "$fuzzer")
fi

export ASAN_OPTIONS=fast_unwind_on_malloc=1 UBSAN_OPTIONS=print_stacktrace=1
status=0
for target in "${targets[@]}"; do
    folder=$build_folder/fuzz/$target
    mkdir -p "$folder"
    if AMPTRAIN_FUZZ_TARGET=$target AMPTRAIN_FUZZ_CORPUS=$folder/corpus "$fuzzer" "$folder/corpus" \
        -max_total_time="$seconds" -timeout=30 -malloc_limit_mb=256 -artifact_prefix="$folder/" \
        -dict="$repository/tests/fuzz/words.dict" >"$folder/log" 2>&1; then
        echo "$target: $(tail -n 1 "$folder/log")"
    else
        status=1
        echo "$target: FAILED; see $folder/log"
    fi
done
exit "$status"
