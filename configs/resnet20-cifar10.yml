# ResNet-20 on CIFAR-10 with the recipe of He et al. (arXiv 1512.03385).
# Get the data with: scripts/fetch-data.sh cifar10
model:
  name: resnet20
  shortcut: pad
data:
  name: cifar10
  global_batch: 128
  augment: [crop, flip]
train:
  steps: 64_000
  evaluate_every: 4_000
  checkpoint_every: 4_000
optimizer:
  lr: 0.1
  momentum: 0.9
  weight_decay: 1e-4
  schedule: multistep
  milestones: [32_000, 48_000]
  gamma: 0.1
amp:
  precision: fp16
