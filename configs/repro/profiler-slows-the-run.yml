# pytorch/kineto issue 325: ResNet-18 followed by many small linear layers took 38 ms plain and 61 ms
# profiled at batch 32 on a T4, but 103 and 102 ms at batch 256. Timers that wait for the device
# around every layer stand in for the profiler's cost per operation, and fifty layers for "many".
#   amptrain sweep configs/repro/profiler-slows-the-run.yml
x-framework: &framework # an eager framework's habits
  inject.launch_us: 50 # injected; its dispatch, by scripts/calibrate.sh
  exec: {graph: false, fuse: false, kernels: library, side_stream: false, layout: channels_first}
<<: *framework
x-activate: &activate [batchnorm, relu]
x-conv: &conv {type: conv, kernel: 3, padding: 1, bias: false}
x-project: &project {type: conv, kernel: 1, stride: 2, bias: false}
x-small: &small {type: linear, out: 64}
x-ten: &ten [*small, *small, *small, *small, *small, *small, *small, *small, *small, *small]
model:
  classes: 10
  sync_bn: false
  layers:
    - {type: conv, out: 64, kernel: 7, stride: 2, padding: 3, bias: false}
    - *activate
    - {type: maxpool, name: block0, kernel: 3, stride: 2, padding: 1}
    - {<<: *conv, out: 64}
    - *activate
    - [{<<: *conv, out: 64}, {type: batchnorm, name: branch1}]
    - [{type: add, input: [branch1, block0]}, {type: relu, name: block1}]
    - {<<: *conv, out: 64}
    - *activate
    - [{<<: *conv, out: 64}, {type: batchnorm, name: branch2}]
    - [{type: add, input: [branch2, block1]}, {type: relu, name: block2}]
    - {<<: *conv, out: 128, stride: 2}
    - *activate
    - [{<<: *conv, out: 128}, {type: batchnorm, name: branch3}]
    - [{<<: *project, out: 128, input: block2}, {type: batchnorm, name: skip3}]
    - [{type: add, input: [branch3, skip3]}, {type: relu, name: block3}]
    - {<<: *conv, out: 128}
    - *activate
    - [{<<: *conv, out: 128}, {type: batchnorm, name: branch4}]
    - [{type: add, input: [branch4, block3]}, {type: relu, name: block4}]
    - {<<: *conv, out: 256, stride: 2}
    - *activate
    - [{<<: *conv, out: 256}, {type: batchnorm, name: branch5}]
    - [{<<: *project, out: 256, input: block4}, {type: batchnorm, name: skip5}]
    - [{type: add, input: [branch5, skip5]}, {type: relu, name: block5}]
    - {<<: *conv, out: 256}
    - *activate
    - [{<<: *conv, out: 256}, {type: batchnorm, name: branch6}]
    - [{type: add, input: [branch6, block5]}, {type: relu, name: block6}]
    - {<<: *conv, out: 512, stride: 2}
    - *activate
    - [{<<: *conv, out: 512}, {type: batchnorm, name: branch7}]
    - [{<<: *project, out: 512, input: block6}, {type: batchnorm, name: skip7}]
    - [{type: add, input: [branch7, skip7]}, {type: relu, name: block7}]
    - {<<: *conv, out: 512}
    - *activate
    - [{<<: *conv, out: 512}, {type: batchnorm, name: branch8}]
    - [{type: add, input: [branch8, block7]}, {type: relu, name: block8}]
    - global_avgpool
    - [*ten, *ten, *ten, *ten, *ten]
    - linear
data: {name: synthetic, shape: [3, 224, 224], batch_per_rank: 32}
train.steps: 40
optimizer.lr: 0.01
amp.precision: fp32
timing: {detail: layer, sync: true}
variants:
  plain: {timing.detail: off, timing.sync: false}
  profiled: {}
  cure: {timing.sync: false} # the same layer times, stamped on the device
  plain-batch-256: {timing.detail: off, timing.sync: false, data.batch_per_rank: 256}
  profiled-batch-256: {data.batch_per_rank: 256}
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, *activate, global_avgpool, *ten, linear]
    data.shape: [3, 4, 4]
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
