# traceml issue 252: with 200 ms added to one of four ranks' backward, every rank's backward read
# 293 ms and nobody was named, because waiting in the all-reduce counted as work. The delay is
# injected here as it was there, on synthetic images. It needs two ranks or more.
#   mpirun -np 4 amptrain sweep configs/repro/every-rank-looks-slow.yml
model: {name: resnet18, classes: 10, sync_bn: false}
data: {name: synthetic, shape: [3, 32, 32], batch_per_rank: 64}
train.steps: 40
optimizer.lr: 0.01
inject: {rank: 1, phase: backward, delay_ms: 200}
variants:
  healthy: {inject: null}
  straggler: {}
  cure: {inject.delay_ms: 0} # the rank that the finding names, mended
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, batchnorm, relu, global_avgpool, linear]
    data.shape: [3, 8, 8]
    inject.delay_ms: 60
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
