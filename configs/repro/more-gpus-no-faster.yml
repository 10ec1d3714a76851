# NVIDIA/DALI issue 1834: ResNet-50 on eight V100s was hardly faster than on one, because the input
# pipeline was the limit. Synthetic images need no decoding, so an injected delay stands in for it.
# For the real cost, add data.name=folder data.path=IMAGES inject=null.
#   mpirun -np 8 amptrain sweep configs/repro/more-gpus-no-faster.yml
model: {name: resnet50, classes: 1000, sync_bn: false}
data: {name: synthetic, shape: [3, 224, 224], batch_per_rank: 64, resident: false, workers: 1}
train.steps: 50
optimizer.lr: 0.01
inject: {phase: data, delay_ms: 50}
variants:
  no-input-cost: {inject: null, data.resident: auto, data.workers: 0}
  starved: {}
  one-worker: {inject: null}
  cure: {inject: null, data.workers: 0} # a loader thread for each spare core
  --small:
    model.layers: [{type: conv, out: 8, kernel: 3}, batchnorm, relu, global_avgpool, linear]
    data.shape: [3, 8, 8]
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
