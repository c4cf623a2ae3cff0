# Three ways to train: Megatron's tensor, pipeline and data parallelism at once, FSDP, and plain DDP.
# Try:  trainbed predict examples/parallelism.yaml --scheme bytescheduler
version: 1
topology: {kind: star, hosts: 12, rate: 10Gbit/s, delay: 5us, mtu: 1500}
scale: 40             # a fortieth of the bytes and rates, and the same times
scheme: dctcp
jobs:
  - name: megatron    # 2 replicas of 2 stages of 2 ranks
    kind: pipeline
    ranks: 8          # add `ranks_per_host: 2` to keep each stage's all-reduces inside a host
    replicas: 2
    tensor_parallel: 2
    microbatches: 4
    model: {layers: 4, hidden: 1024, vocabulary: 8000}
    gpu: V100
    iterations: 2
  - {name: fsdp, kind: allreduce, ranks: 2, model: resnet50, gpu: V100, sharding: fsdp, iterations: 2}
  - {name: ddp, kind: allreduce, ranks: 2, model: resnet50, gpu: V100, iterations: 2}
