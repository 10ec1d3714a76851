#!/usr/bin/env bash
# Runs scripts/fetch-data.sh with the Fashion-MNIST files of Debian as its mirror.
set -euo pipefail
fetch=$(dirname "$0")/../../scripts/fetch-data.sh
debian=/usr/share/datasets/fashion-mnist
if ! command -v curl >/dev/null || [ ! -d "$debian" ]; then
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AMPTRAIN_DATA="$scratch/my data"

# refused NAME MIRROR WORDS: the fetch fails, says why, and leaves nothing behind.
refused() {
  if AMPTRAIN_MIRROR=file://$2 "$fetch" "$1" 2>"$scratch/errors"; then
    exit 1
  fi
  grep "$3" "$scratch/errors"
  [ -z "$(ls -A "$AMPTRAIN_DATA")" ]
}

refused mnist "$debian" "train-images-idx3-ubyte.gz has MD5"
refused cifar10 "$debian" "cannot download"
refused imagenet "$debian" "unknown data set"
AMPTRAIN_MIRROR=file://$debian "$fetch" fashion-mnist
diff -r "$debian" "$AMPTRAIN_DATA/fashion-mnist"
[ "$(ls -A "$AMPTRAIN_DATA")" = fashion-mnist ]
AMPTRAIN_MIRROR=file://$scratch "$fetch" fashion-mnist | grep already
