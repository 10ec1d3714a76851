# VGG-19 on synthetic images of CIFAR's size. Without batch norm it needs a small rate.
model:
  name: vgg19
  classes: 10
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 64
train:
  steps: 300
optimizer:
  name: sgd
  lr: 0.003
  schedule: cosine
  warmup_steps: 20
amp:
  precision: fp16
