# horovod/horovod issue 2450 and pytorch/pytorch pull request 38246: with many small batch norm
# layers on 2 to 8 ranks, forward was up to four times slower when they were synchronized. ResNet-56
# on synthetic images stands in for those networks. It needs two ranks or more.
#   mpirun -np 2 amptrain sweep configs/repro/sync-batch-norm-slows-forward.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
model: {name: resnet56, classes: 10, sync_bn: true}
data: {name: synthetic, shape: [3, 32, 32], batch_per_rank: 32}
train.steps: 40
amp.precision: fp32
variants:
  local: {model.sync_bn: false}
  synchronized: {}
  cure: {exec: null, inject: null} # still synchronized, but inside one graph
  cure-local: {exec: null, inject: null, model.sync_bn: false} # changes the arithmetic
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, batchnorm, relu, batchnorm, global_avgpool, linear]
    data.shape: [3, 8, 8]
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
