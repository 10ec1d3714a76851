# The 3D ResNet-18 on synthetic clips of 16 frames.
model:
  name: r3d_18
  classes: 10
data:
  name: synthetic
  shape: [3, 16, 112, 112]
  batch_per_rank: 4
train:
  steps: 200
optimizer:
  name: sgd
  lr: 0.003
  schedule: cosine
  warmup_steps: 20
amp:
  precision: fp16
