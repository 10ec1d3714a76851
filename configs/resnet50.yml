# ResNet-50 on synthetic images of ImageNet's size; resnet50-imagenet.yml is the full recipe.
model:
  name: resnet50
  classes: 10
data:
  name: synthetic
  shape: [3, 224, 224]
  batch_per_rank: 32
train:
  steps: 200
optimizer:
  name: sgd
  lr: 0.005
  schedule: cosine
  warmup_steps: 20
amp:
  precision: fp16
