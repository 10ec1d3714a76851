# NVIDIA/apex issue 297, second case: a stock VGG-19 on CIFAR-100 took 26 s an epoch at O0 and 33 s
# at O1, on an RTX 2080. The likely cause is casting and unscaling 144 M weights for small images.
# Synthetic images, streamed by one worker, stand in for CIFAR-100; the stock head has 1,000 outputs.
#   amptrain sweep configs/repro/amp-slower-on-large-weights.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
model: {name: vgg19, classes: 1000, sync_bn: false}
data: {name: synthetic, shape: [3, 32, 32], batch_per_rank: 200, resident: false, workers: 1}
train.steps: 50
optimizer.lr: 0.01
amp: {precision: fp16, level: O1, overflow_check: host}
variants:
  fp32: {amp: null, amp.precision: fp32}
  amp: {}
  cure: {exec: null, inject: null, amp: null, data.resident: auto, data.workers: 0} # the defaults
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, relu, {type: linear, out: 256}, relu, linear]
    data.shape: [3, 8, 8]
    data.batch_per_rank: 2
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
