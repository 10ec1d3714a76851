# horovod/horovod issues 288 and 752: ResNet-50 on two nodes ran at half to a tenth of the expected
# rate, because NCCL fell back to sockets or the link was 1 Gbit Ethernet. A config cannot slow a
# link: run this across the nodes in question. FP32 gradients staged through MPI stand in for the
# socket path, and a run with no collectives for the expected rate. It needs two ranks or more.
#   mpirun -np 2 amptrain sweep configs/repro/two-nodes-slower-than-expected.yml
model: {name: resnet50, classes: 1000, sync_bn: false}
data: {name: synthetic, shape: [3, 224, 224], batch_per_rank: 64}
train.steps: 40
optimizer.lr: 0.01
comm: {backend: mpi, dtype: fp32}
variants:
  expected: {comm: null, comm.enabled: false}
  slow-link: {}
  half-the-bytes: {comm.dtype: fp16}
  cure: {comm: null} # NCCL where each rank has a GPU, and FP16 on the wire
  --small:
    model.layers: [{type: linear, out: 256}, relu, linear]
    data.shape: [3, 8, 8]
    data.batch_per_rank: 2
    data.train_samples: 512
    train.steps: 12
    timing.warmup_steps: 2
