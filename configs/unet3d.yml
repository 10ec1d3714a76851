# A 3D U-Net with a label per voxel, on synthetic volumes.
model:
  name: unet3d
  classes: 3
data:
  name: synthetic
  shape: [1, 32, 64, 64]
  batch_per_rank: 2
train:
  steps: 100
optimizer:
  name: adamw
  lr: 1e-3
  schedule: cosine
  warmup_steps: 10
amp:
  precision: fp16
