# ResNet-20 at batch 128, as scripts/benchmark.sh times it.
# The small rate and loss scale keep every step from overflowing, which would drop its update.
model:
  name: resnet20
  classes: 10
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 128
train:
  steps: 1100
  evaluate: false
optimizer:
  lr: 1e-4
amp:
  initial_scale: 256
timing:
  warmup_steps: 100
output:
  save_weights: false
