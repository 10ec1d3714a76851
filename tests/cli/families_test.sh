#!/usr/bin/env bash
# Each family's shipped config learns. Further arguments: the configs' folder, the device, overrides.
# shellcheck source=tests/cli/common.sh
source "$(dirname "$0")/common.sh"

if [[ $4 == cuda ]] && ! nvidia-smi -L >/dev/null 2>&1; then
  echo "skipped: no GPU"
  exit 77
fi

# loss_falls STEPS_FILE: the mean of the last ten steps is below 80% of the first step's.
loss_falls() {
  awk -F, 'NR == 1 { for (i = 1; i <= NF; i++) if ($i == "loss") column = i; next }
    { losses[NR] = $column }
    END {
      for (row = NR - 9; row <= NR; row++) last += losses[row] ~ /^[0-9]/ ? losses[row] / 10 : 1e30
      print losses[2], "->", last
      exit !(last < 0.8 * losses[2])
    }' "$1"
}

for family in ${FAMILIES:-resnet18 resnet50 vgg16_bn vgg19 r3d_18 unet3d layers}; do
  launch 0 -np 1 "$amptrain" "$3/$family.yml" "exec.device=$4" train.evaluate=false \
    output.save_weights=false "output.dir=$family" "${@:5}"
  echo "$family"
  loss_falls "$family/steps.csv" || fail "the loss of $family did not fall"
done
