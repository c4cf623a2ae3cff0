# Three ways to train on one network: Megatron's three kinds of parallelism at once, FSDP, and plain DDP.
# Try:  trainbed predict examples/parallelism.yaml --scheme bytescheduler
version: 1
topology: {kind: leaf-spine, leaves: 4, spines: 2, hosts_per_leaf: 4, rate: 25Gbit/s, delay: 5us, mtu: 1500}
scale: 50             # a fiftieth of the bytes and rates, and the same times
scheme: dctcp
jobs:
  - name: megatron    # 2 replicas of 2 stages of 2 ranks
    kind: pipeline
    hosts: [h0, h1, h2, h3, h4, h5, h6, h7]
    replicas: 2
    tensor_parallel: 2
    microbatches: 4
    model: {layers: 4, hidden: 2048, microbatch_size: 2}
    gpu: A100-80
    iterations: 2
  - {name: fsdp, kind: allreduce, hosts: [h8, h9, h12, h13], model: gpt2, dtype: bf16, sharding: fsdp, iterations: 2}
  - {name: ddp, kind: allreduce, hosts: [h10, h11, h14, h15], model: vgg16, gpu: V100, iterations: 2}
