# A model of one's own. Each layer reads the one before it unless `input` names others.
# `amptrain plan configs/layers.yml` prints the shapes; docs/configuration.md lists the types.
model:
  layers:
    - {type: conv, name: stem, out: 16, kernel: 3, padding: 1, bias: false}
    - {type: batchnorm}
    - {type: relu, name: trunk}
    # A residual block with a depthwise convolution.
    - {type: conv, name: depthwise, out: 16, kernel: 3, padding: 1, groups: 16, bias: false}
    - {type: conv, name: pointwise, out: 16, kernel: 1, bias: false}
    - {type: batchnorm, name: branch}
    - {type: add, input: [trunk, branch]}
    - {type: relu}
    - {type: maxpool, kernel: 2}
    - {type: conv, name: dilated, out: 32, kernel: 3, padding: 2, dilation: 2, bias: false}
    - {type: batchnorm}
    - {type: relu}
    - {type: global_avgpool}
    - {type: linear, name: fc, precision: fp32} # without `out`: one output per class
data:
  name: synthetic
  shape: [3, 32, 32]
  batch_per_rank: 32
train:
  steps: 200
optimizer:
  lr: 0.05
  schedule: cosine
variants: # for `amptrain sweep`
  fp32: {amp.precision: fp32}
  fp16: {amp.precision: fp16}
  bf16: {amp.precision: bf16}
