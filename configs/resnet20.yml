# A first run: a few hundred steps of ResNet-20 on the first of these data sets that is present.
#   mpirun -np 4 amptrain configs/resnet20.yml
model:
  name: resnet20
  sync_bn: true
data:
  name: [cifar10, fashion-mnist, synthetic]
  batch_per_rank: 32
train:
  steps: 300
optimizer:
  name: sgd
  lr: 0.1
  momentum: 0.9
  weight_decay: 1e-4
  schedule: cosine
amp:
  precision: fp16
