#!/usr/bin/env bash
# Checks amptrain's arithmetic and files against PyTorch on the CPU. --help lists the options.
#   scripts/oracle.sh [CHECK...] [--list] [--amptrain PATH]
set -euo pipefail
# shellcheck source=scripts/peer/environment.sh
source "$(dirname "$(realpath "$0")")/peer/environment.sh"

choose_python torch torchvision timm safetensors numpy tensorboard
run_comparison oracle.py "$@"
