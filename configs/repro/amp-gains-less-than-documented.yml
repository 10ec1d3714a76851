# apache/mxnet issue 19052: SSD-512 on a V100 gained 30% from AMP, not the documented 60%. The
# vendor's build fused batch norm, add and ReLU, and the public one did not; that cause is unconfirmed.
# The ResNet-50 trunk at the reported input size, with a classifier, stands in for SSD.
#   amptrain sweep configs/repro/amp-gains-less-than-documented.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_last}
<<: *framework
model: {name: resnet50, classes: 1000, sync_bn: false}
data: {name: synthetic, shape: [3, 512, 512], batch_per_rank: 8}
train.steps: 40
optimizer.lr: 0.01
amp: {precision: fp16}
variants:
  fp32: {amp.precision: fp32}
  amp: {}
  amp-fused: {exec.fuse: true}
  cure: {exec: null, inject: null, amp: null} # the defaults: one graph, fused, FP16 at O2
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, batchnorm, relu, global_avgpool, linear]
    data.shape: [3, 16, 16]
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
