# ResNet-20 on Fashion-MNIST: 30 epochs with a cosine schedule.
# Get the data with: scripts/fetch-data.sh fashion-mnist (or Debian's dataset-fashion-mnist)
model:
  name: resnet20
data:
  name: fashion-mnist
  global_batch: 128
  augment: [crop, flip]
train:
  epochs: 30
optimizer:
  lr: 0.1
  momentum: 0.9
  weight_decay: 1e-4
  schedule: cosine
amp:
  precision: fp16
