# NVIDIA/apex issue 297: ResNet-20 on CIFAR-10 took 15 minutes in FP32 and 21 with O1, on two
# GTX 1080 Ti. Synthetic images stand in for CIFAR-10. The read-back per gradient and the delayed
# all-reduce are a likely reading of that apex build; the card's slow FP16 has no stand-in.
#   mpirun -np 2 amptrain sweep configs/repro/amp-slower-on-small-resnet.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
model: {name: resnet20, shortcut: projection, classes: 10, sync_bn: false}
data: {name: synthetic, shape: [3, 32, 32], batch_per_rank: 128}
train.steps: 60
amp: {precision: fp16, level: O1, overflow_check: per_tensor}
comm: {overlap: false, dtype: fp32}
variants:
  fp32: {amp: null, amp.precision: fp32, comm.overlap: true}
  amp: {}
  cure: {exec: null, inject: null, amp: null, comm: null} # the defaults: one graph, fused, O2
  --small:
    data.shape: [3, 8, 8]
    data.batch_per_rank: 2
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
