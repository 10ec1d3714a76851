# PyTorch forum: a 3D CNN on four V100s was slower with O1 than in FP32 at batch 1 and faster at
# batch 4, while the profiler's kernel times showed a gain in both. The likely cause is host time
# between kernels. R3D-18 on synthetic clips stands in for the reporter's network.
#   amptrain sweep configs/repro/amp-slower-at-batch-one.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
model: {name: r3d_18, classes: 400, sync_bn: false}
data: {name: synthetic, shape: [3, 16, 112, 112], batch_per_rank: 1}
train.steps: 40
optimizer.lr: 0.01
amp: {precision: fp16, level: O1, overflow_check: host}
variants:
  fp32: {amp: null, amp.precision: fp32}
  amp: {}
  cure: {exec: null, inject: null, amp: null} # the defaults: one graph, fused, FP16 at O2
  fp32-batch-4: {amp: null, amp.precision: fp32, data.batch_per_rank: 4}
  amp-batch-4: {data.batch_per_rank: 4}
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, batchnorm, relu, global_avgpool, linear]
    data.shape: [3, 4, 8, 8]
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
