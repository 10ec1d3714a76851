# Lightning issue 16896: in 3D scene completion on RTX 3090s, backward took 1.0 s in FP32 and 22.6 s
# in FP16, also on one device; the cause is unresolved. These are the reported layer types and sizes,
# from 16x16x2 up to 256x256x32, on synthetic volumes. Their order is a guess, and the FP16 gather
# that is the other suspect has no stand-in.
#   amptrain sweep configs/repro/fp16-backward-slower-in-3d.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
x-activate: &activate [batchnorm, relu]
x-conv: &conv {type: conv, out: 16, bias: false}
x-upsample: &upsample
  {type: conv_transpose, out: 64, kernel: 3, stride: 2, padding: 1, output_padding: 1}
model:
  classes: 20
  sync_bn: true
  layers:
    - *upsample
    - *activate
    - *upsample
    - *activate
    - [*upsample, batchnorm, {type: relu, name: block0}]
    - [{<<: *conv, kernel: 1}, *activate]
    - [{<<: *conv, kernel: [1, 1, 3], padding: [0, 0, 1], dilation: [1, 1, 1]}, *activate]
    - [{<<: *conv, kernel: [1, 3, 1], padding: [0, 1, 0], dilation: [1, 1, 1]}, *activate]
    - [{<<: *conv, kernel: [3, 1, 1], padding: [1, 0, 0], dilation: [1, 1, 1]}, *activate]
    - [{<<: *conv, kernel: 1, out: 64}, {type: batchnorm, name: branch1}]
    - [{type: add, input: [branch1, block0]}, {type: relu, name: block1}]
    - [{<<: *conv, kernel: 1}, *activate]
    - [{<<: *conv, kernel: [1, 1, 3], padding: [0, 0, 2], dilation: [1, 1, 2]}, *activate]
    - [{<<: *conv, kernel: [1, 3, 1], padding: [0, 2, 0], dilation: [1, 2, 1]}, *activate]
    - [{<<: *conv, kernel: [3, 1, 1], padding: [2, 0, 0], dilation: [2, 1, 1]}, *activate]
    - [{<<: *conv, kernel: 1, out: 64}, {type: batchnorm, name: branch2}]
    - [{type: add, input: [branch2, block1]}, {type: relu, name: block2}]
    - [{<<: *conv, kernel: 1}, *activate]
    - [{<<: *conv, kernel: [1, 1, 3], padding: [0, 0, 3], dilation: [1, 1, 3]}, *activate]
    - [{<<: *conv, kernel: [1, 3, 1], padding: [0, 3, 0], dilation: [1, 3, 1]}, *activate]
    - [{<<: *conv, kernel: [3, 1, 1], padding: [3, 0, 0], dilation: [3, 1, 1]}, *activate]
    - [{<<: *conv, kernel: 1, out: 64}, {type: batchnorm, name: branch3}]
    - [{type: add, input: [branch3, block2]}, {type: relu, name: block3}]
    - *upsample
    - *activate
    - {type: conv, name: head, kernel: 1}
data: {name: synthetic, shape: [64, 16, 16, 2], batch_per_rank: 1, train_samples: 16, test_samples: 1}
train.steps: 40
optimizer: {name: adamw, lr: 1e-4}
amp: {precision: fp16, level: O1, overflow_check: host}
variants:
  fp32: {amp: null, amp.precision: fp32}
  amp: {}
  cure: {exec: null, inject: null, amp: null} # the defaults: one graph, fused, FP16 at O2
  --small:
    model.layers: [*upsample, *activate, {<<: *conv, kernel: [1, 1, 3], padding: [0, 0, 1]}, {type: conv, kernel: 1}]
    data.shape: [64, 2, 2, 1]
    train.steps: 12
    timing.warmup_steps: 2
