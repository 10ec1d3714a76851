# VGG-16 with batch norm on synthetic images of CIFAR's size.
model:
  name: vgg16_bn
  classes: 10
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 64
train:
  steps: 200
optimizer:
  name: sgd
  lr: 0.005
  schedule: cosine
  warmup_steps: 20
amp:
  precision: fp16
