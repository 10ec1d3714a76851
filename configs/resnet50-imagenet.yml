# ResNet-50 on class folders of JPEG and PNG images, with the usual 90-epoch ImageNet recipe.
#   mpirun -np 8 amptrain configs/resnet50-imagenet.yml data.path=/data/imagenet
# data.path holds train/CLASS/IMAGE and val/CLASS/IMAGE. Scale the rate with the global batch.
model:
  name: resnet50
  sync_bn: false
data:
  name: folder
  path: ~/data/imagenet
  shape: [3, 224, 224]
  global_batch: 256
  augment: [resized_crop, flip]
train:
  epochs: 90
  evaluate_every: 5_000
  checkpoint_every: 5_000
optimizer:
  lr: 0.1
  momentum: 0.9
  weight_decay: 1e-4
  schedule: multistep
  milestones: [30, 60]
amp:
  precision: fp16
