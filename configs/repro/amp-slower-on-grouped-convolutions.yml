# pytorch/pytorch issue 43544: five grouped 3x3 convolutions took 3.4 times as long with AMP as in
# FP32. The first has three input channels to a group. A pooled classifier stands in for the loss.
# The conv1 variants time that layer alone, behind a batch norm so that it needs both gradients.
#   amptrain sweep configs/repro/amp-slower-on-grouped-convolutions.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
x-conv: &conv {type: conv, kernel: 3, stride: 2, padding: 1, groups: 4}
x-alone: &alone
  exec: null
  inject: null
  amp: null
  model.layers: [batchnorm, {<<: *conv, name: conv1, out: 64}, global_avgpool, linear]
model:
  classes: 10
  layers:
    - [{<<: *conv, name: conv1, out: 64}, relu]
    - [{<<: *conv, name: conv2, out: 128}, relu]
    - [{<<: *conv, name: conv3, out: 256}, relu]
    - [{<<: *conv, name: conv4, out: 512}, relu]
    - {<<: *conv, name: conv5, out: 1024}
    - global_avgpool
    - {type: linear, name: fc}
data: {name: synthetic, shape: [12, 256, 256], batch_per_rank: 32}
train.steps: 50
timing.detail: layer
optimizer.lr: 0.01
amp: {precision: fp16, level: O1}
variants:
  fp32: {amp: null, amp.precision: fp32}
  amp: {}
  amp-channels-last: {exec.layout: channels_last}
  cure: {exec: null, inject: null, amp: null, exec.layout: channels_first} # one graph
  defaults: {exec: null, inject: null, amp: null}
  conv1-fp32: {<<: *alone, amp.precision: fp32, exec.layout: channels_first}
  conv1-amp: *alone
  conv1-cure: {<<: *alone, exec.layout: channels_first}
  --small:
    model.layers: [{<<: *conv, name: conv1, out: 64}, {<<: *conv, out: 128}, global_avgpool, linear]
    data.shape: [12, 8, 8]
    data.batch_per_rank: 2
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
