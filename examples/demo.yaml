# Two all-reduce jobs and a pipeline contend on a k=4 fat-tree: 16 hosts, four to a pod.
version: 1
topology:
  kind: fat-tree
  k: 4
  rate: 10Gbit/s
  delay: 10us
  mtu: 9000
  oversubscription: 2
scheme: dctcp
seed: 1
capture: [h0]
jobs:
  - {name: vision, kind: allreduce, hosts: [h0, h4, h8, h12], bytes: 16MB, compute: 20ms, iterations: 6}
  - {name: speech, kind: allreduce, hosts: [h1, h5, h9, h13], bytes: 8MB, compute: 10ms, iterations: 10}
  - name: language
    kind: pipeline
    hosts: [h2, h6, h10, h14]
    schedule: 1f1b
    microbatches: 6
    forward: 4ms
    backward: 8ms
    activation: 2MB
    iterations: 3
