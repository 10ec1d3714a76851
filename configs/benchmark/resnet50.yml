# ResNet-50 at batch 256, as scripts/benchmark.sh times it.
# The small rate and loss scale keep every step from overflowing, which would drop its update.
model:
  name: resnet50
  classes: 1000
data:
  name: synthetic
  shape: [3, 224, 224]
  batch_per_rank: 256
train:
  steps: 120
  evaluate: false
optimizer:
  lr: 1e-4
amp:
  initial_scale: 256
timing:
  warmup_steps: 20
output:
  save_weights: false
