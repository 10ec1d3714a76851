# The 3D ResNet-18 at batch 1, as scripts/benchmark.sh times it.
# The small rate and loss scale keep every step from overflowing, which would drop its update.
model:
  name: r3d_18
  classes: 400
data:
  name: synthetic
  shape: [3, 16, 112, 112]
  batch_per_rank: 1
train:
  steps: 330
  evaluate: false
optimizer:
  lr: 1e-4
amp:
  initial_scale: 256
timing:
  warmup_steps: 30
output:
  save_weights: false
