# Jobs arrive on a small oversubscribed cluster, amid an incast and background flows.
# `trainbed check` shows where and when each job starts. Compare with: --set jobs.train.placement=packed
version: 1
topology:
  kind: leaf-spine
  leaves: 3
  spines: 2
  hosts_per_leaf: 4
  rate: 1Gbit/s
  oversubscription: 4
scheme: dctcp
seed: 1
jobs:
  - name: train
    kind: allreduce
    count: 3
    arrivals: poisson
    gap: 10ms
    ranks: 2
    placement: spread
    bytes: 1MB
    compute: 10ms
    jitter: 5%
    stragglers:
      - {slowdown: 3, chance: 5%}
    iterations: 5
  - {name: query, kind: incast, hosts: [h3, h7, h11], bytes: 64kB, compute: 10ms, iterations: 10}
  - name: storage
    kind: background
    hosts: [h2, h6, h10]
    load: 10%
    size_cdf: [[2kB, 0%], [20kB, 80%], [200kB, 100%]]   # made up for this example
