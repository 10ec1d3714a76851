#!/usr/bin/env bash
# Downloads a named data set, verifies it and unpacks it where amptrain looks for it: in
# $AMPTRAIN_DATA, or else the user's cache folder. The set appears whole or not at all.
# AMPTRAIN_MIRROR replaces the address of the folder that holds the set's files.
set -euo pipefail

fail() {
  echo "fetch-data: $2" >&2
  exit "$1"
}

usage="usage: $0 cifar10 | cifar100 | mnist | fashion-mnist"
[ $# -eq 1 ] || fail 2 "$usage"
case $1 in
  cifar10)
    address=https://www.cs.toronto.edu/~kriz
    folder=cifar-10-batches-bin
    files=(cifar-10-binary.tar.gz:c32a1d4ab5d03f1284b67883e8d87530)
    ;;
  cifar100)
    address=https://www.cs.toronto.edu/~kriz
    folder=cifar-100-binary
    files=(cifar-100-binary.tar.gz:03b5dce01913d631647c71ecec9e9cb8)
    ;;
  mnist)
    address=https://ossci-datasets.s3.amazonaws.com/mnist
    folder=mnist
    files=(train-images-idx3-ubyte.gz:f68b3c2dcbeaaa9fbdd348bbdeb94873
      train-labels-idx1-ubyte.gz:d53e105ee54ea40749a09fcbcd1e9432
      t10k-images-idx3-ubyte.gz:9fb629c4189551a2d022fa330f9573f3
      t10k-labels-idx1-ubyte.gz:ec29112dd5afa0611ce80d1b7f02629c)
    ;;
  fashion-mnist)
    address=http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
    folder=fashion-mnist
    # The second sums are those of Debian's dataset-fashion-mnist, which gzips the files anew.
    files=(train-images-idx3-ubyte.gz:8d4fb7e6c68d591d4c3dfef9ec88bf0d/cf8536b0aa1a6ac5fa3f23001093305c
      train-labels-idx1-ubyte.gz:25c81989df183df01b3e8a0aad5dffbe/10bea18fdb374794d4bb42e356e600c9
      t10k-images-idx3-ubyte.gz:bef4ecab320f06d8554ea6380940ec79/f78720b4224f21cce2f2ccf2d7a94c9a
      t10k-labels-idx1-ubyte.gz:bb300cfdad3c16e7a12a480ee83cd310/0d30e22e447f3c33dab9ed536400ac01)
    ;;
  -h | --help)
    echo "$usage"
    exit 0
    ;;
  *) fail 2 "unknown data set '$1'; $usage" ;;
esac
address=${AMPTRAIN_MIRROR:-$address}
root=${AMPTRAIN_DATA:-${XDG_CACHE_HOME:-$HOME/.cache}/amptrain}
target=$root/$folder

download() {
  if command -v curl >/dev/null; then
    curl --fail --location --retry 3 --connect-timeout 20 --progress-bar --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --tries=3 --timeout=20 --no-verbose --output-document="$2" "$1"
  else
    fail 1 "install curl or wget"
  fi
}

if [ -d "$target" ] && [ -n "$(ls -A "$target")" ]; then
  echo "$1 is already in $target; remove that folder to fetch it again"
  exit 0
fi

# Beside the target, so that the final move is a rename.
mkdir -p "$root"
scratch=$(mktemp -d "$root/.fetch-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/$folder"

for entry in "${files[@]}"; do
  name=${entry%:*}
  download "${address%/}/$name" "$scratch/$name" ||
    fail 1 "cannot download ${address%/}/$name; AMPTRAIN_MIRROR can name another source"
  sum=$(md5sum <"$scratch/$name")
  [[ /${entry#*:}/ == *"/${sum%% *}/"* ]] ||
    fail 1 "$name has MD5 ${sum%% *} instead of ${entry#*:}"
  case $name in
    *.tar.gz) tar --no-same-owner -xzf "$scratch/$name" -C "$scratch" "$folder" ;;
    *) mv "$scratch/$name" "$scratch/$folder/" ;; # amptrain reads these gzipped
  esac
done

mv -T "$scratch/$folder" "$target"
echo "$1 is in $target"
