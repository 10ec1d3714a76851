# A VGG of 3.4 million parameters, small enough for one core. As in the large ones, the linear layers
# hold most of the weights and the convolutions most of the work.
model:
  layers:
    - {type: conv, name: c1, out: 32, kernel: 3, padding: 1}
    - {type: relu}
    - {type: maxpool, kernel: 2, stride: 2}
    - {type: conv, name: c2, out: 64, kernel: 3, padding: 1}
    - {type: relu}
    - {type: maxpool, kernel: 2, stride: 2}
    - {type: conv, name: c3, out: 128, kernel: 3, padding: 1}
    - {type: relu}
    - {type: conv, name: c4, out: 128, kernel: 3, padding: 1}
    - {type: relu}
    - {type: maxpool, kernel: 2, stride: 2}
    - {type: flatten}
    - {type: linear, name: fc1, out: 1024}
    - {type: relu}
    - {type: linear, name: fc2, out: 1024}
    - {type: relu}
    - {type: linear, name: fc3, out: 10}
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 32
train:
  steps: 30
optimizer:
  name: sgd
  lr: 0.003
amp:
  precision: fp32
comm:
  bucket_mib: 2
timing:
  warmup_steps: 5
