# VGG-19 at batch 200, as scripts/benchmark.sh times it.
# The small rate and loss scale keep every step from overflowing, which would drop its update.
model:
  name: vgg19
  classes: 1000
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 200
train:
  steps: 330
  evaluate: false
optimizer:
  lr: 1e-4
amp:
  initial_scale: 4096
timing:
  warmup_steps: 30
output:
  save_weights: false
