model:
  sync_bn: true
  layers:
    - {type: conv, name: c1, out: 8, kernel: 3, padding: 1, bias: false}
    - {type: batchnorm, name: b1}
    - {type: relu}
    - {type: global_avgpool}
    - {type: linear, name: fc}
data:
  name: synthetic
  shape: [3, 8, 8]
  batch_per_rank: 4
train:
  steps: 10000000
  evaluate: false
exec:
  device: cpu
  autotune: false
