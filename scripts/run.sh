#!/usr/bin/env bash
# Installs what is missing, builds, and trains: configs/resnet20.yml unless a config is given.
#   [AMPTRAIN_RANKS=4] scripts/run.sh [CONFIG] [key=value ...]
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(realpath "$0")")/setup.sh"

if (($# == 0)) || [[ $1 == *=* && ! -f $1 ]]; then
    set -- "$repository/configs/resnet20.yml" "$@"
    if [[ ! -w . ]]; then
        say "This folder is read-only, so the run goes into $repository/runs"
        cd "$repository"
    fi
fi

install_dependencies dataset-fashion-mnist
build amptrain
exec mpirun --oversubscribe --bind-to none -np "${AMPTRAIN_RANKS:-4}" "$build_folder/amptrain" "$@"
