# ResNet-50 and BERT, each on four A100s, share a link. `trainbed check` shows their bytes and compute times.
version: 1
topology: {kind: dumbbell, hosts: 8, rate: 25Gbit/s}
scheme: dctcp
scale: 10                # a tenth of the bytes at a tenth of the rate: the same times, sooner
jobs:
  - {name: resnet, kind: allreduce, hosts: [h0, h1, h4, h5], model: resnet50, gpu: A100-80, batch: 32, iterations: 6}
  - name: bert
    kind: allreduce
    hosts: [h2, h3, h6, h7]
    model: {name: bert-base, sequence: 128}
    gpu: A100-80
    batch: 128
    dtype: bf16
    iterations: 4
