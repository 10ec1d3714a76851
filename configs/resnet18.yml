# ResNet-18 on synthetic images of ImageNet's size.
model:
  name: resnet18
  classes: 10
data:
  name: synthetic
  shape: [3, 224, 224]
  batch_per_rank: 32
train:
  steps: 100
optimizer:
  name: sgd
  lr: 0.02
  schedule: cosine
  warmup_steps: 10
amp:
  precision: fp16
