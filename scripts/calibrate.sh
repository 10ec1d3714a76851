#!/usr/bin/env bash
# Finds the inject.launch_us that makes amptrain as slow as eager PyTorch on resnet20, and shows how
# well that value predicts the other workloads. It reads what benchmark.sh measured on this host.
#   scripts/calibrate.sh BENCHMARK_FOLDER [--amptrain PATH]
set -euo pipefail
# shellcheck source=scripts/peer/environment.sh
source "$(dirname "$(realpath "$0")")/peer/environment.sh"

has_option --help "$@" || choose_python torch
run_comparison calibrate.py "$@"
